//! Every decision of `edge`: events go in through `handle_*`, and actions come out of `poll_*`. It has no socket, task or
//! clock, so the tokio driver and the simulator both run it.

mod inbound;
mod sealing;

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use super::{
    assignment::ParentOutcome,
    candidates::Target,
    failover::{self, Failover},
    renewal::{RenewalTimers, RetryTimer},
    saved::SavedState,
    status::Status,
};
use crate::{
    channel::{ClusterMessage, Down, LinkId},
    identity::Keyring,
    message::{Claim, ClusterName, Credential, Kind, Reason, Route, payload::Delta},
    net::Address,
    seal::{Rejections, Responder, SiteSeal},
    services::settings::ParentOrder,
    tunnel::{Budgets, Event},
};

/// Epochs are stored this far ahead, so that the disk is written once for each start and not for each attachment.
const EPOCH_STEP: u64 = 1 << 20;
/// After a move, the old parent may still send requests for this long, while the routes above it catch up.
const MOVE_GRACE: Duration = Duration::from_secs(10);
/// The old link is closed after this even if it is busy, as a watch or a shell may never finish by itself.
const MAX_DRAIN: Duration = Duration::from_secs(10 * 60);
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Action {
    /// Report the outcome to [`EdgeCore::handle_dialled`]. The id also names the link that results.
    Dial(LinkId, Target),
    AbortDial(LinkId),
    /// If the link cannot take the message it closes, and the parent fails the requests that it had sent over it.
    Send(LinkId, ClusterMessage),
    Close(LinkId, Reason),
    /// Run this request here, seal its answer with the responder, and give that to [`EdgeCore::handle_up`].
    Serve(LinkId, ClusterMessage, Responder),
    /// Stop the request with this id, if it runs here.
    Cancel(LinkId, u64),
    /// Hand this notice to the site's services.
    Notify(ClusterMessage),
    /// The names from the top of the tree down to this cluster have changed.
    SetPath(Vec<ClusterName>),
}

pub enum DialOutcome {
    /// `own_address` is where this cluster takes children, as seen from the new link.
    Linked {
        parent: ClusterName,
        credential: Credential,
        own_address: Option<Address>,
    },
    Redirected(Address),
    Failed(Reason),
}

struct Parent {
    target: Target,
    name: ClusterName,
    credential: Credential,
    /// When the cluster moved away from this parent. The link stays open until its requests have finished.
    draining_since: Option<Instant>,
}

pub struct EdgeCore<K> {
    /// What its route advertisements say that it runs.
    pub program: Option<std::sync::Arc<crate::message::release::Program>>,
    keyring: K,
    budgets: Budgets,
    failover: Failover,
    status: Status,
    parents: BTreeMap<LinkId, Parent>,
    /// How many answers this cluster and those below it still owe, by the link and id of the request.
    owed: BTreeMap<(LinkId, u64), usize>,
    timers: RenewalTimers,
    seal: SiteSeal,
    /// Messages for this cluster that wait for word from the root, and until when. Each holds its link's credit.
    held: VecDeque<(LinkId, ClusterMessage, Instant)>,
    /// An ancestor has found another process with this cluster's identity.
    is_duplicate: bool,
    /// `None` takes the parent's.
    heartbeat: Option<Duration>,
    drain_check: Option<Instant>,
    deadline: Option<Instant>,
    is_changed: bool,
    actions: VecDeque<Action>,
    /// Each message here holds the credit of the link that brought it, which bounds the queue.
    downs: VecDeque<Down>,
}

impl<K: Keyring> EdgeCore<K> {
    /// Call [`EdgeCore::handle_deadline`] to start it.
    pub fn new(keyring: K, failover: Failover, status: Status, budgets: Budgets, rejections: Rejections) -> Self {
        Self {
            seal: SiteSeal::new(failover.name().clone(), rejections),
            program: None,
            held: VecDeque::new(),
            keyring,
            budgets,
            failover,
            status,
            parents: BTreeMap::new(),
            owed: BTreeMap::new(),
            timers: RenewalTimers::default(),
            is_duplicate: false,
            heartbeat: None,
            drain_check: None,
            deadline: None,
            is_changed: false,
            actions: VecDeque::new(),
            downs: VecDeque::new(),
        }
    }

    /// The link to the parent that the cluster is attached to, while that leads to the root.
    pub fn link_to_root(&self) -> Option<LinkId> {
        self.failover.primary().filter(|_| self.failover.path().reaches_root())
    }

    /// Whether the root is of an older release, so that the site takes unsealed messages from relays.
    pub fn is_unsealed(&self) -> bool {
        self.seal.is_unsealed()
    }

    #[cfg(test)]
    pub fn seal(&self) -> &SiteSeal {
        &self.seal
    }

    /// The link to the parent that the cluster is attached to, and how many requests are still open on any link.
    #[cfg(test)]
    pub fn inspect(&self) -> (Option<LinkId>, usize) {
        (self.failover.primary(), self.owed.len() + self.held.len())
    }

    /// A heartbeat is agreed in the handshake, so the link up is replaced, and the children are told to do the same.
    pub fn set_heartbeat(&mut self, heartbeat: Option<Duration>, now: Instant) {
        if std::mem::replace(&mut self.heartbeat, heartbeat) != heartbeat {
            self.failover.redial(now);
            self.downs.push_back(Down::NewHeartbeat);
            self.reconcile(now);
        }
    }

    pub fn assign_parent(&mut self, order: Option<ParentOrder>, now: Instant) {
        self.failover.assign_parent(order, now);
        self.reconcile(now);
    }

    pub fn parent_outcome(&self) -> Option<ParentOutcome> {
        self.failover.parent_outcome()
    }

    pub fn handle_dialled(&mut self, link: LinkId, target: Target, outcome: DialOutcome, now: Instant) {
        match outcome {
            DialOutcome::Linked { parent: name, credential, own_address } => {
                self.failover.handle_connected(link, name.clone(), own_address, now);
                self.parents.insert(link, Parent { target, name, credential, draining_since: None });
            }
            DialOutcome::Redirected(leader) => {
                self.status.redirected(&target.address, &leader);
                self.failover.handle_redirect(link, leader, now);
            }
            DialOutcome::Failed(reason) => {
                self.status.dial_failed(&target.address, &reason);
                self.failover.handle_dial_failed(link, &reason, now);
            }
        }
        self.reconcile(now);
    }

    pub fn handle_event(&mut self, link: LinkId, event: Event, now: Instant) {
        match event {
            _ if !self.parents.contains_key(&link) => return,
            Event::Message(message) => match self.handle_message(link, message, now) {
                Ok(()) => return,
                Err(reason) => self.failover.close(link, reason, now),
            },
            Event::Closed(reason, _) => {
                self.failover.handle_closed(link, &reason, now);
                self.remove_parent(link, reason);
            }
        }
        self.reconcile(now);
    }

    /// Takes a message for the parent on `link`, from `cluster_to_edge` or from this site's services.
    pub fn handle_up(&mut self, link: LinkId, mut message: ClusterMessage, now: Instant) {
        if let Err(reason) = self.seal_own_report(link, &mut message, now) {
            return message.refuse(reason);
        }
        // `cluster` sends routes only for clusters below, so this is how `edge` learns that there are any.
        self.failover.candidates.has_children |= message.head.kind == Kind::ROUTES;
        let request = (link, message.head.id);
        if let (Route::Answer(names), Some(owed)) = (&message.head.route, self.owed.get_mut(&request)) {
            *owed = owed.saturating_sub(names.len());
            if *owed == 0 {
                self.owed.remove(&request);
            }
        }
        self.send(link, message);
    }

    /// `is_busy` says whether a link has an open stream or a queued message.
    pub fn handle_deadline(&mut self, now: Instant, is_busy: impl Fn(LinkId) -> bool) {
        self.failover.handle_deadline(now);
        let draining = self.parents.iter().filter_map(|(link, parent)| Some((*link, parent.draining_since?)));
        self.drain_check = None;
        for (link, since) in Vec::from_iter(draining) {
            let is_in_use = is_busy(link) || self.owed.keys().any(|(from, _)| *from == link);
            if now >= since + if is_in_use { MAX_DRAIN } else { MOVE_GRACE } {
                self.remove_parent(link, self.failover.moved_away());
            } else {
                self.drain_check = Some(now + DRAIN_CHECK_INTERVAL);
            }
        }
        self.reconcile(now);
    }

    pub fn poll_deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The next item for `edge_to_cluster`.
    pub fn poll_down(&mut self) -> Option<Down> {
        self.downs.pop_front()
    }

    /// Whether the deadline, the readiness or the state to save may have changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.is_changed)
    }

    pub fn update_saved(&self, saved: &mut SavedState) {
        saved.parents.clone_from(self.failover.candidates.known());
        if self.failover.epoch() >= saved.epoch {
            saved.epoch = self.failover.epoch().saturating_add(EPOCH_STEP);
        }
    }

    pub fn publish_readiness(&self, now: Instant) {
        let Some(parent) = self.failover.primary().and_then(|link| self.parents.get(&link)) else {
            return self.status.set_detached();
        };
        let waits_for = if self.is_duplicate {
            "another process with this cluster's identity to stop".to_owned()
        } else if !self.failover.path().reaches_root() {
            format!("its parent {} to reach the root", parent.name)
        } else if self.is_stale(now) {
            "word from the root, which has been silent for 30 minutes".to_owned()
        } else {
            return self.status.set(Ok(()));
        };
        self.status.set(Err(format!("waiting for {waits_for}")));
    }

    fn is_stale(&self, now: Instant) -> bool {
        self.keyring.freshness().until <= now
    }

    /// Does whatever a change of links, trust or time has made due. Requests and answers do not pay for this.
    fn reconcile(&mut self, now: Instant) {
        for (link, Parent { target, name, credential, .. }) in &self.parents {
            // A parent renews its certificate without a new handshake, so its expiry and CA may be out of date here.
            // Only its removal and its role are checked again.
            let issuer = self.keyring.snapshot().authority.unwrap_or(credential.issuer);
            let renewed = Credential { expires: u64::MAX, issuer, ..*credential };
            if let Err(reason) = target.expect.verify(self.keyring.verifier(), name, &renewed) {
                self.failover.close(*link, reason, now);
            }
        }
        self.failover.set_stale(self.is_stale(now), now);
        while let Some(action) = self.failover.poll_action() {
            self.apply(action, now);
        }
        self.release_held(false, now);
        let renewal = self.link_to_root().map(|link| {
            let needs_time = self.seal.is_in_doubt() || !self.held.is_empty() || self.failover.awaits_root();
            let (reports, next) = self.timers.poll(self.failover.name(), &self.keyring, needs_time, now);
            reports.into_iter().for_each(|report| self.send(link, report));
            next
        });
        let goes_stale = Some(self.keyring.freshness().until).filter(|until| *until > now);
        let held = self.held.front().map(|(_, _, until)| *until);
        self.deadline =
            [self.failover.poll_deadline(), self.drain_check, renewal, goes_stale, held].into_iter().flatten().min();
        self.is_changed = true;
    }

    fn apply(&mut self, action: failover::Action, now: Instant) {
        match action {
            failover::Action::Dial(link, target) => self.actions.push_back(Action::Dial(link, target)),
            failover::Action::AbortDial(link) => self.actions.push_back(Action::AbortDial(link)),
            failover::Action::Announce(link, claim) => {
                let claim = Claim { seal_key: Some(self.seal.public_key()), program: self.program.clone(), ..claim };
                let advertisement = [Delta::Attached(self.keyring.sign_claim(&claim))];
                self.send(link, ClusterMessage::new(Kind::ROUTES, 0, Route::Hop, &advertisement.as_slice()));
            }
            failover::Action::Attach(link) => {
                if let Some(Parent { name, target, .. }) = self.parents.get(&link) {
                    tracing::info!(parent = %name, address = %target.address, "attached");
                    self.status.succeeded(&target.address);
                }
                if self.failover.awaits_root() {
                    // The reply to an earlier nonce may have come by the old parent, and would prove nothing.
                    self.timers.time = RetryTimer::default();
                }
                self.is_duplicate = false;
                self.downs.push_back(Down::Attached(link));
            }
            failover::Action::Drain(link) => {
                self.parents.entry(link).and_modify(|parent| parent.draining_since = Some(now));
                self.drain_check = Some(now + DRAIN_CHECK_INTERVAL);
            }
            failover::Action::Close(link, reason) => self.remove_parent(link, reason),
            failover::Action::Path(path) => {
                if path.names.len() > 1 {
                    let names = || Vec::from_iter(path.names.iter().map(ClusterName::as_str)).join("/");
                    tracing::debug!(path = names(), "the path changed");
                }
                if !path.reaches_root() {
                    self.timers = RenewalTimers::default();
                }
                self.actions.push_back(Action::SetPath(path.names.clone()));
                self.downs.push_back(Down::Path(path));
            }
        }
    }

    fn remove_parent(&mut self, link: LinkId, reason: Reason) {
        let Some(Parent { name, target, .. }) = self.parents.remove(&link) else { return };
        self.status.link_ended(&name, &target.address, &reason);
        self.actions.push_back(Action::Close(link, reason));
        self.held.retain(|(from, ..)| *from != link);
        let open = self.owed.extract_if((link, 0)..=(link, u64::MAX), |_, _| true);
        self.actions.extend(open.map(|((_, id), _)| Action::Cancel(link, id)));
        self.downs.push_back(Down::Detached(link));
    }

    fn send(&mut self, link: LinkId, message: ClusterMessage) {
        if self.parents.contains_key(&link) {
            self.actions.push_back(Action::Send(link, message));
        }
    }
}
