//! What every request passes before its handler: the leader check, authentication, the role check and the audit trail.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Extension, Router, body::Body, extract::Request, response::Response};
use http::{HeaderValue, Method, StatusCode, Uri, header};
use http_body_util::Limited;

use super::{
    Metrics, audit_subject,
    connection::{ConnectionInfo, Handling, UNAUTHENTICATED_BYTES},
    dashboard::{self, sign_in},
    extract::ApiCall,
    gateway::{self, Unprefixed},
    response::{ask_to_retry, json},
    route::Route,
    types::{OPENAPI, Problem},
};
use crate::{
    fleet::{Caller, Fleet, Refusal, Refused},
    identity::Peer,
    message::payload::Impersonation,
};

/// The routes that share a path. There are none for a path that is not in the table.
struct PathRoutes {
    routes: Vec<Route>,
    metrics: Metrics,
}

pub fn router(routes: Vec<Route>, metrics: &Metrics) -> Router {
    let mut paths = BTreeMap::<_, Vec<Route>>::new();
    for route in routes {
        paths.entry(route.path).or_default().push(route);
    }
    let serve = |routes| {
        let path = Arc::new(PathRoutes { routes, metrics: metrics.clone() });
        axum::routing::any(|Extension(connection): Extension<Arc<ConnectionInfo>>, request: Request| async move {
            path.serve(&connection, request).await
        })
    };
    let router = Router::new().fallback_service(serve(Vec::new()));
    paths.into_iter().fold(router, |router, (path, routes)| router.route(path, serve(routes)))
}

fn action(route: Option<&Route>) -> &'static str {
    route.map_or("unknown", |route| route.action)
}

impl PathRoutes {
    async fn serve(&self, connection: &ConnectionInfo, request: Request) -> Response {
        // A follower redirects even the page's files, as a session is valid only at the leader.
        if !matches!(connection.handling, Handling::Redirect(_))
            && let Some(file) = dashboard::file(&request)
        {
            return file;
        }
        let route = self.routes.iter().find(|route| route.accepts(request.method()));
        let response = match &connection.handling {
            Handling::Serve(fleet) => self.call(fleet, connection, route, request).await,
            Handling::Redirect(leader) => {
                let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
                let location = HeaderValue::try_from(format!("https://{leader}{target}"));
                let follows = Refused::NotLeader.because(format!("this root follows; ask the leader at {leader}"));
                let mut response = self.refuse(request.uri(), &follows);
                response.headers_mut().remove(header::RETRY_AFTER);
                *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
                response.headers_mut().extend(location.ok().map(|location| (header::LOCATION, location)));
                response
            }
            Handling::Refuse(refusal) => self.refuse(request.uri(), refusal),
        };
        self.metrics.count_call(action(route), response.status());
        response
    }

    async fn call(
        &self,
        fleet: &Fleet,
        connection: &ConnectionInfo,
        route: Option<&Route>,
        mut request: Request,
    ) -> Response {
        let session = sign_in::identify(&connection.sessions, route.and_then(|it| it.browser), request.headers());
        let peer = session.as_ref().map_or(connection.peer.as_ref(), |session| session.as_ref().map(|it| &it.peer));
        let is_routine = route.is_some_and(|route| route.is_routine);
        let user = peer.ok().map(|peer| peer.name.as_str());
        let audit = fleet.audit.open(user, connection.from.to_string(), action(route), is_routine);
        audit_subject::note_head(&audit, &request);

        // The body of an unauthenticated request is never read.
        let may_read_body = peer.is_ok() && route.is_some_and(|route| route.body.is_some());
        // Behind `kubectl proxy` a page has the proxy's origin, and the certificate is not the browser's.
        let origin = if Unprefixed::is_pinned(&request) { Ok(()) } else { sign_in::check_origin(request.headers()) };
        let confirmed = match &session {
            Some(Ok(session)) => fleet.access.confirm_if_lapsed(&session.peer).await,
            _ => Ok(()),
        };
        let (peer, uri) = (confirmed.and(peer.map_err(Refusal::clone)), request.uri().clone());
        let outcome = match self.authorise(fleet, peer, origin, route, &request) {
            Ok((caller, route)) => {
                if let Some(Ok(session)) = session {
                    connection.browser.send_replace(Some(session.clone()));
                    request.extensions_mut().insert(session);
                }
                if route.is_public {
                    request = request.map(|body| Body::new(Limited::new(body, UNAUTHENTICATED_BYTES)));
                }
                let call = ApiCall { fleet: fleet.clone(), caller, audit: audit.clone() };
                let mut response = (route.handler)(request, call).await;
                response.extensions_mut().remove::<Refusal>().map_or(Ok(response), Err)
            }
            Err(refusal) => {
                if may_read_body {
                    audit_subject::note_refused_body(&audit, request).await;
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

    fn authorise<'a>(
        &self,
        fleet: &Fleet,
        peer: Result<&Peer, Refusal>,
        origin: Result<(), Refusal>,
        route: Option<&'a Route>,
        request: &Request,
    ) -> Result<(Caller, &'a Route), Refusal> {
        fleet.term.leads()?;
        if let Some(route) = route.filter(|route| route.is_public) {
            return origin.map(|()| (Caller::anonymous(), route));
        }
        let (caller, _) = fleet.access.authenticate(peer.and_then(|peer| origin.map(|()| peer))?)?;
        let is_kubernetes = gateway::kubernetes_path(request.uri().path()).is_some();
        let route = route.ok_or_else(|| match self.routes.is_empty() {
            true if is_kubernetes => Refused::NotFound.because(gateway::NO_CLUSTER_NAMED),
            true => Refused::NotFound.because(format!("there is no such route; see {OPENAPI}")),
            false => Refused::WrongMethod.because(format!("this route takes only {}; use that", self.methods())),
        })?;
        if caller.role < route.role {
            let (Caller { name, role, .. }, Route { action, role: needed, .. }) = (&caller, route);
            let text = format!("{action} needs the {needed} role, and {name} has the {role} role; ask an admin");
            return Err(Refused::Forbidden.because(text));
        }
        if !is_kubernetes && request.headers().keys().any(|name| Impersonation::is_header(name.as_str())) {
            let text = "only a cluster's Kubernetes API can act as another user; leave out the Impersonate-* headers";
            return Err(Refused::Forbidden.because(text));
        }
        Ok((caller.needing(route.role), route))
    }

    fn methods(&self) -> String {
        let methods = self.routes.iter().filter_map(|route| route.method.as_ref().map(Method::as_str));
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
