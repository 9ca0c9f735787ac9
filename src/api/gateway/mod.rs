//! Kubernetes APIs and forwarded ports, streamed through the tree.
//!
//! Each call is one pipe to one site, and nothing is held whole. A site is not trusted with the caller: what it
//! replies can send the caller to no other cluster or route.

pub mod forward;
pub mod forward_link;
pub mod kubernetes;
pub mod reply;
mod response_body;
mod server_name;
pub mod spdy;

use axum::{body::Body, response::Response};
use http::{
    Extensions, HeaderMap, HeaderValue, StatusCode,
    header::{CONNECTION, CONTENT_TYPE, UPGRADE, WARNING},
};
use hyper::upgrade::OnUpgrade;
use serde_json::{Value, json};

pub use self::server_name::{ClusterConnection, Unprefixed};
use super::{socket::UpgradeGuard, types::Role};
use crate::{
    admission::Owner,
    fleet::{Caller, Fleet, Refusal},
    message::{
        ClusterName,
        stream::{Declined, Http, Open, OpenReply, Sends},
    },
    pipe,
    pipe::Pipe,
    services::OpenStream,
    shim::guard,
};

/// Below it, `/NAME` is that cluster's Kubernetes API.
pub const PREFIX: &str = "/clusters";
/// What the paths of a Kubernetes API server start with.
const KUBERNETES_PATHS: [&str; 10] =
    ["api", "apis", "version", "openapi", "healthz", "livez", "readyz", "metrics", "logs", "openid"];
/// For a Kubernetes client that asks the root itself.
pub const NO_CLUSTER_NAMED: &str = "this call names no cluster; run `clustercontroller kubeconfig --credentials FILE` \
    with this file and use what it prints, or ask an admin for `user add --contexts`. Add --no-prefix for a tool \
    that drops /clusters/NAME from the server's URL, as `kubectl proxy` does, and `kubectl get --raw` before 1.34";

/// The path in a Kubernetes API that a path at the root asks for, without its first slash. It may name no cluster.
pub fn kubernetes_path(path: &str) -> Option<&str> {
    match path.strip_prefix(PREFIX).and_then(|rest| rest.strip_prefix('/')) {
        Some("") => None,
        Some(rest) => Some(rest.split_once('/').unwrap_or_default().1),
        None => {
            path.strip_prefix('/').filter(|path| KUBERNETES_PATHS.iter().any(|&it| path.split('/').next() == Some(it)))
        }
    }
}

/// A refusal of a call for a [`kubernetes_path`] as Kubernetes would word it, which is what kubectl knows how to print.
pub fn status(path: &str, code: u16, text: &str) -> Response {
    let mut response = Response::new(Body::from(status_object(code, text).to_string()));
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // Kubectl's first calls ask what the cluster serves, and of a refusal there it shows only the warnings.
    if matches!(path, "api" | "apis" | "version") || path.starts_with("openapi/") {
        let warning = HeaderValue::try_from(format!("299 - {}", json!(text)));
        response.headers_mut().extend(warning.ok().map(|warning| (WARNING, warning)));
    }
    response
}

fn status_object(code: u16, text: &str) -> Value {
    let reason = match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        413 => "RequestEntityTooLarge",
        429 => "TooManyRequests",
        502 | 503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "message": text, "reason": reason, "code": code,
    })
}

/// The protocol that the caller asks to switch to.
fn wanted_upgrade(headers: &HeaderMap) -> Option<&str> {
    let asked = guard::items(headers, CONNECTION).any(|item| item.eq_ignore_ascii_case("upgrade"));
    headers.get(UPGRADE).filter(|_| asked)?.to_str().ok()
}

/// Starts a stream. Whatever goes wrong beyond the root arrives on the pipe.
pub(super) async fn open(fleet: &Fleet, caller: &Caller, cluster: &ClusterName, open: Open) -> Result<Pipe, Refusal> {
    let (near, far) = Pipe::pair();
    if !matches!(open, Open::Http(Http { sends: Sends::Nothing | Sends::Body(_), .. }) | Open::Logs(_)) {
        far.skip_compression();
    }
    if caller.role != Role::Admin {
        let owner = Owner::user(&format!("{} at {cluster}", caller.name));
        near.keep(Box::new(fleet.budgets.streams.try_acquire(&owner, 1)?));
    }
    fleet.dispatch.notify::<OpenStream>(&caller.owner(), cluster, &open, Some(far)).await;
    Ok(near)
}

/// The site's reply, where a refusal always has an error's code and names no cluster outside the caller's labels.
pub(super) async fn read_reply(fleet: &Fleet, caller: &Caller, cluster: &ClusterName, pipe: &Pipe) -> OpenReply {
    let Declined { code, text } = match pipe::read_reply(pipe).await {
        Ok(Ok(opened)) => return Ok(opened),
        Ok(Err(declined)) => declined,
        Err(reason) => Declined { text: fleet.registry.explain(caller, cluster, &reason), ..reason.into() },
    };
    Err(Declined { code: if (400..600).contains(&code) { code } else { 502 }, text })
}

/// What an upgrade of this request needs: its connection, and what ends that from outside.
fn upgrade(extensions: &mut Extensions) -> Result<(OnUpgrade, UpgradeGuard), Refusal> {
    extensions.remove().zip(extensions.remove()).ok_or_else(|| Refusal::invalid("an upgrade needs HTTP/1.1"))
}
