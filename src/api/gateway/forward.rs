//! One forwarded TCP connection, as an upgrade of the operator API.
//!
//! The root switches protocols before the site has connected, so the client's first bytes wait for no round trip. The
//! outcome follows as one line: `200`, or a status and why. Then bytes are raw. TLS's `close_notify` is a half-close,
//! and a connection that ends without it a reset.

use axum::{body::Body, extract::Request, response::Response};
use http::{
    HeaderValue, StatusCode,
    header::{CONNECTION, UPGRADE},
};
use hyper_util::rt::TokioIo;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::forward_link::{self, Forwarder};
use crate::{
    api::extract::{ApiCall, Param, Query},
    fleet::{Refusal, Refused, StreamPurpose},
    message::{
        Code, Reason,
        stream::{Declined, Open, Target, Tcp},
    },
    pipe::splice,
};

const PROTOCOL: &str = "clustercontroller-forward";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForwardQuery {
    /// A name that the site exposes, or `svc/NAMESPACE/NAME:PORT`.
    target: String,
}

pub async fn serve(
    call: ApiCall,
    Param(name): Param<String>,
    query: Result<Query<ForwardQuery>, Refusal>,
    mut request: Request,
) -> Result<Response, Refusal> {
    let (cluster, _) = call.fleet.registry.admit_stream(&call.caller, &name, StreamPurpose::Forward)?;
    let target = query?.0.target.parse::<Target>();
    let target = target.map_err(Refusal::invalid)?;
    let ApiCall { fleet, caller, audit } = call;
    let dry_run = match super::wanted_upgrade(request.headers()) {
        None => true,
        Some(PROTOCOL) => false,
        Some(forward_link::PROTOCOL) => {
            audit.detail(format!("link for {target}"));
            Forwarder { fleet, caller, cluster, target }.start(request.extensions_mut(), audit)?;
            return Ok(switch_to(forward_link::PROTOCOL));
        }
        Some(_) => {
            let text = format!("this route upgrades only to {PROTOCOL} or {}", forward_link::PROTOCOL);
            return Err(Refused::Invalid.because(text));
        }
    };
    audit.detail(if dry_run { format!("check {target}") } else { target.to_string() });
    let open = Open::Tcp(Tcp { target, user: caller.impersonation(), dry_run });
    let pipe = super::open(&fleet, &caller, &cluster, open).await?;

    if dry_run {
        super::read_reply(&fleet, &caller, &cluster, &pipe).await.map_err(refusal)?;
        let mut response = Response::new(Body::empty());
        *response.status_mut() = StatusCode::NO_CONTENT;
        return Ok(response);
    }
    let (upgrading, upgrade_guard) = super::upgrade(request.extensions_mut())?;
    tokio::spawn(async move {
        let Ok(upgraded) = upgrading.await else { return };
        let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgraded));
        let outward = async {
            let declined = super::read_reply(&fleet, &caller, &cluster, &pipe).await.err();
            let line = declined.as_ref().map_or("200\n".into(), |Declined { code, text }| format!("{code} {text}\n"));
            writer.write_all(line.as_bytes()).await.map_err(splice::broken)?;
            writer.flush().await.map_err(splice::broken)?;
            match declined {
                Some(declined) => Err(Reason::new(Code::DESTINATION, declined.text)),
                None => splice::out_of_pipe(&pipe, &mut writer).await,
            }
        };
        let carried = splice::both_ways(&pipe, splice::into_pipe(&mut reader, &pipe), outward);
        if let Err(reason) = upgrade_guard.hold(Box::pin(carried)).await {
            audit.end(reason.to_string());
        }
    });
    Ok(switch_to(PROTOCOL))
}

fn switch_to(protocol: &'static str) -> Response {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    response.headers_mut().insert(UPGRADE, HeaderValue::from_static(protocol));
    response
}

fn refusal(Declined { code, text }: Declined) -> Refusal {
    match code {
        400 | 501 => Refused::Invalid,
        403 => Refused::Forbidden,
        404 => Refused::NotFound,
        _ => Refused::Unavailable,
    }
    .because(text)
}
