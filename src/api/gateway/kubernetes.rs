//! `/clusters/NAME/...`: one request to a cluster's Kubernetes API.

use std::sync::Arc;

use axum::{body::Body, extract::Request, response::Response};
use futures::FutureExt;
use http::{Method, StatusCode, Uri, header::COOKIE, request::Parts};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;

use super::{PREFIX, Unprefixed, kubernetes_path, reply, response_body::ResponseBody, spdy, status};
use crate::{
    api::{extract::ApiCall, response::ask_to_retry},
    fleet::{Refusal, Refused, StreamPurpose},
    message::{
        Code, Reason,
        stream::{self, Declined, Http, Open, Sends},
    },
    pipe::{Pipe, splice::splice},
    shim::guard::{self, Audience},
};

pub async fn proxy(call: ApiCall, request: Request) -> Result<Response, Refusal> {
    let (fleet, audit, uri) = (call.fleet.clone(), call.audit.clone(), request.uri().clone());
    let Declined { code, text } = match pass(call, request).await {
        Ok(response) => return Ok(response),
        Err(declined) => declined,
    };
    audit.end(&text);
    let mut response = status(kubernetes_path(uri.path()).unwrap_or_default(), code, &text);
    // Any other 503 may come after the request has run, or from a cluster that stays offline for days.
    if code == 429 || (code == 503 && fleet.registry.expects_back(&split(&uri).0)) {
        ask_to_retry(&mut response);
    }
    Ok(response)
}

impl From<Refusal> for Declined {
    fn from(refusal: Refusal) -> Self {
        Self { code: refusal.kind.status(), text: refusal.text }
    }
}

async fn pass(call: ApiCall, request: Request) -> Result<Response, Declined> {
    let ApiCall { fleet, caller, audit } = call;
    let (mut head, body) = request.into_parts();
    let (name, uri) = split(&head.uri);
    let path = uri.split('?').next().unwrap_or_default();
    let unprefixed = head.extensions.get::<Unprefixed>().copied();
    let is_confined = !unprefixed.is_some_and(|unprefixed| unprefixed.is_pinned);
    if let Ok(name) = name.parse() {
        audit.clusters(&[name]);
    }

    let sends = sends(&head, &body)?;
    let headers = || head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let clean = guard::request(Audience::Kubernetes, head.method.as_str(), &uri, headers());
    let mut clean = clean.map_err(Refusal::invalid)?;
    if is_confined {
        // The cookies of the root's own origin are no site's business.
        clean.headers_mut().remove(COOKIE);
    }
    let asked = caller.asks_to_be(headers())?.inspect(|user| audit.acts_as(user));
    let upgrade = matches!(sends, Sends::Upgrade(_));
    let access = StreamPurpose::Api { method: head.method.as_str(), uri: &uri, upgrade };
    let (cluster, caller) =
        fleet.registry.admit_stream(&caller, &name, access).map_err(|refusal| match refusal.kind {
            Refused::Invalid | Refused::NotFound if unprefixed.is_some() => Unprefixed::no_cluster(),
            _ => refusal,
        })?;

    let (has_body, user) = (matches!(sends, Sends::Body(_)), asked.or_else(|| caller.impersonation()));
    let (method, headers) = (head.method.to_string(), stream::wire_headers(clean.headers()));
    let open = Open::Http(Http { method, uri: uri.clone(), headers, sends, user });
    let pipe = Arc::new(super::open(&fleet, &caller, &cluster, open).await?);
    let upload = has_body.then(|| AbortOnDropHandle::new(tokio::spawn(upload(body, pipe.clone()))));
    if !has_body && !upgrade {
        pipe.finish();
    }

    let opened = super::read_reply(&fleet, &caller, &cluster, &pipe).await?;
    let mut reply = reply::head(opened, upgrade)?;
    if is_confined {
        let prefix = if unprefixed.is_some() { String::new() } else { format!("{PREFIX}/{cluster}") };
        reply = reply::confine(reply, &prefix, path)?;
    }
    let broke = Box::new(move |reason: Reason| {
        let text = fleet.registry.explain(&caller, &cluster, &reason);
        audit.end(&text);
        format!("the stream from {cluster} broke: {text}")
    });
    if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
        let is_watch = head.method == Method::GET && reply::is_json_watch(&uri, &reply);
        return Ok(reply.map(|()| Body::new(ResponseBody::new(pipe, upload, is_watch, broke))));
    }
    let (upgrading, upgrade_guard) = super::upgrade(&mut head.extensions)?;
    let is_spdy_command = spdy::is_command(reply.headers());
    tokio::spawn(async move {
        let Ok(upgraded) = upgrading.await else { return };
        let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgraded));
        let carried = match is_spdy_command {
            true => spdy::splice(&pipe, &mut reader, &mut writer, &broke).boxed(),
            false => splice(&pipe, &mut reader, &mut writer).boxed(),
        };
        if let Err(reason) = upgrade_guard.hold(carried).await {
            broke(reason);
        }
    });
    Ok(reply.map(|()| Body::empty()))
}

/// The cluster's name and the URI below it, as the caller wrote them: decoding could move the line between the two.
pub fn split(uri: &Uri) -> (String, String) {
    let rest = uri.path().splitn(3, '/').nth(2).unwrap_or_default();
    let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
    (name.to_owned(), uri.query().map_or_else(|| format!("/{path}"), |query| format!("/{path}?{query}")))
}

fn sends(head: &Parts, body: &Body) -> Result<Sends, Refusal> {
    if head.uri.scheme().is_some() {
        return Err(Refusal::invalid("the root is no forward proxy; ask for a path, not a URL"));
    }
    match (super::wanted_upgrade(&head.headers), body.is_end_stream()) {
        (Some(protocol), true) => Ok(Sends::Upgrade(protocol.to_owned())),
        (Some(_), false) => Err(Refusal::invalid("an upgrade cannot have a body; leave one of them out")),
        (None, true) => Ok(Sends::Nothing),
        (None, false) => Ok(Sends::Body(body.size_hint().exact())),
    }
}

async fn upload(mut body: Body, pipe: Arc<Pipe>) {
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else {
            return pipe.abort(Reason::new(Code::CANCELLED, "the request's body was cut short"));
        };
        // A server may answer without reading all of it, and that answer is still to be delivered.
        if pipe.send(frame.into_data().unwrap_or_default()).await.is_err() {
            return;
        }
    }
    pipe.finish();
}
