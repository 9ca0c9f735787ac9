//! How a service's outcome becomes a message at the site, and a typed value again at the root.

use bytes::Bytes;

use super::definition::{Outcome, Response, Service};
use crate::{
    channel::ClusterMessage,
    message::{
        ClusterName, Code, Kind, Reason, Route, codec,
        payload::{Answer, NoAnswer},
    },
    pipe::Pipe,
};

pub(super) fn write_response<S: Service>(id: u64, from: ClusterName, outcome: Outcome<S>) -> ClusterMessage {
    let route = Route::Answer(vec![from]);
    let encoded = outcome.and_then(|Response { value, stream }| match (codec::encode(&value), stream) {
        (payload, stream) if payload.len() <= S::MAX_INLINE_BYTES => Ok((payload, stream)),
        (payload, None) => Ok((Bytes::new(), Some(Pipe::holding(payload)))),
        (_, Some(_)) => Err(NoAnswer::unknown(Code::TOO_LARGE, "the response is too long to precede a stream")),
    });
    match encoded {
        Ok((payload, stream)) => ClusterMessage { stream, ..ClusterMessage::raw(S::RESPONSE_KIND, id, route, payload) },
        Err(no_answer) => ClusterMessage::new(Kind::NO_ANSWER, id, route, &no_answer),
    }
}

/// Decodes a cluster's answer to a request of `S`. A cluster that lacks the service gives [`Code::VERSION`].
pub async fn read_response<S: Service>(message: ClusterMessage) -> Outcome<S> {
    let failed = |reason| NoAnswer { may_have_run: true, reason };
    match message.head.kind {
        kind if kind == S::RESPONSE_KIND => decode::<S>(message).await.map_err(failed),
        Kind::NO_ANSWER => Err(message.read().unwrap_or_else(|malformed| failed(malformed.into()))),
        Kind::ANSWER => {
            let refusal: Answer = message.read().map_err(|malformed| failed(malformed.into()))?;
            Err(NoAnswer::unknown(Code::VERSION, String::from_utf8_lossy(&refusal.body)))
        }
        _ => Err(NoAnswer::unknown(Code::PROTOCOL, "the cluster sent something other than an answer")),
    }
}

async fn decode<S: Service>(message: ClusterMessage) -> Result<Response<S::Response>, Reason> {
    let stream = match (S::decode_response(&message.payload), message.stream) {
        (Err(_), Some(stream)) if message.payload.is_empty() => stream,
        (value, stream) => return Ok(Response { value: value?, stream }),
    };
    let mut bytes = Vec::new();
    while let Some(chunk) = stream.recv().await? {
        if bytes.len() + chunk.len() > S::MAX_RESPONSE_BYTES {
            return Err(Reason::new(Code::TOO_LARGE, "the response is longer than its service allows"));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(S::decode_response(&bytes)?.into())
}
