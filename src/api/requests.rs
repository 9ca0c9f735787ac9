//! The route that sends one request to many clusters, and streams a line of JSON for each.

use std::{convert::Infallible, time::Duration};

use axum::{body::Body, extract::FromRequest, response::Response};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures::{StreamExt, stream};

use super::{
    audit_subject::decoded_path,
    extract::{ApiCall, Json},
    response::{JSON_LINES, typed},
    types::{NewRequest, Outcome, RequestResult, RequestSpec, Role, TOTAL_HEADER, body_bytes},
};
use crate::{
    admission::Permit,
    fleet::{self, Audit, Caller, Fleet, Outcomes, Pace, Refusal, check_request},
    limits::{KIB, MAX_REQUEST_HEAD_BYTES},
    message::{Kind, codec, payload::Request},
};

/// A body is escaped this much at a time, so that it is never held twice. Base64 needs a multiple of three.
const PIECE_BYTES: usize = 48 * KIB;
/// How long the reply's head waits for a lone cluster's answer, so that both can leave in one write.
const HEAD_DELAY: Duration = Duration::from_millis(20);

/// The request that `spec` describes, if it is well formed, within the limits, and the caller's to send.
pub fn build(call: &ApiCall, spec: RequestSpec) -> Result<Request, Refusal> {
    let RequestSpec { destination, method, uri, headers, body, body_base64 } = spec;
    let headers = headers.iter().flat_map(|(name, values)| values.iter().map(|value| (name.clone(), value.clone())));
    // A long name with many values would otherwise be copied far past the limit before it is refused.
    let mut room = Some(MAX_REQUEST_HEAD_BYTES);
    let until_over = |(name, value): &(String, String)| {
        let had_room = room.is_some();
        room = room.and_then(|room| room.checked_sub((name.len() + value.len()).max(1)));
        had_room
    };
    let mut request = Request {
        destination: destination.unwrap_or_else(|| "api".into()),
        method: method.unwrap_or_else(|| "GET".into()),
        uri,
        headers: headers.take_while(until_over).collect(),
        body: body_bytes(body, body_base64).map_err(Refusal::invalid)?,
        user: None,
    };
    check_request(&request)?;
    call.audit.detail(format!("{} {} {}", request.destination, request.method, decoded_path(&request.uri)));
    call.caller.authorise(&mut request)?;
    if let Some(user) = request.user.as_ref().filter(|_| call.caller.role == Role::Admin) {
        call.audit.acts_as(user);
    }
    Ok(request)
}

pub async fn send(call: ApiCall, http: axum::extract::Request) -> Result<Response, Refusal> {
    let share = call.fleet.budgets().requests.try_acquire(&call.caller.owner(), 1)?;
    let Json(NewRequest { targets, request, timeout, concurrency }) = Json::from_request(http, &call).await?;
    // Both are tried before either refuses, so that the audit entry says what was asked, and of whom.
    let names = call.select(&targets);
    let payload = codec::encode(&build(&call, request)?);
    let (pace, names) = (Pace::new(timeout, concurrency)?, names?);

    let ApiCall { fleet, caller, audit } = call;
    let total = names.len();
    let outcomes = fleet.fan_out(Kind::REQUEST, payload, names, pace);
    let mut running =
        Running { outcomes, fleet, caller, audit, total, succeeded: 0, failed: 0, unanswered: 0, _share: share };
    let first = match total {
        1 => {
            // On record before anything is sent, however long the head then waits.
            running.audit.clone().replied(200);
            tokio::time::timeout(HEAD_DELAY, running.next()).await.ok().flatten()
        }
        _ => None,
    };
    let body = match first {
        // Such a body makes a line of one piece.
        Some((result, body)) if body.len() <= PIECE_BYTES => line(&result, body).next().unwrap_or_default().into(),
        first => {
            let rest = stream::unfold(running, |mut running| async { Some((running.next().await?, running)) });
            let lines = stream::iter(first).chain(rest).flat_map(|(result, body)| stream::iter(line(&result, body)));
            Body::from_stream(lines.map(Ok::<_, Infallible>))
        }
    };
    let mut response = typed(JSON_LINES, body);
    response.headers_mut().insert(TOTAL_HEADER, total.into());
    Ok(response)
}

/// Dropped with the reply's body, which cancels whatever still runs.
struct Running {
    outcomes: Outcomes,
    fleet: Fleet,
    caller: Caller,
    audit: Audit,
    total: usize,
    succeeded: usize,
    failed: usize,
    unanswered: usize,
    _share: Permit,
}

impl Running {
    /// Safe to cancel.
    async fn next(&mut self) -> Option<(RequestResult, Bytes)> {
        let fleet::Outcome { cluster, elapsed, result, .. } = self.outcomes.next().await?;
        let (outcome, code, error, body) = match result {
            Ok(answer) => (Outcome::Answered, answer.code, None, answer.body),
            Err(failure) => {
                let outcome = if failure.may_have_run { Outcome::Unknown } else { Outcome::NotSent };
                let error = self.fleet.redact(&self.caller, &failure.reason.to_string());
                (outcome, failure.status(), Some(error), Bytes::new())
            }
        };
        match (outcome, code) {
            (Outcome::Answered, 200..300) => self.succeeded += 1,
            (Outcome::Answered, _) => self.failed += 1,
            _ => self.unanswered += 1,
        }
        let millis = elapsed.as_millis() as u64;
        Some((RequestResult { cluster, outcome, code, error, millis, body: None, body_base64: None }, body))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Self { succeeded, failed, unanswered, total, .. } = *self;
        let left = total - succeeded - failed - unanswered;
        let counts =
            [(succeeded, "succeeded"), (failed, "failed"), (unanswered, "gave no answer"), (left, "cancelled")];
        let counts = counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        self.audit.end(counts.collect::<Vec<_>>().join(", "));
    }
}

/// The pieces of the line for `result`, which has neither of its body fields, with `body` added.
fn line(result: &RequestResult, mut body: Bytes) -> impl Iterator<Item = Bytes> + use<> {
    let is_text = str::from_utf8(&body).is_ok();
    let mut head = Vec::with_capacity(256 + body.len().min(PIECE_BYTES));
    serde_json::to_writer(&mut head, result).expect("it has only text keys");
    head.pop();
    head.extend_from_slice(if is_text { b",\"body\":\"" } else { b",\"bodyBase64\":\"" });
    let mut next = Some(head);
    std::iter::from_fn(move || {
        let mut out = next.take()?;
        let piece = &body[..body.len().min(PIECE_BYTES)];
        let taken = if is_text {
            // A character that the piece cuts is left for the next one.
            let text = piece.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            let quoted = serde_json::to_vec(text).expect("text is JSON");
            out.extend_from_slice(&quoted[1..quoted.len() - 1]);
            text.len()
        } else {
            out.extend_from_slice(STANDARD.encode(piece).as_bytes());
            piece.len()
        };
        body = body.slice(taken..);
        match body.is_empty() {
            true => out.extend_from_slice(b"\"}\n"),
            false => next = Some(Vec::new()),
        }
        Some(out.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::ClusterName;

    #[test]
    fn a_line_holds_its_body_exactly_wherever_the_pieces_fall() {
        let (cluster, outcome) = (ClusterName::root(), Outcome::Answered);
        let result =
            RequestResult { cluster, outcome, code: 200, error: None, millis: 1, body: None, body_base64: None };
        let text = |lead: usize| ("x".repeat(lead) + &"\"\u{1f980}\\\n\0é".repeat(PIECE_BYTES / 4)).into_bytes();
        let binary = |length: usize| vec![0xff; length];
        let bodies = (0..10).map(text).chain([1, PIECE_BYTES, 2 * PIECE_BYTES + 1].map(binary)).chain([Vec::new()]);
        for body in bodies {
            let written = Vec::from_iter(line(&result, body.clone().into())).concat();
            assert_eq!(written.iter().position(|byte| *byte == b'\n'), Some(written.len() - 1));
            let read: RequestResult = serde_json::from_slice(&written).unwrap();
            assert_eq!(read.body.is_some(), str::from_utf8(&body).is_ok());
            assert!(body_bytes(read.body, read.body_base64).unwrap() == body);
        }
    }
}
