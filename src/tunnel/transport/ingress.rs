//! The child's side of the outer websocket, which an ingress forwards to the parent's tunnel port.

use std::time::Duration;

use http::{HeaderValue, header};
use tokio_tungstenite::tungstenite::{Error, client::IntoClientRequest, handshake::client::Response};

use super::{
    Io, ParentAddress,
    websocket::{self, ByteSocket},
    within,
};
use crate::{
    identity::external::{self, ServerKind},
    message::{Code, Reason, VERSION},
};

const DEADLINE: Duration = Duration::from_secs(20);

pub async fn upgrade(io: Box<dyn Io>, parent: &ParentAddress) -> Result<Box<dyn Io>, Reason> {
    let handshake = async {
        let mut request = parent.to_string().into_client_request().map_err(|error| format!("{parent}: {error}"))?;
        let agent = HeaderValue::try_from(format!("clustercontroller/{VERSION}")).expect("a version is printable");
        request.headers_mut().insert(header::USER_AGENT, agent);
        request.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(websocket::PROTOCOL));
        match tokio_tungstenite::client_async_with_config(request, io, Some(websocket::config())).await {
            Ok((socket, _)) => Ok(Box::new(ByteSocket::new(socket)) as Box<dyn Io>),
            Err(Error::Http(response)) => {
                Err(format!("the ingress {parent} answered {}; {}", response.status(), remedy(&response)))
            }
            Err(Error::Io(error)) if let Some(fault) = external::explain(&error, ServerKind::Ingress) => {
                Err(format!("TLS to {parent} failed: {fault}"))
            }
            Err(error) => Err(format!(
                "the ingress {parent} gave no websocket to a controller ({error}); check the scheme, and that it \
                 forwards this path to the parent's tunnel port"
            )),
        }
    };
    within(DEADLINE, Code::UPGRADE, handshake, |late| {
        format!("the ingress {parent} did not answer in {late}; check that it can reach the parent's tunnel port")
    })
    .await
}

fn remedy(response: &Response) -> &'static str {
    match response.status().as_u16() {
        // The parent's `accept` sends this status. Its explanation is repeated here, as the ingress may replace it.
        426 => {
            "it reaches a controller but does not forward websockets: have it use HTTP/1.1 and pass on the Upgrade, \
             Connection and Sec-WebSocket-* headers"
        }
        300..=399 => "redirects are not followed: give the final URL, which may be wss://",
        400 => "if that port serves TLS, write wss://; and have it forward to the parent as plain HTTP",
        401 | 403 | 407 => "let this path through without a login: the fleet's own TLS checks both ends",
        500..=599 => "check that the parent is running, and that the ingress forwards plain HTTP to its tunnel port",
        _ => "check that it forwards this host and path to the parent's tunnel port",
    }
}
