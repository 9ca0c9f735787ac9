//! This cluster's Kubernetes API server, with credentials that follow their files.
//!
//! A request that comes a second or more after the last look reads the files again. While they are broken, as in the
//! middle of a rewrite, the last good ones stay in use.

mod fields;
mod kubeconfig;
mod oidc;
mod plugin;
mod portable;
mod profile;
mod session;
mod source;
#[cfg(test)]
mod tests;
mod throttle;

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};
use tower::BoxError;

pub use self::portable::inline_kubeconfig;
use self::{profile::Profile, session::Session, source::Source, throttle::Throttle};
use super::client::{self, Body};
use crate::{
    limits::MIB,
    message::{
        ClusterName, Code, Reason,
        payload::{Impersonation, NoAnswer},
    },
    text,
};

const REREAD_AFTER: Duration = Duration::from_secs(1);
/// Longer than a connect may take, so that a connect that hangs is named as such.
const OWN_CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_OWN_ANSWER_BYTES: usize = 8 * MIB;

/// What is wrong with a kubeconfig or a pod's account, and what to do about it. Never quotes a secret.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {origin}: {fault}")]
pub struct KubeError {
    origin: String,
    fault: String,
}

#[derive(Clone)]
pub struct Kube(Arc<Inner>);

struct Inner {
    source: Source,
    server: String,
    namespace: String,
    state: Arc<Mutex<State>>,
    throttle: Throttle,
}

#[derive(Default)]
struct State {
    session: Option<Arc<Session>>,
    /// Why the last look gave no new session.
    fault: Option<String>,
    looked: Option<Instant>,
}

impl Kube {
    /// Reads and checks the credentials that `-k` names, or the first that it finds. Contacts nothing.
    pub fn find(flag: Option<&Path>) -> Result<Option<Self>, KubeError> {
        Source::find(flag, &source::Places::of_process())?.map(Self::open).transpose()
    }

    /// What to tell the operator when `-k` is not given, and [`Kube::find`] finds nothing.
    pub fn not_found_message() -> String {
        let files = source::Places::of_process().files;
        let files = Vec::from_iter(files.iter().map(|file| text::line(&file.to_string_lossy()))).join(" and ");
        format!(
            "found no kubeconfig, so there is no destination api; looked in $KUBECONFIG, a pod's service account, \
             {files}; {}",
            kubeconfig::REMEDY
        )
    }

    /// From a kubeconfig that an operator sent, which may name no program and no file. Contacts nothing.
    pub fn imported(name: ClusterName, kubeconfig: String) -> Result<Self, KubeError> {
        Self::open(Source::Imported { name, kubeconfig: kubeconfig.into() })
    }

    fn open(source: Source) -> Result<Self, KubeError> {
        let wrong = |fault| source.error(fault);
        let profile = source.read().map_err(wrong)?;
        let (server, namespace) = (profile.server.clone(), profile.namespace.clone());
        let has_plugin = profile.plugin().is_some();
        let session = Session::new(profile, None).map_err(wrong)?;
        let state = State { session: (!has_plugin).then(|| Arc::new(session)), ..State::default() };
        let (state, throttle) = (Arc::new(Mutex::new(state)), Throttle::default());
        Ok(Self(Arc::new(Inner { source, server, namespace, state, throttle })))
    }

    /// Whether these are the credentials of the pod that the process runs in.
    pub fn in_pod(&self) -> bool {
        matches!(self.0.source, Source::Pod { .. })
    }

    /// The claims of the pod's token, which name its service account, and since Kubernetes 1.21 the pod.
    pub fn pod_claims(&self) -> Option<Value> {
        let Source::Pod { account, .. } = &self.0.source else { return None };
        oidc::claims(std::fs::read_to_string(account.join("token")).ok()?.trim())
    }

    pub fn is_imported(&self) -> bool {
        matches!(self.0.source, Source::Imported { .. })
    }

    /// The pod's namespace, or the context's.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The API server's URL when the process started.
    pub fn server(&self) -> &str {
        &self.0.server
    }

    /// Where the credentials come from, in words.
    pub fn origin(&self) -> String {
        self.0.source.to_string()
    }

    /// A client that stays valid through every change of credentials, and obeys `Retry-After`. Needs a tokio runtime.
    pub fn client(&self) -> kube::Client {
        let kube = self.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let kube = kube.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await?.to_bytes());
                Ok::<_, BoxError>(kube.call(request, None).await?)
            }
        });
        kube::Client::new(service, self.namespace())
    }

    /// The API server's version, if it can be reached and takes the credentials.
    pub async fn check(&self) -> Result<String, Reason> {
        let (code, body) = self.ask("/version", None, None).await?;
        let fault = match (code, body["gitVersion"].as_str()) {
            (StatusCode::OK, Some(version)) => return Ok(text::line(version)),
            (StatusCode::UNAUTHORIZED, _) => {
                let expired = self.session().await?.certificate.as_ref().and_then(|certificate| certificate.expired());
                let cause = expired.map(|end| format!(", whose client certificate expired on {end}"));
                let remedy =
                    if cause.is_some() { "renew them" } else { "renew them, or check that they are this cluster's" };
                format!("refuses the credentials in {}{}; {remedy}", self.origin(), cause.unwrap_or_default())
            }
            (StatusCode::OK, None) => format!("gave no version; check the server in {}", self.origin()),
            // That is how a Go server answers plain HTTP on a TLS port.
            (StatusCode::BAD_REQUEST, _) if self.server().starts_with("http://") => {
                format!("at {} answered {code}; if it serves TLS, write https:// in {}", self.server(), self.origin())
            }
            (code, _) => format!("answered {code} for /version"),
        };
        Err(Reason::new(Code::DESTINATION, format!("the Kubernetes API {fault}")))
    }

    /// A small JSON call of the controller's own: a GET, or a POST of `body`.
    pub(super) async fn ask(
        &self,
        path: &str,
        body: Option<&Value>,
        user: Option<&Impersonation>,
    ) -> Result<(StatusCode, Value), Reason> {
        let session = self.session().await?;
        let failed = |fault: String| Reason::new(Code::DESTINATION, format!("{} {fault}", session.what));
        let request = if body.is_some() { Request::post(path) } else { Request::get(path) };
        let body = body.map_or_else(Bytes::new, |body| body.to_string().into());
        let request = request.header("content-type", "application/json").body(body);
        let request = request.map_err(|error| failed(format!("cannot be asked: {error}")))?;
        let call = async {
            let response = self.call(request, user).await?;
            let code = response.status();
            Ok((code, read_json(response).await.map_err(|error| failed(format!("broke off its answer: {error}")))?))
        };
        let late = |_| Err(failed(format!("gave no answer in {} s", OWN_CALL_TIMEOUT.as_secs())));
        tokio::time::timeout(OWN_CALL_TIMEOUT, call).await.unwrap_or_else(late)
    }

    /// As [`Kube::send`], for a call of the controller's own, which obeys `Retry-After`.
    pub async fn call(
        &self,
        request: Request<Bytes>,
        user: Option<&Impersonation>,
    ) -> Result<Response<Incoming>, Reason> {
        // The API server throttles each user apart, so a user's 429 must not hold up the site.
        let of_user = user.map(|_| Throttle::default());
        let send = |request: Request<Bytes>| async move {
            self.send(request.map(client::whole), user).await.map_err(|no_answer| no_answer.reason)
        };
        of_user.as_ref().unwrap_or(&self.0.throttle).send(request, send).await
    }

    /// Sends a request whose URI is a path, as `user` or else as the site itself.
    pub(super) async fn send(
        &self,
        request: Request<Body>,
        user: Option<&Impersonation>,
    ) -> Result<Response<Incoming>, NoAnswer> {
        let session = self.session().await.map_err(NoAnswer::not_run)?;
        Box::pin(session.send(request, user)).await
    }

    async fn session(&self) -> Result<Arc<Session>, Reason> {
        let mut state = self.0.state.clone().lock_owned().await;
        let source = &self.0.source;
        if !self.is_imported() && state.looked.is_none_or(|looked| looked.elapsed() >= REREAD_AFTER) {
            // In a task of its own, or callers with short deadlines would kill a slow plugin again and again.
            let source = source.clone();
            let looked = tokio::spawn(async move {
                state.look(source).await;
                state
            });
            state = looked.await.map_err(|_| Reason::new(Code::SHUTDOWN, "the controller is stopping"))?;
        }
        let fault = || source.error(state.fault.clone().unwrap_or_default()).to_string();
        state.session.clone().ok_or_else(|| Reason::new(Code::DESTINATION, fault()))
    }
}

impl State {
    async fn look(&mut self, source: Source) {
        self.session.take_if(|session| session.is_spent());
        let fault = self.renew(source.clone()).await.err();
        if let Some(fault) = fault.as_ref().filter(|_| self.session.is_some() && self.fault != fault) {
            let error = source.error(fault.clone());
            tracing::warn!(%error, "keeping the last good Kubernetes credentials");
        }
        self.fault = fault;
        self.looked = Some(Instant::now());
    }

    async fn renew(&mut self, source: Source) -> Result<(), String> {
        let profile: Profile = blocking(move || source.read()).await?;
        if self.session.as_ref().is_some_and(|session| session.is_from(&profile)) {
            return Ok(());
        }
        let credential = match profile.plugin() {
            Some(exec) => Some(plugin::run(exec).await?),
            None => None,
        };
        let session = blocking(move || Session::new(profile, credential)).await?;
        if self.session.replace(Arc::new(session)).is_some() {
            tracing::info!("read new Kubernetes credentials");
        }
        Ok(())
    }
}

/// The body of a small answer, or null if it is not JSON.
pub async fn read_json(response: Response<Incoming>) -> Result<Value, BoxError> {
    let body = Limited::new(response.into_body(), MAX_OWN_ANSWER_BYTES).collect().await?;
    Ok(serde_json::from_slice(&body.to_bytes()).unwrap_or_default())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}
