//! Reads a connection's TLS ClientHello, whose server name decides what is done with the connection.

use rustls::server::{Accepted, Acceptor};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const PLAIN_HTTP_REPLY: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
    {\"code\":\"invalid\",\"error\":\"this is the operator API, which speaks only TLS; use https://\"}\n";
/// Most hellos fit, even with a post-quantum key share.
const READ_BYTES: usize = 2048;

pub struct Hello {
    pub accepted: Accepted,
    /// All that was read, for a follower to pass on to the leader.
    pub bytes: Vec<u8>,
}

/// `None` if the client leaves, or sends something else or over `limit` bytes.
pub async fn read(socket: &mut TcpStream, limit: usize) -> Option<Hello> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::new());
    loop {
        let start = bytes.len();
        bytes.reserve(READ_BYTES);
        socket.read_buf(&mut bytes).await.ok().filter(|count| *count > 0 && bytes.len() <= limit)?;
        if bytes[0].is_ascii_uppercase() {
            // This is an HTTP method. Read the rest first, as closing with unread input resets the connection.
            let _ = socket.try_read(&mut vec![0; limit]);
            let _ = socket.write_all(PLAIN_HTTP_REPLY).await;
            return None;
        }
        let mut fresh = &bytes[start..];
        while !fresh.is_empty() {
            acceptor.read_tls(&mut fresh).ok().filter(|count| *count > 0)?;
        }
        match acceptor.accept() {
            Ok(Some(accepted)) => return Some(Hello { accepted, bytes }),
            Ok(None) => {}
            Err((error, mut alert)) => {
                tracing::debug!(%error, "an API handshake failed");
                let mut reply = Vec::new();
                alert.write_all(&mut reply).ok()?;
                let _ = socket.write_all(&reply).await;
                return None;
            }
        }
    }
}
