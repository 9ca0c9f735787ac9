//! The parent's side: tells a child's TLS from an ingress's websocket and a plain one, and tells anyone else what this
//! port is.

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
use crate::{
    message::{Code, Reason},
    ote::Call,
};

/// The first byte of a TLS handshake, and of no HTTP method.
const TLS_HANDSHAKE: u8 = 0x16;
/// What OTE-Stack's children, controller manager and controllers dial.
const PLAIN_PATHS: [&str; 3] = ["/access/", "/controller", "/clustercontroller/"];

pub enum Accepted {
    /// The stream that the fleet's TLS comes on.
    Fleet(Box<dyn Io>),
    Plain(Box<Call>),
}

/// The caller sets the deadline. A peer that leaves without a word,
/// as a load balancer's probe does, gives `CONNECTION_LOST`.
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

    let mut response = match request.and_then(|request| Some((create_response(&request).ok()?, request))) {
        Some((response, request)) if wants_carrier(&request) => response,
        Some((_, request)) if PLAIN_PATHS.iter().any(|path| request.uri().path().starts_with(path)) => {
            return Ok(Accepted::Plain(Box::new(Call { stream, request, rest })));
        }
        _ => {
            let text = "this is the tunnel port of a clustercontroller, not its API: it takes TLS from a child, or a \
                        websocket that an ingress forwards with HTTP/1.1 and its Upgrade, Connection and \
                        Sec-WebSocket-* headers";
            return Err(refuse(stream, StatusCode::UPGRADE_REQUIRED, Code::UPGRADE, text).await);
        }
    };
    response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(websocket::PROTOCOL));
    let mut head = Vec::new();
    write_response(&mut head, &response).expect("our own headers are text, and a Vec takes every write");
    stream.write_all(&head).await.map_err(|error| Reason::new(Code::CONNECTION_LOST, error.to_string()))?;
    let io: Box<dyn Io> = Box::new(stream);
    let socket = WebSocketStream::from_partially_read(io, rest, Role::Server, Some(websocket::config())).await;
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

fn wants_carrier(request: &Request) -> bool {
    let offered = request.headers().get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter();
    offered
        .filter_map(|list| list.to_str().ok())
        .flat_map(|list| list.split(','))
        .any(|p| p.trim() == websocket::PROTOCOL)
}

async fn refuse(mut stream: TcpStream, status: StatusCode, code: Code, text: &str) -> Reason {
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{text}\n",
        text.len() + 1
    );
    // The refusal stands whether or not the peer stays to hear it.
    let _ = stream.write_all(response.as_bytes()).await;
    Reason::new(code, text)
}
