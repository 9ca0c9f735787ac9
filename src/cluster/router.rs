//! Decides where each message goes between the links down and the link up. It has no socket, task or clock.
//!
//! Every name in a request gets exactly one result from here: its answer, or why there is none.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use super::{
    hash_ring::HashRing,
    pending::Pending,
    routes::{RouteEvent, Routes},
};
use crate::{
    channel::{ClusterMessage, LinkId, Up},
    limits::MAX_DEPTH,
    message::{
        ClusterName, Code, Credential, Head, KeyId, Kind, Reason, Route, RouteVerifier,
        payload::{Conflict, Delta, NoAnswer, Path},
    },
    pipe::Hold,
};

/// Twenty requests at once to each of 100,000 clusters.
pub const MAX_OWED_ANSWERS: usize = 2_000_000;
/// A child has two links while it moves, and may leave dead ones behind when it restarts.
const MAX_LINKS_PER_CHILD: usize = 4;

#[derive(Debug)]
pub enum Action {
    /// If the link refuses a request, report that with `handle_unsent`.
    Send(LinkId, ClusterMessage),
    /// The router has forgotten the link already.
    Close(LinkId, Reason),
}

struct Child {
    name: ClusterName,
    credential: Credential,
}

pub struct Router<N> {
    own_name: ClusterName,
    routes: Routes<N>,
    pending: Pending,
    children: BTreeMap<LinkId, Child>,
    links_by_name: BTreeSet<(ClusterName, LinkId)>,
    uplink: Option<LinkId>,
    /// Without its relays, which differ from child to child.
    path: Path,
    ring: HashRing,
    actions: VecDeque<Action>,
    /// Each message holds the credit of the link that brought it, which bounds this queue and `reports`.
    answers: VecDeque<Up>,
    reports: VecDeque<ClusterMessage>,
}

impl<N: RouteVerifier> Router<N> {
    /// `epochs` holds the last epoch of each name, where that is stored.
    pub fn new(own_name: ClusterName, verifier: N, epochs: Vec<(ClusterName, KeyId, u64)>) -> Self {
        Self {
            routes: Routes::new(own_name.clone(), verifier, epochs),
            path: Path { names: vec![own_name.clone()], ..Path::default() },
            own_name,
            pending: Pending::default(),
            children: BTreeMap::new(),
            links_by_name: BTreeSet::new(),
            uplink: None,
            ring: HashRing::default(),
            actions: VecDeque::new(),
            answers: VecDeque::new(),
            reports: VecDeque::new(),
        }
    }

    pub fn routes(&self) -> &Routes<N> {
        &self.routes
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn owed_answers(&self) -> usize {
        self.pending.names()
    }

    pub fn reaches_root(&self) -> bool {
        self.uplink.is_some() && self.path.reaches_root()
    }

    pub fn handle_link_up(&mut self, link: LinkId, name: ClusterName, credential: Credential, now: Instant) {
        // The trust bundle may have changed since the handshake.
        if let Err(reason) = self.routes.verifier().admit(&name, &credential) {
            return self.actions.push_back(Action::Close(link, reason));
        }
        let unused: Vec<_> = self.links_of(&name).filter(|link| Some(*link) != self.routes.link_to(&name)).collect();
        if unused.len() + 1 >= MAX_LINKS_PER_CHILD {
            self.close(unused[0], Reason::new(Code::MOVED, format!("{name} opened newer links")), now);
        }
        self.links_by_name.insert((name.clone(), link));
        self.ring.add_child(&name, link);
        self.children.insert(link, Child { name, credential });
        self.send_path([link]);
    }

    /// `unsent` are the ids of the requests that were still queued, and so cannot have run.
    pub fn handle_link_down(&mut self, link: LinkId, reason: &Reason, unsent: &[u64], now: Instant) {
        unsent.iter().for_each(|id| self.handle_unsent(link, *id, reason));
        let Some(Child { name, .. }) = self.children.remove(&link) else { return };
        let text = format!("the link from {} to {name} ended before the answer came: {reason}", self.own_name);
        let lost = NoAnswer::unknown(Code::CONNECTION_LOST, text);
        self.pending.sent_over(link).into_iter().for_each(|id| self.fail_pending(id, link, &lost));
        self.routes.handle_link_down(link, &name, reason, now);
        self.ring.remove_child(&name, link);
        self.links_by_name.remove(&(name, link));
    }

    pub fn handle_unsent(&mut self, link: LinkId, id: u64, reason: &Reason) {
        let Some(child) = self.children.get(&link) else { return };
        let text = format!("{} could not pass the request to {}: {reason}", self.own_name, child.name);
        self.fail_pending(id, link, &NoAnswer::not_sent(reason.code, text));
    }

    fn fail_pending(&mut self, id: u64, link: LinkId, why: &NoAnswer) {
        if let Some((uplink, names)) = self.pending.take(id, link) {
            self.fail_request(uplink, id, names, why);
        }
    }

    pub fn fail_request(
        &mut self,
        uplink: LinkId,
        id: u64,
        names: impl IntoIterator<Item = ClusterName>,
        why: &NoAnswer,
    ) {
        self.answers.extend(ClusterMessage::no_answers(id, names, why).into_iter().map(|message| Up(uplink, message)));
    }

    fn close(&mut self, link: LinkId, reason: Reason, now: Instant) {
        self.handle_link_down(link, &reason, &[], now);
        self.actions.push_back(Action::Close(link, reason));
    }

    /// After a new trust bundle or time, cuts off whoever is no longer trusted.
    pub fn handle_trust(&mut self, now: Instant) {
        let check = |(link, child): (&LinkId, &Child)| {
            self.routes.verifier().admit(&child.name, &child.credential).err().map(|reason| (*link, reason))
        };
        for (link, reason) in self.children.iter().filter_map(check).collect::<Vec<_>>() {
            self.close(link, reason, now);
        }
        self.routes.handle_trust(now);
        self.update_relays(self.children.values().map(|child| child.name.clone()).collect());
    }

    pub fn handle_child(&mut self, link: LinkId, mut message: ClusterMessage, now: Instant) {
        let Some(child) = self.children.get(&link) else { return };
        message.child = Some(child.name.clone());
        let Head { kind, id, hops, .. } = message.head;
        let result = match &mut message.head.route {
            Route::Hop if kind == Kind::ROUTES => self.handle_deltas(link, &message, now),
            // From a later release.
            Route::Hop => Ok(()),
            Route::Answer(names) => {
                self.answers.extend(self.pending.mark_answered(id, link, names).map(|uplink| Up(uplink, message)));
                Ok(())
            }
            Route::Report(origin) => {
                let is_ours = kind == Kind::PROOF && self.routes.handle_proof(origin, id, &message.payload, now);
                if !is_ours && self.routes.link_to(origin) == Some(link) && usize::from(hops) <= MAX_DEPTH {
                    self.report(message);
                }
                Ok(())
            }
            Route::Request(_) | Route::Notice(_) | Route::Cancel => {
                Err(Reason::new(Code::PROTOCOL, "the child sent a request up, and requests travel only down"))
            }
        };
        if let Err(reason) = result {
            self.close(link, reason, now);
        }
    }

    fn handle_deltas(&mut self, link: LinkId, message: &ClusterMessage, now: Instant) -> Result<(), Reason> {
        for delta in message.read::<Vec<Delta>>()? {
            let signed = match delta {
                Delta::Attached(signed) => signed,
                Delta::Gone(name, reason) => {
                    self.routes.handle_gone(link, &name, &reason, now);
                    continue;
                }
            };
            let advertisement = self.routes.verifier().check(signed);
            let advertisement = advertisement.map_err(|error| Reason::new(Code::PROTOCOL, error.to_string()))?;
            let Some(child) = self.children.get_mut(&link) else { break };
            let is_childs_own =
                advertisement.claim.name == child.name && advertisement.credential.key == child.credential.key;
            if is_childs_own {
                // A child renews its certificate without a new handshake, so the link learns of it here.
                child.credential = advertisement.credential;
            }
            if is_childs_own || advertisement.claim.parent != self.own_name {
                self.routes.handle_attached(link, advertisement, now);
            } else {
                // A cluster counts as a child only over its own link. This is not a violation: during a loop, an honest
                // child may pass such an advertisement on.
                let moved = Reason::new(Code::MOVED, format!("it moved to {}", self.own_name));
                self.routes.handle_gone(link, &advertisement.claim.name, &moved, now);
            }
        }
        Ok(())
    }

    /// Sends a report to the root. With no link up it is dropped, and whoever waits for its reply asks again.
    pub fn report(&mut self, message: ClusterMessage) {
        if self.uplink.is_some() {
            self.reports.push_back(message);
        }
    }

    /// Routes and reports go to `uplink` from now on, starting with the whole subtree.
    pub fn handle_attached(&mut self, uplink: LinkId) {
        self.uplink = Some(uplink);
        self.routes.export_all();
    }

    /// Cancels the requests that came over `uplink`.
    pub fn handle_detached(&mut self, uplink: LinkId) {
        if self.uplink.take_if(|current| *current == uplink).is_some() {
            self.reports.clear();
        }
        self.answers.retain(|Up(link, _)| *link != uplink);
        self.pending.came_over(uplink).into_iter().for_each(|id| self.cancel(id));
    }

    pub fn handle_path(&mut self, path: Path) {
        if path != self.path {
            self.path = path;
            self.send_path(Vec::from_iter(self.children.keys().copied()));
        }
    }

    pub fn handle_parent(&mut self, uplink: LinkId, mut message: ClusterMessage) {
        let is_within_depth = usize::from(message.head.hops) < MAX_DEPTH;
        match &mut message.head.route {
            Route::Request(names) => {
                let names = std::mem::take(names);
                self.fan_out(uplink, names, message);
            }
            Route::Cancel if self.pending.uplink_of(message.head.id) == Some(uplink) => self.cancel(message.head.id),
            Route::Notice(name) => match self.link_for(name, message.child.as_ref()).filter(|_| is_within_depth) {
                Some(link) => self.actions.push_back(Action::Send(link, ClusterMessage { hold: None, ..message })),
                None => {
                    let reason = Reason::new(Code::OFFLINE, format!("{name} is not attached to the tree now"));
                    message.refuse(reason);
                }
            },
            _ => {}
        }
    }

    /// The link that leads to `name`. With `only_to`, it must be one of that child's own.
    fn link_for(&self, name: &ClusterName, only_to: Option<&ClusterName>) -> Option<LinkId> {
        let routed = self.routes.link_to(name)?;
        let Some(child) = only_to else { return Some(routed) };
        // A child that has just moved behind a relay still takes messages on its old link.
        self.links_of(child).find(|link| *link == routed).or_else(|| self.links_of(child).next_back())
    }

    /// Oldest first.
    fn links_of(&self, child: &ClusterName) -> impl DoubleEndedIterator<Item = LinkId> {
        self.links_by_name.range((child.clone(), LinkId(0))..=(child.clone(), LinkId(u64::MAX))).map(|(_, link)| *link)
    }

    fn fan_out(&mut self, uplink: LinkId, names: Vec<ClusterName>, message: ClusterMessage) {
        let ClusterMessage { head, keys, payload, mut stream, hold, .. } = message;
        let (id, own_name) = (head.id, &self.own_name);
        let refusal = if self.pending.uplink_of(id).is_some() {
            Some((Code::MOVED, format!("the request reached {own_name} by two ways while it moved; send it again")))
        } else if usize::from(head.hops) >= MAX_DEPTH {
            Some((Code::TOO_DEEP, format!("the request has crossed {MAX_DEPTH} links, the limit of the tree's depth")))
        } else if self.pending.names() + names.len() > MAX_OWED_ANSWERS {
            Some((Code::OVERLOADED, format!("{own_name} waits for its limit of {MAX_OWED_ANSWERS} answers; try later")))
        } else {
            None
        };
        if let Some((code, text)) = refusal {
            return self.fail_request(uplink, id, names, &NoAnswer::not_sent(code, text));
        }
        let mut by_link = BTreeMap::<_, BTreeSet<_>>::new();
        for name in names {
            by_link.entry(self.routes.link_to(&name)).or_default().insert(name);
        }
        let hold = Arc::new(hold);
        for (link, names) in by_link {
            let Some(link) = link else {
                let why = NoAnswer::not_sent(Code::OFFLINE, "the cluster is not attached to the tree now");
                self.fail_request(uplink, id, names, &why);
                continue;
            };
            let head = Head { route: Route::Request(names.iter().cloned().collect()), ..head };
            let hold = Some(Box::new(hold.clone()) as Hold);
            let keys = keys.as_ref().map(|keys| Box::new(keys.only(&names)));
            let copy =
                ClusterMessage { head, keys, payload: payload.clone(), stream: stream.take(), hold, child: None };
            self.pending.insert(id, uplink, link, names);
            self.actions.push_back(Action::Send(link, copy));
        }
    }

    fn cancel(&mut self, id: u64) {
        self.actions
            .extend(self.pending.cancel(id).into_iter().map(|link| Action::Send(link, ClusterMessage::cancel(id))));
    }

    fn send_path(&mut self, links: impl IntoIterator<Item = LinkId>) {
        for (link, child) in links.into_iter().filter_map(|link| Some((link, self.children.get(&link)?))) {
            let path = Path { relays: self.ring.candidates(&child.name), ..self.path.clone() };
            self.actions.push_back(Action::Send(link, ClusterMessage::new(Kind::PATH, 0, Route::Hop, &path)));
        }
    }

    /// Keeps on the hash ring those of `names` that are attached children with the relay role, and removes the rest.
    fn update_relays(&mut self, names: Vec<ClusterName>) {
        let mut affected = BTreeSet::new();
        for name in &names {
            let advertisement =
                self.routes.verifier().is_relay(name).then(|| self.routes.advertisement(name)).flatten();
            let claim =
                advertisement.map(|advertisement| &advertisement.claim).filter(|claim| claim.parent == self.own_name);
            affected.extend(self.ring.set_relay(name, claim.and_then(|claim| claim.address.as_ref())));
        }
        self.send_path(affected);
    }

    pub fn poll_deadline(&self) -> Option<Instant> {
        self.routes.poll_deadline()
    }

    pub fn handle_deadline(&mut self, now: Instant) {
        self.routes.handle_deadline(now);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        let changed = self.routes.take_changed_children();
        if !changed.is_empty() {
            self.update_relays(changed);
        }
        while let Some(event) = self.routes.poll_event() {
            match event {
                RouteEvent::Send(link, notice) => self.actions.push_back(Action::Send(link, notice)),
                RouteEvent::Conflict(name, parent) => {
                    let route = Route::Report(self.own_name.clone());
                    self.report(ClusterMessage::new(Kind::CONFLICT, 0, route, &Conflict { name, parent }));
                }
            }
        }
        self.actions.pop_front()
    }

    /// Whether [`Router::poll_up`] has anything.
    pub fn has_up(&self) -> bool {
        // A report waits for the route to its origin, without which the parent would drop it.
        !self.answers.is_empty() || (!self.reports.is_empty() && !self.routes.export().has_attachments())
    }

    pub fn poll_up(&mut self) -> Option<Up> {
        if !self.has_up() {
            return None;
        }
        self.answers.pop_front().or_else(|| Some(Up(self.uplink?, self.reports.pop_front()?)))
    }

    pub fn has_deltas(&self) -> bool {
        self.uplink.is_some() && !self.routes.export().is_empty()
    }

    /// The next route update. Call only when the uplink can take it, so that changes are merged while it cannot.
    pub fn poll_deltas(&mut self) -> Option<Up> {
        let uplink = self.uplink.filter(|_| self.has_deltas())?;
        Some(Up(uplink, ClusterMessage::new(Kind::ROUTES, 0, Route::Hop, &self.routes.poll_deltas())))
    }
}

#[cfg(test)]
mod tests;
