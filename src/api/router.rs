//! What every call passes before its handler: who leads, who calls, their role, and the audit trail.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use axum::{
    Extension, Router,
    body::Body,
    extract::{FromRequestParts, RawPathParams},
    response::Response,
};
use http::{HeaderValue, Method, Request, StatusCode, Uri, header};
use tokio::sync::watch;

use super::{
    Metrics,
    dashboard::{self, Guest, Sessions},
    endpoint::{Call, Endpoint, ask_to_retry, json},
    gateway::{self, ClusterConnection, Unprefixed},
    subject,
    types::{OPENAPI, Problem, Role},
};
use crate::{
    fleet::{Audit, Caller, Fleet, Refusal, Refused},
    identity::Peer,
    message::payload::Impersonation,
    net::Address,
};

/// What this root can do for a connection.
pub enum Desk {
    Fleet(Fleet),
    Redirect(Address),
    Closed(Refusal),
}

/// The far end of one connection.
pub struct Visitor {
    pub desk: Desk,
    pub from: SocketAddr,
    /// The holder of a certificate of this fleet, who may yet be refused.
    pub peer: Result<Peer, Refusal>,
    /// Set if its TLS server name stands for a cluster.
    pub cluster: Option<ClusterConnection>,
    pub sessions: Arc<Sessions>,
    /// Set when a call shows a browser's session, so that its connection is no longer held to a stranger's limits.
    pub guest: watch::Sender<Option<Guest>>,
}

impl Visitor {
    /// The fleet, if this root leads it and the visitor holds one of its certificates.
    pub fn fleet_if_known(&self) -> Option<&Fleet> {
        match &self.desk {
            Desk::Fleet(fleet) if self.peer.is_ok() => Some(fleet),
            _ => None,
        }
    }
}

/// The endpoints that share a path. There are none for a path that is not in the table.
struct Path {
    endpoints: Vec<Endpoint>,
    metrics: Metrics,
}

pub fn router(metrics: &Metrics) -> Router {
    let mut paths = BTreeMap::<String, Vec<Endpoint>>::new();
    for endpoint in super::endpoints().into_iter().chain(dashboard::page_endpoints()) {
        paths.entry(endpoint.path.clone()).or_default().push(endpoint);
    }
    let serve = |endpoints| {
        let path = Arc::new(Path { endpoints, metrics: metrics.clone() });
        axum::routing::any(move |Extension(visitor): Extension<Arc<Visitor>>, request: Request<Body>| {
            let path = path.clone();
            async move { path.serve(&visitor, request).await }
        })
    };
    let router = Router::new().fallback_service(serve(Vec::new()));
    paths.into_iter().fold(router, |router, (path, endpoints)| router.route(&path, serve(endpoints)))
}

impl Path {
    async fn serve(&self, visitor: &Visitor, request: Request<Body>) -> Response {
        // A follower sends the browser to the leader first, as a session holds only there.
        if !matches!(visitor.desk, Desk::Redirect(_))
            && let Some(file) = dashboard::file(&request)
        {
            return file;
        }
        let endpoint = self.endpoints.iter().find(|endpoint| endpoint.takes(request.method()));
        let action = endpoint.map_or("unknown", |endpoint| endpoint.action);
        let response = match &visitor.desk {
            Desk::Fleet(fleet) => self.call(fleet, visitor, endpoint, request).await,
            Desk::Redirect(leader) => {
                let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
                let location = HeaderValue::try_from(format!("https://{leader}{target}"));
                let follows = Refused::NotLeader.because(format!("this root follows; ask the leader at {leader}"));
                let mut response = self.refuse(request.uri(), &follows);
                response.headers_mut().remove(header::RETRY_AFTER);
                *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
                response.headers_mut().extend(location.ok().map(|location| (header::LOCATION, location)));
                response
            }
            Desk::Closed(refusal) => self.refuse(request.uri(), refusal),
        };
        self.metrics.count_call(action, response.status());
        response
    }

    async fn call(
        &self,
        fleet: &Fleet,
        visitor: &Visitor,
        endpoint: Option<&Endpoint>,
        mut request: Request<Body>,
    ) -> Response {
        let guest = dashboard::identify(&visitor.sessions, endpoint, &request);
        let peer = guest.clone().map_or_else(|| visitor.peer.clone(), |guest| guest.map(|guest| guest.peer));
        let is_routine = |it: &Endpoint| it.role == Role::Viewer && it.method == Some(Method::GET);
        let user = peer.as_ref().ok().map(|peer| peer.name.as_str());
        let action = endpoint.map_or("unknown", |endpoint| endpoint.action);
        let audit = fleet.open_audit(user, visitor.from.to_string(), action, endpoint.is_some_and(is_routine));
        subject::note_head(&audit, &request);

        // The body of a stranger's call is never read.
        let may_read_body = peer.is_ok() && endpoint.is_some_and(|endpoint| endpoint.body.is_some());
        // Behind `kubectl proxy` a page has the proxy's origin, and the certificate is not the browser's.
        let origin = if Unprefixed::is_pinned(&request) { Ok(()) } else { dashboard::check_origin(request.headers()) };
        let (peer, uri) = (peer.and_then(|peer| origin.map(|()| peer)), request.uri().clone());
        let outcome = match self.admit(fleet, peer, endpoint, &request) {
            Ok((caller, endpoint)) => {
                if let Some(Ok(guest)) = guest {
                    visitor.guest.send_replace(Some(guest.clone()));
                    request.extensions_mut().insert(guest);
                }
                handle(fleet.clone(), caller, audit.clone(), endpoint, request).await
            }
            Err(refusal) => {
                if may_read_body {
                    subject::note_refused_body(&audit, request).await;
                }
                Err(refusal)
            }
        };
        let response = outcome.unwrap_or_else(|refusal| {
            audit.refused(&refusal);
            self.refuse(&uri, &refusal)
        });
        audit.replied(response.status().as_u16());
        response
    }

    fn admit<'a>(
        &self,
        fleet: &Fleet,
        peer: Result<Peer, Refusal>,
        endpoint: Option<&'a Endpoint>,
        request: &Request<Body>,
    ) -> Result<(Caller, &'a Endpoint), Refusal> {
        fleet.leads()?;
        let (caller, _) = fleet.authenticate(&peer?)?;
        let is_kubernetes = gateway::kubernetes_path(request.uri().path()).is_some();
        let endpoint = endpoint.ok_or_else(|| match self.endpoints.is_empty() {
            true if is_kubernetes => Refused::NotFound.because(gateway::NO_CLUSTER_NAMED),
            true => Refused::NotFound.because(format!("there is no such route; see {OPENAPI}")),
            false => Refused::WrongMethod.because(format!("this route takes only {}; use that", self.methods())),
        })?;
        if caller.role < endpoint.role {
            let (Caller { name, role, .. }, Endpoint { action, role: needed, .. }) = (&caller, endpoint);
            let text = format!("{action} needs the {needed} role, and {name} has the {role} role; ask an admin");
            return Err(Refused::Forbidden.because(text));
        }
        if !is_kubernetes && request.headers().keys().any(|name| Impersonation::is_header(name.as_str())) {
            let text = "only a cluster's Kubernetes API can act as another user; leave out the Impersonate-* headers";
            return Err(Refused::Forbidden.because(text));
        }
        Ok((caller, endpoint))
    }

    fn methods(&self) -> String {
        let methods = self.endpoints.iter().filter_map(|endpoint| endpoint.method.as_ref().map(Method::as_str));
        methods.collect::<Vec<_>>().join(", ")
    }

    fn refuse(&self, uri: &Uri, refusal: &Refusal) -> Response {
        let status = refusal.kind.status();
        let mut response = match gateway::kubernetes_path(uri.path()) {
            Some(path) => gateway::status(path, status, &refusal.text),
            None => json(&Problem { code: refusal.kind.label().to_owned(), error: refusal.text.clone() }),
        };
        *response.status_mut() = StatusCode::from_u16(status).expect("each kind has a valid status");
        if matches!(refusal.kind, Refused::Overloaded | Refused::NotLeader) {
            ask_to_retry(&mut response);
        }
        if refusal.kind == Refused::WrongMethod {
            response.headers_mut().extend(HeaderValue::try_from(self.methods()).ok().map(|it| (header::ALLOW, it)));
        }
        response
    }
}

async fn handle(
    fleet: Fleet,
    caller: Caller,
    audit: Audit,
    endpoint: &Endpoint,
    request: Request<Body>,
) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    let params = match RawPathParams::from_request_parts(&mut head, &()).await {
        Ok(params) => params.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        // The gateway passes its path on as it is written, whatever bytes that stands for.
        Err(_) if gateway::kubernetes_path(head.uri.path()).is_some() => Vec::new(),
        Err(_) => return Err(Refusal::invalid("the path is not UTF-8 once it is decoded; correct its % escapes")),
    };
    (endpoint.handler)(Call { fleet, caller, audit, request: Request::from_parts(head, body), params }).await
}
