//! Every decision of `cluster`: events go in through `handle_*`, and actions come out of `poll_*`. It has no socket, task
//! or clock, so the tokio driver and the simulator both run it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use tokio::sync::{Semaphore, oneshot};

use super::{
    broadcaster::{Broadcaster, Recipient},
    path_debounce::PathDebounce,
    router::{Action, Router},
};
use crate::{
    channel::{ClusterMessage, Down, LinkId, Up},
    identity::{Keyring, TrustSnapshot},
    message::{ClusterName, Code, Credential, KeyId, Kind, Reason, Route, RouteVerifier, payload::NoAnswer},
    pipe::{Hold, Pipe},
    rate_limit::RateLimiter,
    tunnel::{Budgets, Event},
};

/// How many route updates may be queued for the parent. Further changes are merged until one has been written.
const MAX_QUEUED_ROUTE_UPDATES: usize = 4;

/// A child that has passed its handshake.
pub struct NewChild {
    pub name: ClusterName,
    pub credential: Credential,
    /// The serial of the trust bundle that it says it has.
    pub serial: u64,
    /// Its address, for the log.
    pub from: std::net::SocketAddr,
}

/// A question for the root from a peer that has no link yet, such as a site that enrols. It goes up as a report, and the
/// root replies with a notice that has the same id.
pub struct Query {
    pub kind: Kind,
    pub payload: Bytes,
    pub hold: Hold,
    pub reply: oneshot::Sender<Result<ClusterMessage, Reason>>,
}

pub struct ClusterCore<K: Keyring> {
    name: ClusterName,
    keyring: K,
    budgets: Budgets,
    router: Router<K::Verifier>,
    children: BTreeMap<LinkId, (ClusterName, Recipient)>,
    broadcaster: Broadcaster,
    path_debounce: PathDebounce,
    route_update_slots: Arc<Semaphore>,
    queries: BTreeMap<u64, oneshot::Sender<Result<ClusterMessage, Reason>>>,
    /// These go out before the router's actions.
    actions: VecDeque<Action>,
    /// The streams on which children ask for content, each with the child whose link it came over.
    content_streams: VecDeque<(ClusterName, Pipe)>,
    /// Bounds the log after a restart, when all the children connect at once.
    link_log: RateLimiter<600>,
}

impl<K: Keyring> ClusterCore<K> {
    /// On the root, `epochs` holds the last stored epoch of each name.
    pub fn new(name: ClusterName, keyring: K, epochs: Vec<(ClusterName, KeyId, u64)>, budgets: Budgets) -> Self {
        Self {
            router: Router::new(name.clone(), keyring.verifier().clone(), epochs),
            broadcaster: Broadcaster::new(&keyring.snapshot()),
            name,
            keyring,
            budgets,
            children: BTreeMap::new(),
            path_debounce: PathDebounce::default(),
            route_update_slots: Arc::new(Semaphore::new(MAX_QUEUED_ROUTE_UPDATES)),
            queries: BTreeMap::new(),
            actions: VecDeque::new(),
            content_streams: VecDeque::new(),
            link_log: RateLimiter::default(),
        }
    }

    pub fn router(&self) -> &Router<K::Verifier> {
        &self.router
    }

    pub fn handle_connected(&mut self, link: LinkId, child: NewChild, now: Instant) {
        let NewChild { name, credential, serial, from } = child;
        if self.may_log_link(now) {
            tracing::info!(child = %name, %from, "a child connected");
        }
        self.children.insert(link, (name.clone(), Recipient::new(serial)));
        self.send_trust(link, &self.keyring.snapshot());
        self.router.handle_link_up(link, name, credential, now);
    }

    pub fn handle_event(&mut self, link: LinkId, event: Event, now: Instant) {
        match event {
            Event::Message(ClusterMessage { head, .. })
                if head.kind == Kind::ASK_TRUST_BUNDLE && head.route == Route::Hop =>
            {
                if self.children.get_mut(&link).is_some_and(|(_, recipient)| recipient.handle_delta_rejected()) {
                    self.send_trust(link, &self.keyring.snapshot());
                }
            }
            Event::Message(ClusterMessage { head, stream, .. }) if head.kind == Kind::CONTENT => {
                self.content_streams.extend(self.children.get(&link).map(|(name, _)| name.clone()).zip(stream));
            }
            Event::Message(message) => self.router.handle_child(link, message, now),
            Event::Closed(reason, unsent) => {
                self.router.handle_link_down(link, &reason, &unsent, now);
                let Some((name, _)) = self.children.remove(&link) else { return };
                let code = reason.code.label();
                if !self.may_log_link(now) {
                    tracing::debug!(child = %name, code, %reason, "a link down ended");
                } else if matches!(reason.code, Code::SHUTDOWN | Code::MOVED) {
                    tracing::info!(child = %name, code, %reason, "a child left");
                } else {
                    tracing::warn!(child = %name, code, %reason, "lost a child");
                }
            }
        }
    }

    /// The link refused to queue the request `id`.
    pub fn handle_unsent(&mut self, link: LinkId, id: u64, reason: &Reason) {
        self.router.handle_unsent(link, id, reason);
    }

    /// A report of this cluster's own, for the root.
    pub fn handle_report(&mut self, report: ClusterMessage) {
        self.router.report(report);
    }

    pub fn handle_query(&mut self, Query { kind, payload, hold, reply }: Query) {
        if !self.router.reaches_root() {
            let text = format!("{} has no path to the root yet, and only the root can admit a cluster", self.name);
            return drop(reply.send(Err(Reason::new(Code::NO_PATH, text))));
        }
        let id = self.keyring.verifier().nonce();
        self.queries.retain(|_, reply| !reply.is_closed());
        self.queries.insert(id, reply);
        let report = ClusterMessage::raw(kind, id, Route::Report(self.name.clone()), payload);
        self.router.report(ClusterMessage { hold: Some(hold), ..report });
    }

    /// The process has a new trust bundle or time.
    pub fn handle_trust_changed(&mut self, now: Instant) {
        self.broadcaster.handle_change(&self.keyring.snapshot(), now);
        self.handle_deadline(now);
    }

    /// Takes an item from `edge_to_cluster`.
    pub fn handle_down(&mut self, down: Down, now: Instant) {
        match down {
            Down::Attached(uplink) => self.router.handle_attached(uplink),
            Down::Detached(uplink) => self.router.handle_detached(uplink),
            Down::Path(path) => {
                if let Some(path) = self.path_debounce.handle_path(path, self.router.path(), self.children.len(), now) {
                    self.router.handle_path(path);
                }
            }
            Down::NewHeartbeat => {
                let notice = || ClusterMessage::raw(Kind::NEW_HEARTBEAT, 0, Route::Hop, Bytes::new());
                self.actions.extend(self.children.keys().map(|link| Action::Send(*link, notice())));
            }
            Down::Message(uplink, message) => self.handle_parent(uplink, message),
        }
        if !self.queries.is_empty() && !self.router.reaches_root() {
            self.queries.clear();
        }
    }

    fn handle_parent(&mut self, uplink: LinkId, mut message: ClusterMessage) {
        let id = message.head.id;
        match &message.head.route {
            Route::Notice(name) if *name == self.name && message.head.kind.is_control() => {
                if let Some(reply) = self.queries.remove(&id) {
                    let _ = reply.send(Ok(message));
                }
                return;
            }
            Route::Request(names) => match self.budgets.reserve(&message) {
                // Replacing the hold returns the parent's credit, so a slow child does not block requests for others.
                Ok(permit) => message.hold = Some(Box::new(permit)),
                Err(reason) => {
                    let why = NoAnswer::not_run(reason);
                    return self.router.fail_request(uplink, id, names.iter().cloned(), &why);
                }
            },
            _ => {}
        }
        self.router.handle_parent(uplink, message);
    }

    pub fn handle_deadline(&mut self, now: Instant) {
        if self.broadcaster.poll_deadline().is_some_and(|due| due <= now) {
            let trust = self.keyring.snapshot();
            self.broadcaster.start_broadcast(&trust, self.router.routes().routed(), self.children.len(), now);
            // A child that was removed is sent the trust bundle too, so that its own children learn of it and leave.
            Vec::from_iter(self.children.keys().copied()).into_iter().for_each(|link| self.send_trust(link, &trust));
            self.router.handle_trust(now);
        }
        if let Some(path) = self.path_debounce.handle_deadline(now) {
            self.router.handle_path(path);
        }
        self.router.handle_deadline(now);
    }

    pub fn poll_deadline(&self) -> Option<Instant> {
        let deadlines =
            [self.router.poll_deadline(), self.broadcaster.poll_deadline(), self.path_debounce.poll_deadline()];
        deadlines.into_iter().flatten().min()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        if let Some(action) = self.actions.pop_front() {
            return Some(action);
        }
        let action = self.router.poll_action()?;
        match &action {
            // The child verifies these against the newest trust bundle, so they must not overtake a delayed broadcast.
            Action::Send(link, message) if matches!(message.head.kind, Kind::TIME | Kind::CERTIFICATE_RESPONSE) => {
                let trust = self.keyring.snapshot();
                if self.children.get(link).is_some_and(|(_, recipient)| recipient.is_behind(&trust)) {
                    self.send_trust(*link, &trust);
                    self.actions.push_back(action);
                    return self.actions.pop_front();
                }
            }
            Action::Send(..) => {}
            Action::Close(link, reason) => {
                if let Some((name, _)) = self.children.remove(link) {
                    tracing::warn!(child = %name, code = reason.code.label(), %reason, "dropped a child");
                }
            }
        }
        Some(action)
    }

    /// A stream for this process's content to serve.
    pub fn poll_content_stream(&mut self) -> Option<(ClusterName, Pipe)> {
        self.content_streams.pop_front()
    }

    /// Whether [`ClusterCore::poll_up`] has anything.
    pub fn has_up(&self) -> bool {
        self.router.has_up() || (self.router.has_deltas() && self.route_update_slots.available_permits() > 0)
    }

    /// The next item for `cluster_to_edge`.
    pub fn poll_up(&mut self) -> Option<Up> {
        if self.router.has_deltas()
            && let Ok(slot) = self.route_update_slots.clone().try_acquire_owned()
        {
            let Up(uplink, update) = self.router.poll_deltas()?;
            return Some(Up(uplink, ClusterMessage { hold: Some(Box::new(slot)), ..update }));
        }
        self.router.poll_up()
    }

    /// If a route update waits for an earlier one to be written, the semaphore that gets a permit when that happens.
    pub fn blocked_on(&self) -> Option<Arc<Semaphore>> {
        let slots = &self.route_update_slots;
        (self.router.has_deltas() && slots.available_permits() == 0).then(|| slots.clone())
    }

    fn send_trust(&mut self, link: LinkId, trust: &TrustSnapshot) {
        if let Some((_, recipient)) = self.children.get_mut(&link) {
            self.actions.extend(self.broadcaster.updates(trust, recipient).map(|update| Action::Send(link, update)));
        }
    }

    fn may_log_link(&mut self, now: Instant) -> bool {
        self.link_log.take("children that connect or leave", now)
    }
}
