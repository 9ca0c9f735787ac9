//! Opens a plain link: a websocket with no TLS and no subprotocol.

use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode, header};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error,
        client::IntoClientRequest,
        handshake::server::{Request, create_response, write_response},
        protocol::Role,
    },
};

use super::{
    Link, Pulse,
    socket::{self, Duplex, Watched},
    trunk::Hello,
};
use crate::{
    message::{ClusterName, Code, Reason},
    net::Address,
    text,
};

const DIAL_DEADLINE: Duration = Duration::from_secs(20);
const NO_HEADERS: &str = "a plain child sends the headers name and listen-addr";

/// A request for a websocket, not yet answered.
pub struct Call {
    pub stream: TcpStream,
    pub request: Request,
    /// What was read past the request.
    pub rest: Vec<u8>,
}

impl Call {
    pub fn path(&self) -> &str {
        self.request.uri().path()
    }

    /// Who calls, as a child says it.
    pub fn hello(&self) -> Result<Hello, Reason> {
        let refuse = |text: String| Reason::new(Code::HELLO, text);
        let name = self.path().strip_prefix("/access/").ok_or_else(|| refuse("a child dials /access/NAME".into()))?;
        let name: ClusterName = name.parse().map_err(|error| refuse(format!("{error}")))?;
        let header = |name| self.request.headers().get(name)?.to_str().ok().filter(|value| !value.is_empty());
        let listen = header("name").and(header("listen-addr"));
        let listen = listen.ok_or_else(|| refuse(NO_HEADERS.into()))?;
        // `:8287` and `0.0.0.0:8287` are of no use to anyone else, so the caller's own address stands in.
        let port = listen.strip_prefix(':').or(listen.strip_prefix("0.0.0.0:")).or(listen.strip_prefix("[::]:"));
        let seen = |port: &str| {
            let ip = self.stream.peer_addr().ok()?.ip().to_canonical();
            Some(std::net::SocketAddr::new(ip, port.parse().ok().filter(|port| *port > 0)?).into())
        };
        Ok(Hello { name, listen: port.map_or_else(|| listen.parse().ok(), seen) })
    }

    pub async fn accept(self, pulse: Pulse) -> Result<Link, Reason> {
        // Any web page may open a websocket to a loopback port, and only a browser sends this header.
        if self.request.headers().contains_key(header::ORIGIN) {
            return Err(self.refuse(Reason::new(Code::FORBIDDEN, "a web page may not open a plain link")).await);
        }
        let Self { mut stream, request, rest } = self;
        let broken = |error: &dyn std::fmt::Display| Reason::new(Code::CONNECTION_LOST, error.to_string());
        let mut head = Vec::new();
        create_response(&request)
            .and_then(|response| write_response(&mut head, &response))
            .map_err(|it| broken(&it))?;
        stream.write_all(&head).await.map_err(|error| broken(&error))?;
        let io = Watched::new(Box::new(stream), pulse);
        let socket = WebSocketStream::from_partially_read(io, rest, Role::Server, Some(socket::config())).await;
        Ok(socket::start(socket, pulse))
    }

    /// Tells the caller why, with the status that OTE-Stack would give, and hands the reason back.
    pub async fn refuse(self, reason: Reason) -> Reason {
        let status = match reason.code {
            Code::HELLO => StatusCode::BAD_REQUEST,
            Code::STRANGER | Code::NAME_TAKEN | Code::FORBIDDEN | Code::LOOP | Code::TOO_DEEP => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        self.dismiss(status, "", &reason.to_string()).await;
        reason
    }

    pub async fn redirect(self, leader: &Address) {
        let location = format!("Location: //{leader}{}\r\n", self.path());
        self.dismiss(StatusCode::FOUND, &location, "another root leads").await;
    }

    async fn dismiss(mut self, status: StatusCode, headers: &str, text: &str) {
        let length = text.len() + 1;
        let head = format!("{headers}Content-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n");
        // It stands whether or not the peer stays to hear it.
        let _ = self.stream.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n{text}\n").as_bytes()).await;
    }
}

pub enum Dialled {
    Linked(Link),
    Redirect(Address),
}

/// Why a site cannot have an enrolled link to `address`, if what listens there takes only plain ones.
///
/// It asks for a plain link without a child's headers. A parent refuses that in its own words, and registers nothing.
pub async fn recognise(io: Box<dyn Duplex>, address: &Address, name: &ClusterName) -> Option<Reason> {
    let path = format!("/access/{name}");
    let asking = tokio_tungstenite::client_async(format!("ws://{address}{path}"), io);
    let Ok(Err(Error::Http(response))) = tokio::time::timeout(DIAL_DEADLINE, asking).await else { return None };
    let said = response.body().as_deref().unwrap_or_default();
    let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
    let is_follower = location.is_some_and(|location| location.starts_with("//") && location.ends_with(&path));
    let what = if is_follower || said.starts_with(b"listenAddr is not specified") {
        "runs OTE-Stack"
    } else if said.starts_with(NO_HEADERS.as_bytes()) {
        "is not enrolled, and speaks OTE-Stack's protocol"
    } else {
        return None;
    };
    let text = format!(
        "{address} {what}, so it takes only plain links; move and enrol that parent first, or give -p the root or an \
         enrolled site. Until then, a site that is not enrolled can run below it with --insecure and no token"
    );
    Some(Reason::new(Code::TLS, text))
}

/// Asks for the websocket at `path`, over a connection to `address`.
pub async fn dial(
    io: Box<dyn Duplex>,
    address: &Address,
    path: &str,
    headers: &[(&'static str, &str)],
    pulse: Pulse,
) -> Result<Dialled, Reason> {
    let failed =
        |fault: &dyn std::fmt::Display| Reason::new(Code::UPGRADE, format!("{address} gave no plain link: {fault}"));
    let mut request = format!("ws://{address}{path}").into_client_request().map_err(|error| failed(&error))?;
    for (name, value) in headers {
        let value = HeaderValue::try_from(*value).map_err(|error| failed(&error))?;
        request.headers_mut().insert(HeaderName::from_static(name), value);
    }
    let opening = tokio_tungstenite::client_async_with_config(request, Watched::new(io, pulse), Some(socket::config()));
    match tokio::time::timeout(DIAL_DEADLINE, opening).await.map_err(|_| failed(&"it did not answer in 20 s"))? {
        Ok((socket, _)) => Ok(Dialled::Linked(socket::start(socket, pulse))),
        Err(Error::Http(response)) => {
            let leader = || {
                let location = response.headers().get(header::LOCATION)?.to_str().ok()?;
                location.split_once("//")?.1.split('/').next()?.parse().ok()
            };
            leader().filter(|_| response.status() == StatusCode::FOUND).map(Dialled::Redirect).ok_or_else(|| {
                let said = String::from_utf8_lossy(response.body().as_deref().unwrap_or_default());
                failed(&format_args!("it answered {}: {}", response.status(), text::line(said.trim())))
            })
        }
        Err(error) => Err(failed(&error)),
    }
}
