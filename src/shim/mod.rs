//! The destinations of this cluster: `status`, `api`, `action`, and each exposed service.
//!
//! The site alone decides which destinations exist. A request is tried at most once, no redirect is followed, and
//! nothing here has a deadline but a connect: the origin cancels, by dropping the future or the pipe.

mod action;
mod answer;
mod client;
mod connector;
mod destination;
mod endpoints;
pub mod guard;
pub mod inventory;
mod kubernetes;
mod remote;
mod responder;
mod status;
mod streams;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::{SystemTime, UNIX_EPOCH},
};

use futures::future::BoxFuture;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

pub use self::{
    action::{Action, Actions, check_action_name},
    destination::check_exposed_name,
    kubernetes::{Kube, KubeError, inline_kubeconfig},
    remote::Remote,
    responder::Responder,
};
use self::{
    destination::{Destination, Destinations},
    status::{ApiCheck, Status},
};
use crate::{
    channel::ClusterMessage,
    limits::{KIB, MAX_REQUEST_BODY_BYTES, MIB},
    message::{
        ClusterName, Code, Kind, Reason, Route, VERSION, codec,
        payload::{Answer, Impersonation, NoAnswer, Request},
        stream::{Declined, Open},
    },
    net::Address,
    pipe::Pipe,
};

/// Requests at the API server and the exposed services together, until their answers have left.
const MAX_REQUESTS: usize = 256;
/// The bodies of those requests together.
const MAX_BODIES_BYTES: usize = 64 * MIB;
/// Gateway and forwarded streams. With the answers above, fewer than a link takes.
const MAX_STREAMS: usize = 1000;

pub struct Config {
    pub name: ClusterName,
    pub kube: Option<Kube>,
    pub exposed: BTreeMap<String, Address>,
    pub max_answer: u64,
}

#[derive(Clone)]
pub struct Shim(Arc<Inner>);

struct Inner {
    name: ClusterName,
    destinations: Destinations,
    remote: OnceLock<Remote>,
    status: Status,
    actions: Actions,
    max_answer: u64,
    requests: Arc<Semaphore>,
    body_kibs: Semaphore,
    streams: Arc<Semaphore>,
    closed: CancellationToken,
}

impl Shim {
    /// Needs a tokio runtime, on which it watches the API server for as long as a clone lives.
    pub fn new(config: Config) -> Self {
        Self::with_actions(config, Actions::default())
    }

    pub fn with_actions(Config { name, kube, exposed, max_answer }: Config, actions: Actions) -> Self {
        Self(Arc::new(Inner {
            actions,
            status: Status::new(name.clone(), kube.clone()),
            destinations: Destinations::new(name.clone(), kube, exposed),
            remote: OnceLock::new(),
            name,
            max_answer,
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            body_kibs: Semaphore::new(MAX_BODIES_BYTES / KIB),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
            closed: CancellationToken::new(),
        }))
    }

    /// With an address, `api` and every destination that is not here go to the shim that listens there.
    pub fn with_remote(self, address: Option<Address>) -> Self {
        if let Some(address) = address {
            self.0.remote.get_or_init(|| Remote::start(self.0.name.clone(), address));
        }
        self
    }

    pub fn remote(&self) -> Option<&Remote> {
        self.0.remote.get()
    }

    pub fn name(&self) -> &ClusterName {
        &self.0.name
    }

    /// The API server's version, or why it gave none. `None` before the first check, and without Kubernetes.
    pub fn api_state(&self) -> watch::Receiver<ApiCheck> {
        self.0.status.checks.clone()
    }

    /// Cuts every gateway and forwarded stream, as a lost link would.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    /// The names from the root down to this cluster, which `status` shows.
    pub fn set_path(&self, path: Vec<ClusterName>) {
        self.0.status.set_path(path);
    }

    /// Answers a request of any kind, with a payload that fits one upward message.
    pub async fn answer(&self, message: ClusterMessage) -> ClusterMessage {
        let ClusterMessage { head, payload, .. } = message;
        let name = &self.0.name;
        let outcome = match head.kind {
            Kind::REQUEST => match codec::decode(&payload) {
                Ok(request) => {
                    drop(payload);
                    self.call(request).await
                }
                Err(malformed) => Err(NoAnswer { may_have_run: false, reason: malformed.into() }),
            },
            Kind::PROBE => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                Ok((Answer { code: 200, headers: Vec::new(), body: now.as_millis().to_string().into() }, None))
            }
            Kind(kind) => {
                let text = format!("{name} runs release {VERSION}, which knows no request of kind {kind}; upgrade it");
                Ok((Answer::text(501, text), None))
            }
        };
        let route = Route::Answer(vec![name.clone()]);
        match outcome {
            Ok((answer, stream)) => {
                ClusterMessage { stream, ..ClusterMessage::new(Kind::ANSWER, head.id, route, &answer) }
            }
            Err(no_answer) => ClusterMessage::new(Kind::NO_ANSWER, head.id, route, &no_answer),
        }
    }

    /// A body too large for the answer follows in the pipe.
    pub async fn call(&self, mut request: Request) -> Result<(Answer, Option<Pipe>), NoAnswer> {
        let Inner { name, destinations, status, max_answer, requests, body_kibs, .. } = &*self.0;
        let said = |code, text: String| Ok((Answer::text(code, text), None));
        if request.destination == destination::STATUS {
            let mut names = destinations.names();
            names.extend((!self.0.actions.is_empty()).then_some(destination::ACTION));
            return Ok((status.answer(&request, names), None));
        }
        if request.destination == destination::ACTION {
            return answer::fitted(Box::pin(self.0.actions.run(name, request)).await?, *max_answer);
        }
        if let Some(remote) = self.remote().filter(|_| destinations.is_for_remote(&request.destination)) {
            return answer::fitted(Box::pin(remote.call(request)).await?, *max_answer);
        }
        let destination = match destinations.find(&request.destination) {
            Ok(destination) => destination,
            Err(text) => return said(404, text),
        };
        if request.body.len() > MAX_REQUEST_BODY_BYTES {
            let text = format!("a request body has at most {} MiB; send less", MAX_REQUEST_BODY_BYTES / MIB);
            return Err(NoAnswer::not_sent(Code::TOO_LARGE, text));
        }
        // A root of release 0.1.0 passes the headers on unread, also those of a task that a later root accepted.
        if request.user.is_none() && request.headers.iter().any(|(name, _)| Impersonation::is_header(name)) {
            let text = "the root that sent this cannot act as another user; upgrade every root";
            return Err(NoAnswer::not_sent(Code::FORBIDDEN, text));
        }
        let headers = request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let mut head = match guard::request(destination.audience(), &request.method, &request.uri, headers) {
            Ok(head) => head,
            Err(error) => return said(400, error.to_string()),
        };
        if let Destination::Api(_) = destination {
            destination::default_content_type(&mut head, &mut request.body);
        }

        let busy = |what: String| NoAnswer::not_sent(Code::OVERLOADED, format!("{name} has {what}; try again later"));
        let turn = requests.clone().try_acquire_owned();
        let turn = turn.map_err(|_| busy(format!("{MAX_REQUESTS} requests in progress, which is its limit")))?;
        let _room = body_kibs
            .try_acquire_many(request.body.len().div_ceil(KIB) as u32)
            .map_err(|_| busy(format!("reached its limit of {} MiB of request bodies", MAX_BODIES_BYTES / MIB)))?;

        let response = destination.send(head.map(|()| client::whole(request.body)), request.user.as_ref()).await?;
        answer::gather(response, *max_answer, turn).await
    }

    /// Starts to serve the stream that a notice carries, and returns at once.
    pub async fn notice(&self, message: ClusterMessage) {
        let Some(pipe) = message.stream else { return };
        let name = &self.0.name;
        let unknown = |what: &str, kind: u16| {
            format!("{name} runs release {VERSION}, which knows no {what} of kind {kind}; upgrade it")
        };
        if message.head.kind != Kind::STREAM {
            return pipe.reset(Reason::new(Code::VERSION, unknown("notice", message.head.kind.0)));
        }
        let Ok(turn) = self.0.streams.clone().try_acquire_owned() else {
            let text = format!("{name} has {MAX_STREAMS} streams open, which is its limit; close some, or try later");
            return streams::decline(&pipe, Declined::new(503, text));
        };
        pipe.keep(Box::new(turn));
        let inner = self.0.clone();
        let serve =
            |work: BoxFuture<'static, ()>| drop(tokio::spawn(self.0.closed.clone().run_until_cancelled_owned(work)));
        match Open::decode(&message.payload) {
            Ok(open @ Open::Http(_)) if let Some(remote) = self.remote().cloned() => {
                serve(Box::pin(
                    async move { crate::ote::gateway::serve(open, pipe, |request| remote.call(request)).await },
                ))
            }
            Ok(Open::Http(open)) => {
                serve(Box::pin(async move { streams::http(&inner.destinations, open, pipe).await }))
            }
            Ok(Open::Tcp(open)) => serve(Box::pin(async move { streams::tcp(&inner.destinations, open, pipe).await })),
            Ok(Open::Unknown(kind)) => streams::decline(&pipe, Declined::new(501, unknown("stream", kind))),
            Err(malformed) => streams::decline(&pipe, Reason::from(malformed).into()),
        }
    }
}
