//! Turns a destination's response into an answer: whole if it fits one message, else with a pipe for its body.

use bytes::BytesMut;
use http::Response;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::guard;
use crate::{
    admission::Permit,
    limits::{KIB, MAX_HEADERS, MAX_UP_PAYLOAD_BYTES},
    message::{
        Code, Reason, codec,
        payload::{Answer, NoAnswer},
    },
    pipe::Pipe,
    text,
};

/// What the length of an inline body adds to the encoding of an empty one.
const LENGTH_BYTES: usize = 2;

/// `slot` is kept until the last byte has left the process.
pub async fn gather(
    response: Response<Incoming>,
    max_answer: u64,
    slot: Permit,
) -> Result<(Answer, Option<Pipe>), NoAnswer> {
    let ran = NoAnswer::maybe_run;
    let (head, mut body) = response.into_parts();
    if body.size_hint().lower() > max_answer {
        return Err(ran(too_large(max_answer)));
    }
    let headers = guard::end_to_end(&head.headers);
    let headers = headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    let mut answer = Answer { code: head.status.as_u16(), headers: headers.collect(), body: Default::default() };
    let room =
        MAX_UP_PAYLOAD_BYTES.checked_sub(codec::encode(&answer).len() + LENGTH_BYTES).ok_or_else(head_too_large)?;

    let mut start = BytesMut::new();
    while start.len() <= room {
        let Some(chunk) = next_chunk(&mut body).await.map_err(ran)? else {
            answer.body = start.freeze();
            return Ok((answer, None));
        };
        start.extend_from_slice(&chunk);
        if start.len() as u64 > max_answer {
            return Err(ran(too_large(max_answer)));
        }
    }
    let (near, far) = Pipe::pair();
    near.keep(Box::new(slot));
    let sent = start.len() as u64;
    near.push(start.freeze());
    tokio::spawn(async move {
        if let Err(reason) = pour(body, &near, sent, max_answer).await {
            near.reset(reason);
        }
    });
    Ok((answer, Some(far)))
}

/// For an answer that the controller holds whole, and whose headers are few.
pub fn fitted(mut answer: Answer, max_answer: u64) -> Result<(Answer, Option<Pipe>), NoAnswer> {
    if answer.body.len() as u64 > max_answer {
        return Err(NoAnswer::maybe_run(too_large(max_answer)));
    }
    if answer.body.len() <= MAX_UP_PAYLOAD_BYTES - KIB {
        return Ok((answer, None));
    }
    let body = Pipe::holding(std::mem::take(&mut answer.body));
    Ok((answer, Some(body)))
}

/// Copies a body into the pipe and finishes it. Ends early once the other end has left, however quiet the body is.
pub async fn pour(mut body: Incoming, pipe: &Pipe, mut sent: u64, limit: u64) -> Result<(), Reason> {
    loop {
        let chunk = tokio::select! {
            biased;
            chunk = next_chunk(&mut body) => chunk?,
            reason = pipe.abandoned() => return Err(reason),
        };
        let Some(chunk) = chunk else {
            pipe.finish();
            return Ok(());
        };
        sent += chunk.len() as u64;
        if sent > limit {
            return Err(too_large(limit));
        }
        pipe.send(chunk).await?;
    }
}

async fn next_chunk(body: &mut Incoming) -> Result<Option<bytes::Bytes>, Reason> {
    let broken = |error| format!("the destination broke off its answer: {}", text::causes(&error));
    while let Some(frame) = body.frame().await {
        if let Ok(chunk) = frame.map_err(|error| Reason::new(Code::DESTINATION, broken(error)))?.into_data() {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}

pub fn head_too_large() -> NoAnswer {
    let limit = format!("{MAX_HEADERS} headers, or {} KiB of them", MAX_UP_PAYLOAD_BYTES / KIB);
    NoAnswer::unknown(Code::TOO_LARGE, format!("the answer has over {limit}; reach that service with `forward`"))
}

fn too_large(limit: u64) -> Reason {
    let limit = bytesize::ByteSize(limit).display().iec();
    let remedy = "ask for less, raise --max-answer, or use kubectl through the gateway, which has no limit";
    Reason::new(Code::TOO_LARGE, format!("the answer is over the site's limit of {limit}; {remedy}"))
}
