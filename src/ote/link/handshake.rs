//! Opens a plain link: a websocket with no TLS and no subprotocol.

use std::{fmt::Display, net::SocketAddr, time::Duration};

use futures::future::BoxFuture;
use http::{HeaderName, HeaderValue, StatusCode, header};
use tokio::{io::AsyncWriteExt, time::timeout};
use tokio_tungstenite::tungstenite::{
    client::IntoClientRequest,
    handshake::{
        client::{Response, generate_request},
        derive_accept_key,
        machine::TryParse,
    },
    protocol::Role,
};

use super::{
    Link,
    websocket::{self, KeepAlive},
};
use crate::{
    message::{ClusterName, Code, Reason},
    net::Address,
    ote::{bodies::Hello, budgets::Account},
    text,
    tunnel::transport::{
        Dialer, Io, ParentAddress, Upgrade,
        head::{self, HeadError},
    },
};

const DIAL_DEADLINE: Duration = Duration::from_secs(20);
const NO_HEADERS: &str = "a plain child sends the headers name and listen-addr";
/// What OTE-Stack's children, controller manager and controllers dial.
const PATHS: [&str; 3] = ["/access/", "/controller", "/clustercontroller/"];

/// A request for a plain link, not yet answered.
pub struct Incoming(Upgrade);

impl Incoming {
    /// Turns away a websocket that OTE-Stack would not ask for.
    pub async fn new(upgrade: Upgrade) -> Result<Self, Reason> {
        let is_known = PATHS.iter().any(|path| upgrade.request.uri().path().starts_with(path));
        if is_known { Ok(Self(upgrade)) } else { Err(upgrade.decline().await) }
    }

    pub fn path(&self) -> &str {
        self.0.request.uri().path()
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        self.0.stream.local_addr().ok()
    }

    /// The name and listener that a child gives.
    pub fn hello(&self) -> Result<Hello, Reason> {
        let refuse = |text: String| Reason::new(Code::HELLO, text);
        let name = self.path().strip_prefix("/access/").ok_or_else(|| refuse("a child dials /access/NAME".into()))?;
        let name: ClusterName = name.parse().map_err(|error| refuse(format!("{error}")))?;
        let header = |name| self.0.request.headers().get(name)?.to_str().ok().filter(|value| !value.is_empty());
        let listen = header("name").and(header("listen-addr"));
        let listen = listen.ok_or_else(|| refuse(NO_HEADERS.into()))?;
        // Nobody else can dial `:8287` or `0.0.0.0:8287`, so the host becomes the address that the child called from.
        let port = listen.strip_prefix(':').or(listen.strip_prefix("0.0.0.0:")).or(listen.strip_prefix("[::]:"));
        let seen = |port: &str| {
            let ip = self.0.stream.peer_addr().ok()?.ip().to_canonical();
            Some(SocketAddr::new(ip, port.parse().ok().filter(|port| *port > 0)?).into())
        };
        Ok(Hello { name, listen: port.map_or_else(|| listen.parse().ok(), seen) })
    }

    pub async fn accept(mut self, keep_alive: KeepAlive, account: Account) -> Result<Link, Reason> {
        // Any web page may open a websocket to a loopback port, and only a browser sends this header.
        if self.0.request.headers().contains_key(header::ORIGIN) {
            return Err(self.refuse(Reason::new(Code::FORBIDDEN, "a web page may not open a plain link")).await);
        }
        self.0.switch_protocols().await?;
        Ok(websocket::start(Box::new(self.0.stream), self.0.rest, Role::Server, keep_alive, account))
    }

    /// Tells the caller why, with the status that OTE-Stack would give, and hands the reason back.
    pub async fn refuse(self, reason: Reason) -> Reason {
        let status = match reason.code {
            Code::HELLO => StatusCode::BAD_REQUEST,
            Code::STRANGER | Code::NAME_TAKEN | Code::FORBIDDEN | Code::LOOP | Code::TOO_DEEP => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        self.0.respond(status, "", &reason.to_string()).await;
        reason
    }

    pub async fn redirect(self, leader: &Address) {
        let location = format!("Location: //{leader}{}\r\n", self.path());
        self.0.respond(StatusCode::FOUND, &location, "another root leads").await;
    }
}

pub enum Dialled {
    Linked(Link),
    Redirect(Address),
}

/// Asks for the websocket at `path`, over a connection to `address`.
pub async fn dial(
    mut io: Box<dyn Io>,
    address: &Address,
    path: &str,
    headers: &[(&'static str, &str)],
    keep_alive: KeepAlive,
    account: Account,
) -> Result<Dialled, Reason> {
    let (response, rest) = request_upgrade(&mut io, address, path, headers).await?;
    let leader = || location(&response)?.split_once("//")?.1.split('/').next()?.parse().ok();
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => {
            Ok(Dialled::Linked(websocket::start(io, rest, Role::Client, keep_alive, account)))
        }
        StatusCode::FOUND if let Some(leader) = leader() => Ok(Dialled::Redirect(leader)),
        status => {
            let said = text::line(String::from_utf8_lossy(&rest).trim());
            Err(no_link(address, format_args!("it answered {status}: {said}")))
        }
    }
}

/// Why a site cannot have an enrolled link to `parent`, if what listens there takes only plain ones.
///
/// It asks for a plain link without a child's headers. A parent refuses that in its own words, and registers nothing.
pub fn identify<'a>(
    dialer: &'a Dialer,
    parent: &'a ParentAddress,
    name: &'a ClusterName,
) -> BoxFuture<'a, Option<Reason>> {
    Box::pin(async move {
        let ParentAddress::Direct(address) = parent else { return None };
        let (mut io, path) = (dialer.connect(parent).await.ok()?.io, format!("/access/{name}"));
        let (response, said) = request_upgrade(&mut io, address, &path, &[]).await.ok()?;
        let is_follower = location(&response).is_some_and(|it| it.starts_with("//") && it.ends_with(&path));
        let what = if is_follower || said.starts_with(b"listenAddr is not specified") {
            "runs OTE-Stack"
        } else if said.starts_with(NO_HEADERS.as_bytes()) {
            "is not enrolled, and speaks OTE-Stack's protocol"
        } else {
            return None;
        };
        let text = format!(
            "{address} {what}, so it takes only plain links; move and enrol that parent first, or give -p the root or \
             an enrolled site. Until then, a site that is not enrolled can run below it with --insecure and no token"
        );
        Some(Reason::new(Code::TLS, text))
    })
}

fn location(response: &Response) -> Option<&str> {
    response.headers().get(header::LOCATION)?.to_str().ok()
}

fn no_link(address: &Address, fault: impl Display) -> Reason {
    Reason::new(Code::UPGRADE, format!("{address} gave no plain link: {fault}"))
}

/// The head of the response, and the bytes that came in behind it.
async fn request_upgrade(
    io: &mut Box<dyn Io>,
    address: &Address,
    path: &str,
    headers: &[(&'static str, &str)],
) -> Result<(Response, Vec<u8>), Reason> {
    let mut request = format!("ws://{address}{path}").into_client_request().map_err(|it| no_link(address, it))?;
    for (name, value) in headers {
        let value = HeaderValue::try_from(*value).map_err(|error| no_link(address, error))?;
        request.headers_mut().insert(HeaderName::from_static(name), value);
    }
    let (request, key) = generate_request(request).map_err(|error| no_link(address, error))?;
    let parse = |bytes: &[u8]| {
        Ok(Response::try_parse(bytes).map_err(|_| HeadError::NotHttp)?.map(|(length, response)| (response, length)))
    };
    let exchange = async {
        io.write_all(&request).await.map_err(HeadError::Broken)?;
        io.flush().await.map_err(HeadError::Broken)?;
        head::read(io, parse).await
    };
    let answered = timeout(DIAL_DEADLINE, exchange).await.map_err(|_| no_link(address, "it did not answer in 20 s"))?;
    let (response, rest) = answered.map_err(|error| no_link(address, format_args!("it {error}")))?;
    let accept = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS
        && accept.is_none_or(|accept| *accept != *derive_accept_key(key.as_bytes()))
    {
        return Err(no_link(address, "its Sec-WebSocket-Accept is wrong"));
    }
    Ok((response, rest))
}
