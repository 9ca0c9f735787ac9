//! How a service's outcome becomes a message at the site, and a typed value again at the root.

use std::time::Duration;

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

const STALLED_AFTER: Duration = Duration::from_secs(30);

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
    let Response { value, stream } = read_encoded::<S>(message).await?;
    Ok(Response { value: S::decode_response(&value).map_err(NoAnswer::maybe_run)?, stream })
}

/// As [`read_response`], and leaves the response encoded.
pub async fn read_encoded<S: Service>(message: ClusterMessage) -> Result<Response<Bytes>, NoAnswer> {
    match message.head.kind {
        kind if kind == S::RESPONSE_KIND => match message.stream {
            Some(stream) if message.payload.is_empty() && S::decode_response(&[]).is_err() => {
                read_stream(stream, S::MAX_RESPONSE_BYTES).await.map(Response::from).map_err(NoAnswer::maybe_run)
            }
            stream => Ok(Response { value: message.payload, stream }),
        },
        Kind::NO_ANSWER => Err(message.read().unwrap_or_else(NoAnswer::maybe_run)),
        Kind::ANSWER => {
            let refusal: Answer = message.read().map_err(NoAnswer::maybe_run)?;
            Err(NoAnswer::unknown(Code::VERSION, String::from_utf8_lossy(&refusal.body)))
        }
        _ => Err(NoAnswer::unknown(Code::PROTOCOL, "the cluster sent something other than an answer")),
    }
}

async fn read_stream(stream: Pipe, limit: usize) -> Result<Bytes, Reason> {
    let (mut bytes, stalled) = (Vec::new(), |_| Reason::new(Code::TIMEOUT, "the response stopped before its end"));
    while let Some(chunk) = tokio::time::timeout(STALLED_AFTER, stream.recv()).await.map_err(stalled)?? {
        if bytes.len() + chunk.len() > limit {
            return Err(Reason::new(Code::TOO_LARGE, "the response is longer than its service allows"));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}
