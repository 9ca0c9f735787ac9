//! The parent's side: finds out whether a new connection is a child's TLS, an ingress's websocket or a plain OTE-Stack
//! link. Anything else gets an HTTP response that says what this port is for.

use http::{HeaderValue, StatusCode, header};
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        handshake::{
            machine::TryParse,
            server::{Request, create_response, write_response},
        },
        protocol::Role,
    },
};

use super::{
    Io,
    head::{self, HeadError},
    tcp,
    websocket::{self, ByteSocket},
};
use crate::message::{Code, Reason};

/// The first byte of a TLS handshake, and of no HTTP method.
const TLS_HANDSHAKE: u8 = 0x16;

pub enum Accepted {
    /// The stream that the fleet's TLS comes on.
    Fleet(Box<dyn Io>),
    /// A websocket without the fleet's subprotocol.
    Foreign(Box<Upgrade>),
}

/// A valid request for a websocket, not yet answered.
pub struct Upgrade {
    pub stream: TcpStream,
    pub request: Request,
    /// What was read past the request.
    pub rest: Vec<u8>,
}

impl Upgrade {
    pub async fn switch_protocols(&mut self) -> Result<(), Reason> {
        let mut response = create_response(&self.request).expect("`accept` has checked the request");
        if offers_our_protocol(&self.request) {
            let protocol = HeaderValue::from_static(websocket::PROTOCOL);
            response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, protocol);
        }
        let mut head = Vec::new();
        write_response(&mut head, &response).expect("our own headers are text, and a Vec takes every write");
        self.stream.write_all(&head).await.map_err(|error| Reason::new(Code::CONNECTION_LOST, error.to_string()))
    }

    /// Answers with something other than a websocket. Each line of `headers` ends in CRLF.
    pub async fn respond(self, status: StatusCode, headers: &str, text: &str) {
        respond(self.stream, status, headers, text).await;
    }

    /// Tells the caller what this port is for.
    pub async fn decline(self) -> Reason {
        decline(self.stream).await
    }
}

/// Has no deadline of its own. A peer that sends nothing and leaves, as a load balancer does, gives `CONNECTION_LOST`.
pub async fn accept(mut stream: TcpStream) -> Result<Accepted, Reason> {
    tcp::tune(&stream);
    let mut first = [0];
    match stream.peek(&mut first).await {
        Ok(0) | Err(_) => return Err(Reason::new(Code::CONNECTION_LOST, "the peer left before it sent anything")),
        Ok(_) if first == [TLS_HANDSHAKE] => return Ok(Accepted::Fleet(Box::new(stream))),
        Ok(_) => {}
    }
    let (request, rest) = head::read(&mut stream, parse)
        .await
        .map_err(|error| Reason::new(Code::PROTOCOL, format!("the peer began no TLS handshake, and {error}")))?;

    let Some(request) = request.filter(|request| create_response(request).is_ok()) else {
        return Err(decline(stream).await);
    };
    let mut upgrade = Upgrade { stream, request, rest };
    if !offers_our_protocol(&upgrade.request) {
        return Ok(Accepted::Foreign(Box::new(upgrade)));
    }
    upgrade.switch_protocols().await?;
    let io: Box<dyn Io> = Box::new(upgrade.stream);
    let socket = WebSocketStream::from_partially_read(io, upgrade.rest, Role::Server, Some(websocket::config())).await;
    Ok(Accepted::Fleet(Box::new(ByteSocket::new(socket))))
}

/// The request is `None` if it is HTTP but could never open a websocket, such as a POST, or HTTP/1.0 from an ingress.
fn parse(bytes: &[u8]) -> Result<Option<(Option<Request>, usize)>, HeadError> {
    let mut headers = [httparse::EMPTY_HEADER; head::MAX_HEADERS];
    Ok(match httparse::Request::new(&mut headers).parse(bytes).map_err(|_| HeadError::NotHttp)? {
        httparse::Status::Partial => None,
        httparse::Status::Complete(length) => {
            Some((Request::try_parse(bytes).ok().flatten().map(|(_, request)| request), length))
        }
    })
}

fn offers_our_protocol(request: &Request) -> bool {
    let offered = request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter();
    offered
        .filter_map(|list| list.to_str().ok())
        .flat_map(|list| list.split(','))
        .any(|p| p.trim() == websocket::PROTOCOL)
}

async fn decline(stream: TcpStream) -> Reason {
    let text = "this is the tunnel port of a clustercontroller, not its API: it takes TLS from a child, or a websocket \
                that an ingress forwards with HTTP/1.1 and its Upgrade, Connection and Sec-WebSocket-* headers";
    respond(stream, StatusCode::UPGRADE_REQUIRED, "", text).await;
    Reason::new(Code::UPGRADE, text)
}

async fn respond(mut stream: TcpStream, status: StatusCode, headers: &str, text: &str) {
    let length = text.len() + 1;
    let head = format!("{headers}Content-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n");
    // A peer that has left needs no answer.
    let _ = stream.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n{text}\n").as_bytes()).await;
}
