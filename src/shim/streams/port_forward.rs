//! One TCP connection to a pod through the API server, by the websocket form of `pods/portforward`.
//!
//! Each message starts with its channel, data or errors, and the first on each channel only holds the port. The
//! protocol has no half-close.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use futures::{SinkExt, StreamExt};
use http::{Request, StatusCode, header};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::client::generate_key,
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::sync::CancellationToken;

use crate::{
    limits::{KIB, MIB},
    message::{Code, Reason, payload::Impersonation, stream::Declined},
    pipe::Pipe,
    shim::{Kube, client, kubernetes},
};

const DATA: u8 = 0;
const ERRORS: u8 = 1;
/// A pod is never told that the client has finished, so it may wait for ever for a client that is gone.
const QUIET_AFTER_HALF_CLOSE: Duration = Duration::from_secs(10);

/// `pod` is the pod's path in the API.
pub async fn open(
    kube: &Kube,
    user: Option<&Impersonation>,
    pod: &str,
    port: u16,
) -> Result<TokioIo<Upgraded>, Declined> {
    let request = Request::get(format!("{pod}/portforward?ports={port}"))
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, generate_key())
        .header(header::SEC_WEBSOCKET_PROTOCOL, "v4.channel.k8s.io")
        .body(client::whole(Default::default()))
        .map_err(|error| Declined::new(502, format!("cannot ask for a port-forward: {error}")))?;
    let response = kube.send(request, user).await.map_err(|no_answer| no_answer.reason)?;
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => Ok(super::upgraded(response).await?),
        code => Err(refusal(code, &kubernetes::read_json(response).await.unwrap_or_default())),
    }
}

/// What the API server refused, in its own words.
pub fn refusal(code: StatusCode, status: &Value) -> Declined {
    let said = status["message"].as_str().map_or_else(|| code.to_string(), str::to_owned);
    let code = if matches!(code, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) { code.as_u16() } else { 502 };
    Declined::new(code, format!("the Kubernetes API answered: {said}"))
}

/// Returns once the pod has closed the connection.
pub async fn carry(io: TokioIo<Upgraded>, pipe: &Pipe) -> Result<(), Reason> {
    let config = WebSocketConfig::default().read_buffer_size(16 * KIB).write_buffer_size(0);
    let config = config.max_message_size(Some(MIB)).max_frame_size(Some(MIB));
    let (mut to_pod, mut from_pod) = WebSocketStream::from_raw_socket(io, Role::Client, Some(config)).await.split();
    let broken = |cause: &str| Reason::new(Code::DESTINATION, format!("the port-forward to the pod broke: {cause}"));
    let client_finished = CancellationToken::new();

    // Whatever ends this direction, the other learns why.
    let up = async {
        while let Ok(Some(chunk)) = pipe.recv().await {
            let mut message = BytesMut::with_capacity(1 + chunk.len());
            message.put_u8(DATA);
            message.put_slice(&chunk);
            if to_pod.send(Message::Binary(message.freeze())).await.is_err() {
                break;
            }
        }
        client_finished.cancel();
        std::future::pending().await
    };
    let down = async {
        let mut greeted = [false; 2];
        loop {
            let quiet = async {
                client_finished.cancelled().await;
                tokio::time::sleep(QUIET_AFTER_HALF_CLOSE).await;
            };
            let message = tokio::select! {
                biased;
                message = from_pod.next() => message,
                reason = pipe.abandoned() => return Err(reason),
                () = quiet => return Err(broken("the pod said no more after the client had finished")),
            };
            let bytes =
                match message.ok_or_else(|| broken("it was cut"))?.map_err(|error| broken(&error.to_string()))? {
                    Message::Binary(bytes) => bytes,
                    Message::Close(_) => return Ok(()),
                    _ => continue,
                };
            match bytes.first().copied() {
                Some(channel @ (DATA | ERRORS)) if !greeted[usize::from(channel)] => {
                    greeted[usize::from(channel)] = true
                }
                Some(DATA) => pipe.send(bytes.slice(1..)).await?,
                Some(ERRORS) if bytes.len() > 1 => return Err(broken(&String::from_utf8_lossy(&bytes[1..]))),
                _ => {}
            }
        }
    };
    tokio::select! {
        ended = down => ended,
        never = up => never,
    }
}
