//! Runs the failover core over real dials and links.

use std::{
    collections::{HashMap, VecDeque},
    net::SocketAddr,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;

use super::{
    Edge,
    candidates::Target,
    dial::{self, Call, Connector},
    errands::Errands,
    failover::{Action, Failover},
    saved::{Identity, Memory, keep_saved},
    status::Status,
    work::{Work, next_finished},
};
use crate::{
    channel::{ClusterMessage, Down, LinkId, Up, UpperHalf},
    identity::{Member, now},
    message::{ClusterName, Code, Credential, Kind, Reason, Route, payload::Delta},
    net::Address,
    services::Services,
    tunnel::{self, Event, Events, Greeted, Link},
};

mod inbound;

/// Epochs are stored this far ahead, so that the disk is written once a start and not once an attachment.
const EPOCH_STEP: u64 = 1 << 20;
/// After a move, requests may still come the old way for this long, while the routes follow.
const LINGER: Duration = Duration::from_secs(10);
/// A watch or a shell may never finish by itself.
const MAX_DRAIN: Duration = Duration::from_secs(10 * 60);
const STOP_DEADLINE: Duration = Duration::from_secs(2);

struct Parent {
    link: Link,
    target: Target,
    name: ClusterName,
    credential: Credential,
    retired: Option<Instant>,
}

struct Driver {
    member: Member,
    connector: Connector,
    failover: Failover,
    status: Status,
    listen: Option<SocketAddr>,
    advertise: Option<Address>,
    dials: JoinSet<(LinkId, Target, Result<Call, Reason>)>,
    dial_handles: HashMap<LinkId, AbortHandle>,
    parents: HashMap<LinkId, Parent>,
    events: Events,
    /// Each message here holds the credit of the link that brought it.
    downs: VecDeque<Down>,
    work: Work,
    errands: Errands,
    identity: watch::Sender<Identity>,
    memory: watch::Sender<Memory>,
    needs_review: bool,
    is_refused: bool,
}

impl Edge {
    /// Keeps the cluster attached until `stop`, and then tells its parent.
    pub async fn run(self, member: Member, local: Services, half: UpperHalf, stop: CancellationToken) {
        let UpperHalf { edge_to_cluster, mut cluster_to_edge } = half;
        let failover = Failover::new(member.name().clone(), member.process(), self.memory.epoch, self.candidates);
        let (identity, memory) = (watch::Sender::new(self.identity), watch::Sender::new(self.memory));
        let mut savers = JoinSet::new();
        savers.spawn(keep_saved(self.store.clone(), identity.subscribe()));
        savers.spawn(keep_saved(self.store, memory.subscribe()));
        let (events, mut link_events) = mpsc::unbounded_channel();
        let mut trust_changes = member.trust().changes();
        let mut driver = Driver {
            member,
            connector: self.connector,
            failover,
            status: self.status,
            listen: self.listen,
            advertise: self.advertise,
            dials: JoinSet::new(),
            dial_handles: HashMap::new(),
            parents: HashMap::new(),
            events,
            downs: VecDeque::new(),
            work: Work::new(local.clone()),
            errands: Errands::default(),
            identity,
            memory,
            needs_review: true,
            is_refused: false,
        };
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            if std::mem::take(&mut driver.needs_review) {
                timer.as_mut().reset(driver.review(now()).into());
            }
            let to_root = driver.failover.primary().filter(|_| driver.failover.path().reaches_root());
            tokio::select! {
                () = stop.cancelled() => break,
                () = &mut timer => driver.needs_review = true,
                Ok(()) = trust_changes.changed() => driver.needs_review = true,
                (id, target, call) = next_finished(&mut driver.dials) => driver.handle_dialled(id, target, call),
                Some((id, event)) = link_events.recv() => driver.handle_event(id, event),
                Some(Up(id, message)) = cluster_to_edge.recv() => driver.handle_up(id, message),
                (id, answer) = driver.work.next() => driver.handle_up(id, answer),
                (Some(id), news) = async { (to_root, local.next_report().await) }, if to_root.is_some() => driver.send(id, news),
                Ok(slot) = edge_to_cluster.reserve(), if !driver.downs.is_empty() => {
                    if let Some(down) = driver.downs.pop_front() {
                        slot.send(down);
                    }
                }
            }
        }
        let goodbye = Reason::new(Code::SHUTDOWN, format!("{} was stopped", driver.member.name()));
        driver.parents.values().for_each(|parent| parent.link.close(goodbye.clone()));
        drop(driver);
        let _ = tokio::time::timeout(STOP_DEADLINE, async {
            while link_events.recv().await.is_some() {}
            while savers.join_next().await.is_some() {}
        })
        .await;
    }
}

impl Driver {
    fn is_stale(&self, now: Instant) -> bool {
        self.member.trust().freshness().until <= now
    }

    /// Does whatever is due after a change of links, trust or time, and says when to call again. Requests and answers
    /// do not come through here.
    fn review(&mut self, now: Instant) -> Instant {
        self.rejudge_parents(now);
        self.failover.set_stale(self.is_stale(now), now);
        self.failover.handle_deadline(now);
        while let Some(action) = self.failover.poll_action() {
            self.act(action, now);
        }
        let mut wake = vec![self.failover.poll_deadline(), self.close_retired(now)];
        if let Some(link) = self.failover.primary().filter(|_| self.failover.path().reaches_root()) {
            let (reports, next) = self.errands.poll(&self.member, now);
            reports.into_iter().for_each(|report| self.send(link, report));
            wake.push(Some(next));
        }
        wake.push(Some(self.member.trust().freshness().until).filter(|until| *until > now));
        self.report_status(now);
        self.save();
        wake.into_iter().flatten().fold(now + MAX_DRAIN, Instant::min)
    }

    /// A parent renews its certificate without a new handshake, so only removal and its role are looked at again.
    fn rejudge_parents(&mut self, now: Instant) {
        let trust = self.member.trust();
        for (id, Parent { target, name, credential, .. }) in &self.parents {
            let issuer = trust.current_authority().unwrap_or(credential.issuer);
            let renewed = Credential { expires: u64::MAX, issuer, ..*credential };
            if let Err(reason) = dial::judge(target, trust, name, &renewed) {
                self.failover.close(*id, reason, now);
            }
        }
    }

    fn act(&mut self, action: Action, now: Instant) {
        match action {
            Action::Dial(id, target) => {
                let (connector, member) = (self.connector.clone(), self.member.clone());
                let dial = async move {
                    let call = Box::pin(connector.link(&target, &member)).await;
                    (id, target, call)
                };
                self.dial_handles.insert(id, self.dials.spawn(dial));
            }
            Action::Abandon(id) => self.dial_handles.remove(&id).iter().for_each(AbortHandle::abort),
            Action::Announce(id, claim) => {
                let advertisement = [Delta::Attached(self.member.sign_claim(&claim))];
                self.send(id, ClusterMessage::new(Kind::ROUTES, 0, Route::Hop, &advertisement.as_slice()));
            }
            Action::Attach(id) => {
                if let Some(Parent { name, target, .. }) = self.parents.get(&id) {
                    tracing::info!(parent = %name, address = %target.address, "attached");
                    self.status.succeeded(&target.address);
                }
                self.is_refused = false;
                self.downs.push_back(Down::Attached(id));
            }
            Action::Retire(id) => self.parents.get_mut(&id).into_iter().for_each(|parent| parent.retired = Some(now)),
            Action::Close(id, reason) => self.drop_parent(id, reason),
            Action::Path(path) => {
                if path.names.len() > 1 {
                    let names: Vec<_> = path.names.iter().map(ClusterName::as_str).collect();
                    tracing::debug!(path = names.join("/"), "the path changed");
                }
                if !path.reaches_root() {
                    self.errands = Errands::default();
                }
                self.work.local().shim().set_path(path.names.clone());
                self.downs.push_back(Down::Path(path));
            }
        }
    }

    fn drop_parent(&mut self, id: LinkId, reason: Reason) {
        let Some(Parent { link, name, target, .. }) = self.parents.remove(&id) else { return };
        let code = reason.code.label();
        if reason.code == Code::MOVED {
            tracing::debug!(parent = %name, code, %reason, "a link up ended");
        } else if !self.status.note(&target.address, &reason) {
            tracing::debug!(parent = %name, code, %reason, "a link up ended again");
        } else if matches!(reason.code, Code::SHUTDOWN | Code::NOT_LEADER | Code::NO_PATH) {
            tracing::info!(parent = %name, code, %reason, "a link up ended");
        } else {
            tracing::warn!(parent = %name, code, %reason, "a link up ended");
        }
        link.close(reason);
        self.work.cancel_all(id);
        self.downs.push_back(Down::Detached(id));
    }

    /// Closes the links that were left for home once their work is done, and says when to look again.
    fn close_retired(&mut self, now: Instant) -> Option<Instant> {
        let retired: Vec<_> = self.parents.iter().filter_map(|(id, parent)| Some((*id, parent.retired?))).collect();
        for (id, since) in &retired {
            let is_busy = self.work.is_owed(*id) || self.parents[id].link.is_busy();
            if now >= *since + if is_busy { MAX_DRAIN } else { LINGER } {
                self.drop_parent(*id, self.failover.not_needed());
            }
        }
        (!retired.is_empty()).then(|| now + Duration::from_secs(1))
    }

    fn report_status(&self, now: Instant) {
        let Some(parent) = self.failover.primary().and_then(|id| self.parents.get(&id)) else {
            return self.status.set_detached();
        };
        let waits_for = if self.is_refused {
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

    fn save(&self) {
        self.identity.send_if_modified(|saved| {
            let token_id = saved.enrolled.as_ref().map(|enrolled| enrolled.token_id.clone()).unwrap_or_default();
            let current = Identity::of(&self.member, token_id);
            std::mem::replace(saved, current.clone()) != current
        });
        self.memory.send_if_modified(|saved| {
            let before = saved.clone();
            saved.parents.clone_from(self.failover.candidates.known());
            saved.set_bundle(self.member.trust());
            if self.failover.epoch() >= saved.epoch {
                saved.epoch = self.failover.epoch().saturating_add(EPOCH_STEP);
            }
            *saved != before
        });
    }

    fn handle_dialled(&mut self, id: LinkId, target: Target, call: Result<Call, Reason>) {
        self.dial_handles.remove(&id);
        self.needs_review = true;
        let reason = match call {
            Ok(Call { parent: name, credential, local_ip, reply: Ok(Greeted::Linked(connection)), .. }) => {
                // Of all interfaces, the one that reaches the parent is the likeliest to be reached by its other
                // children.
                let listen = |bound: SocketAddr| {
                    SocketAddr::new(if bound.ip().is_unspecified() { local_ip } else { bound.ip() }, bound.port())
                };
                let own_address =
                    self.listen.map(|bound| self.advertise.clone().unwrap_or_else(|| listen(bound).into()));
                self.failover.handle_connected(id, name.clone(), own_address, now());
                let link = Link::start(id, *connection, self.events.clone(), self.connector.metrics.clone());
                self.parents.insert(id, Parent { link, target, name, credential, retired: None });
                return;
            }
            Ok(Call { reply: Ok(Greeted::Redirect(leader)), .. }) => {
                self.status.redirected(&target.address, &leader);
                return self.failover.handle_redirect(id, leader, now());
            }
            Ok(Call { reply: Ok(Greeted::Issued(_)), .. }) => {
                Reason::new(Code::PROTOCOL, "an unasked certificate came")
            }
            Ok(Call { reply: Err(reason), .. }) | Err(reason) => reason,
        };
        self.status.dial_failed(&target.address, &reason);
        self.failover.handle_dial_failed(id, reason.code, now());
    }

    fn handle_event(&mut self, id: LinkId, event: tunnel::Event) {
        match event {
            Event::Message(message) if self.parents.contains_key(&id) => {
                if let Err(reason) = self.handle_message(id, message) {
                    self.failover.close(id, reason, now());
                    self.needs_review = true;
                }
            }
            Event::Message(_) => {}
            Event::Closed(reason, _) => {
                self.failover.handle_closed(id, reason.code, now());
                self.drop_parent(id, reason);
                self.needs_review = true;
            }
        }
    }

    fn handle_up(&mut self, id: LinkId, message: ClusterMessage) {
        // `cluster` sends routes only for clusters below, so this is how `edge` learns that it has any.
        self.failover.candidates.has_children |= message.head.kind == Kind::ROUTES;
        self.work.handle_sent(id, &message);
        self.send(id, message);
    }

    /// A link that cannot take the message closes, and its parent answers for whatever it was owed.
    fn send(&self, id: LinkId, message: ClusterMessage) {
        if let Some(parent) = self.parents.get(&id) {
            let _ = parent.link.send(message);
        }
    }
}
