//! Requests and answers, to and from OTE-Stack's. What its form cannot carry is refused, never dropped.

use bytes::Bytes;

use super::wire::{Command, Head, MAX_MESSAGE_BYTES, Message, Response, Task, unix_seconds};
use crate::{
    limits::MIB,
    message::{
        ClusterName, Code, Reason,
        payload::{Answer, NoAnswer, Request},
    },
    text,
};

/// Leaves room for the head.
pub const MAX_ANSWER_BYTES: usize = MAX_MESSAGE_BYTES - MIB;
const API: &str = "api";
const ENROL: &str = "enrol the cluster with a token, and run it without -r";

pub fn unsupported(what: &str) -> NoAnswer {
    NoAnswer::not_sent(Code::UNSUPPORTED, format!("OTE-Stack's plain protocol carries no {what}; {ENROL}"))
}

/// As [`unsupported`], where the user has a `remedy` that is easier than enrolling the cluster.
pub fn unsupported_or(what: &str, remedy: &str) -> NoAnswer {
    NoAnswer::not_sent(Code::UNSUPPORTED, format!("OTE-Stack's plain protocol carries no {what}; {remedy}, or {ENROL}"))
}

/// Why nothing was sent to a name that an object or the controller manager gave, and that the root does not know.
pub fn not_connected(name: &ClusterName) -> String {
    format!("{name} has not connected to this root, or was removed; check the name, and ask again once it is online")
}

/// Refuses a request that may not cross a plain link, in either direction.
pub fn check(request: &Request) -> Result<(), NoAnswer> {
    if request.destination == "action" {
        return Err(unsupported("actions"));
    }
    // OTE-Stack runs one request at a time, so one that never ends would silence the cluster for good.
    let (path, query) = request.uri.split_once('?').unwrap_or((&request.uri, ""));
    let is_on = |value: &str| value != "0" && !value.eq_ignore_ascii_case("false");
    let follows =
        form_urlencoded::parse(query.as_bytes()).any(|(key, on)| (key == "watch" || key == "follow") && is_on(&on));
    let segments: Vec<_> = path.splitn(6, '/').collect();
    let watches = matches!(segments[..], ["", "api", _, "watch", ..] | ["", "apis", _, _, "watch", ..]);
    if request.destination == API && (follows || watches) {
        return Err(unsupported("streams, such as a watch or a followed log"));
    }
    Ok(())
}

/// A request as the body of a `ControlReq`.
pub fn task(request: Request) -> Result<Bytes, NoAnswer> {
    check(&request)?;
    let Request { destination, method, uri, headers, body, user } = request;
    if user.is_some() && destination == API {
        let text = "OTE-Stack's plain protocol cannot impersonate a user, so only an admin without --as may use this \
                    cluster's Kubernetes API; enrol the cluster with a token, and run it without -r";
        return Err(NoAnswer::not_sent(Code::FORBIDDEN, text));
    }
    let body = body.strip_prefix("\u{feff}".as_bytes()).map_or(body.clone(), |rest| body.slice_ref(rest));
    let is_patch = method == "PATCH" && destination == API;
    if is_patch && !body.trim_ascii_start().starts_with(b"[") {
        return Err(unsupported("patch but a JSON patch, which is an array"));
    }
    for (name, value) in &headers {
        let kind = value.split(';').next().unwrap_or_default().trim();
        match name.to_ascii_lowercase().as_str() {
            "content-type" if body.is_empty() || kind == "application/json" => {}
            "content-type" if is_patch && kind == "application/json-patch+json" => {}
            "content-type" => return Err(unsupported(&format!("body but JSON, and this is {}", text::line(kind)))),
            "accept" | "accept-encoding" | "user-agent" => {}
            name => return Err(unsupported(&format!("headers, such as {}", text::line(name)))),
        }
    }
    let bodies = Vec::from_iter((!body.is_empty()).then_some(body));
    Ok(prost::Message::encode_to_vec(&Task { destination, method, uri, bodies }).into())
}

/// One request for each of the task's bodies.
pub fn requests(Task { destination, method, uri, bodies }: Task) -> impl Iterator<Item = Request> + Send {
    let uri = if uri.starts_with('/') { uri } else { format!("/{uri}") };
    let request = Request { destination, method, uri, headers: Vec::new(), body: Bytes::new(), user: None };
    bodies.into_iter().map(move |body| Request { body, ..request.clone() })
}

/// What a `ControlResp` says. The outer error means that it is malformed, and ends the link.
pub fn answer(message: &Message) -> Result<Result<Answer, NoAnswer>, Reason> {
    let Response { code, body, .. } = message.response()?;
    let is_json = matches!(body.trim_ascii_start().first(), Some(b'{' | b'['));
    let headers = vec![("content-type".into(), if is_json { "application/json" } else { "text/plain" }.into())];
    Ok(match code {
        200..600 => Ok(Answer { code: code as u16, headers, body }),
        0 => Err(NoAnswer::unknown(Code::DESTINATION, "the cluster got no answer from its Kubernetes API server")),
        _ => Err(NoAnswer::unknown(Code::PROTOCOL, format!("the cluster answered with the code {code}"))),
    })
}

/// The `ControlResp` from `cluster` to the request with this head. It can say only a code and a body.
pub fn response(request: &Head, cluster: &str, result: Result<Answer, NoAnswer>) -> Message {
    let Answer { code, body, .. } = match result {
        Ok(answer) if answer.body.len() > MAX_ANSWER_BYTES => {
            Answer::text(502, format!("the answer is over a plain link's {} MiB; ask for less", MAX_ANSWER_BYTES / MIB))
        }
        Ok(answer) => answer,
        Err(why) => Answer::text(why.status(), why.reason.to_string()),
    };
    // OTE-Stack echoes the selector, though nothing reads it. A long one is left out, as each of its clusters answers.
    let selector = if request.selector.len() <= 256 { &request.selector } else { cluster }.to_owned();
    let (id, parent) = (request.id.clone(), request.parent.clone());
    let head = Head { id, selector, cluster: cluster.into(), parent, ..Head::of(Command::ControlResp) };
    Message::with_protobuf(head, &Response { timestamp: unix_seconds(), code: code.into(), body })
}
