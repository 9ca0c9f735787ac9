//! Decides when to dial which parent, and which link is the primary: the one that the cluster is attached over. It has
//! no socket, task or clock.
//!
//! A new link is on trial until the parent has sent its path. The cluster sends no advertisement on it, so nothing is
//! routed over it. That lets a cluster try another parent without leaving the one it has. "Home" is the parent that
//! the root has assigned, or else the first `-p` address. A cluster returns there once that has had a path to the root
//! for a while.

mod assigned;

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use self::assigned::Trial;
use super::candidates::{MAX_ANCESTORS, ParentCandidates, Target};
use crate::{
    channel::LinkId,
    limits::MAX_DEPTH,
    message::{
        Claim, ClusterName, Code, ProcessId, Reason, VERSION,
        payload::{Candidate, Path},
    },
    net::Address,
    tunnel::transport::ParentAddress,
};

/// The next address is dialled this long after the last, so that one which hangs costs little.
const STAGGER: Duration = Duration::from_secs(2);
/// The first dial after a loss comes at random within this time, so that a parent's children do not come at once.
const MAX_JITTER_MILLIS: u64 = 750;
const PATH_DEADLINE: Duration = Duration::from_secs(60);
const HOME_AFTER: Duration = Duration::from_secs(30);
/// A duplicate that was refused stays this long, so that its proof reaches the root before its withdrawal does.
const DUPLICATE_GRACE: Duration = Duration::from_secs(2);
/// Bounds how far one message can raise the epoch, so that a hostile parent cannot exhaust it. An honest one that needs
/// more asks again.
const MAX_EPOCH_JUMP: u64 = 1 << 32;

#[derive(Debug)]
pub enum Action {
    /// Ends in `handle_connected`, `handle_redirect` or `handle_dial_failed`. The id names the link too.
    Dial(LinkId, Target),
    AbortDial(LinkId),
    /// Add the key for sealing, sign this, and send it on the link.
    Announce(LinkId, Claim),
    /// Follows the link's first `Announce`: it is the primary now.
    Attach(LinkId),
    /// The link is no longer the primary. Close it when its requests have finished.
    Drain(LinkId),
    /// The core has forgotten the link already.
    Close(LinkId, Reason),
    /// This cluster's own path has changed.
    Path(Path),
}

struct Uplink {
    address: ParentAddress,
    parent: ClusterName,
    /// Where this cluster takes children, as seen from this link.
    own_address: Option<Address>,
    opened: Instant,
    path: Option<Path>,
    reaches_root_since: Option<Instant>,
}

pub struct Failover {
    name: ClusterName,
    process: ProcessId,
    epoch: u64,
    pub candidates: ParentCandidates,
    dials: BTreeMap<LinkId, ParentAddress>,
    links: BTreeMap<LinkId, Uplink>,
    primary: Option<LinkId>,
    next_id: u64,
    last_dial: Option<Instant>,
    hold_until: Option<Instant>,
    /// When to look for another parent, if the current one is connected but has no path, or passes on no time from the
    /// root.
    seek_at: Option<Instant>,
    is_stale: bool,
    /// Home is a root that is not the leader, so being attached to the leader counts as being at home.
    home_follows: bool,
    /// The trial of a newly assigned parent, while the cluster has a path to the root or is attached to that parent.
    trial: Option<Trial>,
    /// Why the assigned parent was last lost, or could not be reached.
    home_fault: Option<Reason>,
    /// Until then the cluster goes home without the usual wait, because an operator has asked for it.
    hurry_until: Option<Instant>,
    /// A primary with a lower id was dialled with an earlier heartbeat, and is replaced.
    first_current: LinkId,
    refused_at: Option<Instant>,
    own_path: Path,
    deadline: Option<Instant>,
    actions: VecDeque<Action>,
}

impl Failover {
    /// Every epoch that it announces is above `epoch`. Call [`Failover::handle_deadline`] to start it.
    pub fn new(name: ClusterName, process: ProcessId, epoch: u64, candidates: ParentCandidates) -> Self {
        Self {
            own_path: Path { names: vec![name.clone()], ..Path::default() },
            name,
            process,
            epoch,
            candidates,
            dials: BTreeMap::new(),
            links: BTreeMap::new(),
            primary: None,
            next_id: 1,
            last_dial: None,
            hold_until: None,
            seek_at: None,
            is_stale: false,
            home_follows: false,
            trial: None,
            home_fault: None,
            hurry_until: None,
            first_current: LinkId(0),
            refused_at: None,
            deadline: None,
            actions: VecDeque::new(),
        }
    }

    pub fn name(&self) -> &ClusterName {
        &self.name
    }

    pub fn process(&self) -> ProcessId {
        self.process
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn primary(&self) -> Option<LinkId> {
        self.primary
    }

    pub fn path(&self) -> &Path {
        &self.own_path
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn poll_deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn handle_dial_failed(&mut self, id: LinkId, reason: &Reason, now: Instant) {
        if let Some(address) = self.dials.remove(&id) {
            self.candidates.handle_failure(&address, reason.code, now);
            self.note_fault(&address, reason);
        }
        self.handle_deadline(now);
    }

    pub fn handle_redirect(&mut self, id: LinkId, leader: Address, now: Instant) {
        if let Some(address) = self.dials.remove(&id) {
            self.home_follows |= self.candidates.home() == Some(&address);
            self.candidates.handle_redirect(&address, leader, now);
        }
        self.handle_deadline(now);
    }

    pub fn handle_connected(&mut self, id: LinkId, parent: ClusterName, own_address: Option<Address>, now: Instant) {
        match self.dials.remove(&id) {
            Some(address) => {
                self.candidates.handle_identified(&address, &parent);
                self.links.insert(
                    id,
                    Uplink { address, parent, own_address, opened: now, path: None, reaches_root_since: None },
                );
            }
            None => self.actions.push_back(Action::Close(id, self.moved_away())),
        }
        self.handle_deadline(now);
    }

    pub fn handle_path(&mut self, id: LinkId, path: Path, now: Instant) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let (name, parent) = (&self.name, &link.parent);
        let fault = if path.names.last() != Some(parent) {
            Some(Reason::new(Code::PROTOCOL, format!("{parent} sent a path that does not end with its own name")))
        } else if path.names.contains(name) {
            let remedy = format!("choose a parent outside the subtree of {name}");
            Some(Reason::new(Code::LOOP, format!("{name} cannot join {parent}, which is below it in a loop; {remedy}")))
        } else if path.names.len() > MAX_DEPTH {
            let limit = format!("the tree is at most {MAX_DEPTH} deep; choose a parent nearer to the root");
            Some(Reason::new(Code::TOO_DEEP, format!("{name} cannot join {parent}: {limit}")))
        } else {
            None
        };
        if let Some(reason) = fault {
            return self.close(id, reason, now);
        }
        if !path.reaches_root() {
            link.reaches_root_since = None;
        } else if link.reaches_root_since.is_none() {
            link.reaches_root_since = Some(now);
            // The root's time can arrive only now that there is a path, so the wait for it starts again.
            self.seek_at.take_if(|_| self.primary == Some(id));
        }
        link.path = Some(path);
        if self.primary == Some(id) {
            self.update_path();
        }
        self.handle_deadline(now);
    }

    pub fn handle_closed(&mut self, id: LinkId, reason: &Reason, now: Instant) {
        self.forget(id, reason, now);
        self.handle_deadline(now);
    }

    /// Ends a link whose parent is at fault, or is no longer trusted.
    pub fn close(&mut self, id: LinkId, reason: Reason, now: Instant) {
        self.drop_link(id, reason, now);
        self.handle_deadline(now);
    }

    /// Whether the root has been silent for too long. If so, another parent is sought at once.
    pub fn set_stale(&mut self, is_stale: bool, now: Instant) {
        if std::mem::replace(&mut self.is_stale, is_stale) != is_stale {
            if is_stale {
                self.seek_at = Some(now);
            }
            self.handle_deadline(now);
        }
    }

    /// Replaces the primary by a new link to the same address. The old one serves until then, and drains afterwards.
    pub fn redial(&mut self, now: Instant) {
        if self.primary.is_some() && self.outdated().is_none() {
            self.hold_dials(now);
        }
        self.first_current = LinkId(self.next_id);
        self.handle_deadline(now);
    }

    /// An ancestor has seen this name at `epoch` already.
    pub fn handle_catch_up(&mut self, epoch: u64) {
        if epoch >= self.epoch {
            self.epoch = epoch.min(self.epoch.saturating_add(MAX_EPOCH_JUMP));
            self.announce();
        }
    }

    /// An ancestor has found another living process with this name.
    pub fn handle_refused(&mut self, now: Instant) {
        self.refused_at.get_or_insert(now);
        self.handle_deadline(now);
    }

    /// Signs the attachment anew, as after a renewal.
    pub fn announce(&mut self) {
        let Some((id, link)) = self.primary.and_then(|id| self.links.get_key_value(&id)) else { return };
        self.epoch = self.epoch.saturating_add(1);
        let claim = Claim {
            name: self.name.clone(),
            parent: link.parent.clone(),
            process: self.process,
            epoch: self.epoch,
            version: VERSION.into(),
            address: link.own_address.clone(),
            seal_key: None,
            program: None,
        };
        self.actions.push_back(Action::Announce(*id, claim));
    }

    pub fn handle_deadline(&mut self, now: Instant) {
        self.deadline = None;
        if self.refused_at.is_some_and(|at| self.is_due(at + DUPLICATE_GRACE, now)) {
            self.leave_as_duplicate(now);
        }
        self.review_assignment(now);
        self.update_seek(now);
        for id in self.links.keys().copied().collect::<Vec<_>>() {
            self.evaluate_trial(id, now);
        }
        self.review_assignment(now);
        self.update_seek(now);
        self.dial(now);
    }

    /// Whether `at` has passed. If not, it becomes a candidate for the next deadline.
    fn is_due(&mut self, at: Instant, now: Instant) -> bool {
        if at > now {
            self.deadline = Some(self.deadline.map_or(at, |deadline| deadline.min(at)));
        }
        at <= now
    }

    /// How long to stay with a parent that has no path. It is long enough for that parent to fail over itself, and
    /// random so that its children do not all leave at once.
    fn seek_delay(&mut self) -> Duration {
        Duration::from_millis(self.candidates.rng.u64(60_000..120_000))
    }

    fn update_seek(&mut self, now: Instant) {
        if self.own_path.reaches_root() && !self.is_stale {
            self.seek_at = None;
        } else if self.seek_at.is_none() {
            self.seek_at = Some(now + self.seek_delay());
        }
    }

    fn is_seeking(&mut self, now: Instant) -> bool {
        self.primary.is_none() || self.seek_at.is_some_and(|at| self.is_due(at, now))
    }

    fn primary_link(&self) -> Option<&Uplink> {
        self.links.get(&self.primary?)
    }

    /// The address of the primary, if that is to be replaced by a new link.
    fn outdated(&self) -> Option<&ParentAddress> {
        let is_outdated = !self.is_stale && self.primary.is_some_and(|id| id < self.first_current);
        self.primary_link().filter(|_| is_outdated).map(|link| &link.address)
    }

    /// Delays the next dial at random, so that clusters which have the same cause to dial do not all come at once.
    fn hold_dials(&mut self, now: Instant) {
        self.hold_until = Some(now + Duration::from_millis(self.candidates.rng.u64(..MAX_JITTER_MILLIS)));
    }

    /// Whether the cluster is away, and `address` would take it home. If home is a root, so is any other root. During a
    /// trial, the parent on trial counts as home.
    fn leads_home(&self, address: &ParentAddress) -> bool {
        let (Some(link), Some(home)) = (self.primary_link(), self.candidates.home()) else { return false };
        if let Some(trial) = &self.trial {
            return !trial.is_attached && self.candidates.trial_addresses().any(|it| it == address);
        }
        if let Some(name) = self.home_name() {
            return link.parent != *name && self.candidates.kept_addresses().any(|it| it == address);
        }
        match (link.address == *home, link.parent.is_root()) {
            (true, _) => false,
            (false, true) => address == home && !self.home_follows,
            (false, false) => address == home || (self.candidates.is_root(home) && self.candidates.is_root(address)),
        }
    }

    fn evaluate_trial(&mut self, id: LinkId, now: Instant) {
        let Some(link) = self.links.get(&id).filter(|_| self.primary != Some(id)) else { return };
        let Uplink { opened, reaches_root_since, .. } = *link;
        let (address, parent, has_path) = (link.address.clone(), link.parent.clone(), link.path.is_some());
        let (is_seeking, is_home) = (self.is_seeking(now), self.leads_home(&address));
        let is_redial = self.outdated() == Some(&address);
        let is_hurried = is_redial || self.trial.is_some() || self.hurry_until.is_some_and(|until| now < until);
        if !is_seeking && !is_home && !is_redial {
            self.drop_link(id, self.moved_away(), now);
        } else if let Some(name) = self.home_name().filter(|name| !is_seeking && !is_redial && **name != parent) {
            let text = format!("{parent} answers in place of {name}; correct the --advertise of {name}");
            self.drop_link(id, Reason::new(Code::WRONG_PARENT, text), now);
        } else if !has_path {
            if self.is_due(opened + PATH_DEADLINE, now) {
                self.drop_link(id, Reason::new(Code::HELLO, format!("{parent} never sent its path")), now);
            }
        } else if let Some(since) = reaches_root_since {
            if is_seeking || is_hurried || self.is_due(since + HOME_AFTER, now) {
                self.attach(id, is_seeking, now);
            }
        } else if self.primary.is_none()
            && (self.candidates.is_configured(&address) || self.candidates.home() == Some(&address))
        {
            // Attaching without a path lets the tree form while the root is down, so it is complete when the root
            // returns.
            self.attach(id, true, now);
        } else if !is_home && !is_redial {
            self.drop_link(id, Reason::new(Code::NO_PATH, format!("{parent} has no path to the root either")), now);
            if self.primary.is_some() {
                // While the root is down no candidate has a path, and each handshake costs bytes on a metered link.
                let until = now + self.seek_delay();
                self.candidates.postpone(&address, until);
            }
        }
    }

    fn attach(&mut self, id: LinkId, is_failover: bool, now: Instant) {
        let old = self.primary.replace(id);
        self.announce();
        self.actions.push_back(Action::Attach(id));
        if let Some((old, link)) = old.and_then(|old| self.links.remove_entry(&old)) {
            self.candidates.handle_link_end(&link.address, now - link.opened, Code::MOVED, now);
            self.actions.push_back(if is_failover {
                Action::Close(old, self.moved_away())
            } else {
                Action::Drain(old)
            });
        }
        self.update_path();
        self.seek_at.take_if(|_| self.own_path.reaches_root());
        self.update_seek(now);
        self.links.get(&id).inspect(|link| self.candidates.handle_attached(&link.address));
        self.note_attached(now);
    }

    pub fn moved_away(&self) -> Reason {
        Reason::new(Code::MOVED, format!("{} is attached to another parent", self.name))
    }

    fn leave_as_duplicate(&mut self, now: Instant) {
        let text = format!(
            "another running process has the identity of {}; if this disk is a copy, empty its data folder and enrol \
             it under its own name",
            self.name
        );
        for id in self.links.keys().copied().collect::<Vec<_>>() {
            self.drop_link(id, Reason::new(Code::CONFLICT, &text), now);
        }
        self.actions.extend(std::mem::take(&mut self.dials).into_keys().map(Action::AbortDial));
        // It tries again later, because the other process may be the one that gets stopped.
        (self.refused_at, self.hold_until) = (None, Some(now + self.seek_delay() / 2));
    }

    fn drop_link(&mut self, id: LinkId, reason: Reason, now: Instant) {
        self.actions.push_back(Action::Close(id, reason.clone()));
        self.forget(id, &reason, now);
    }

    fn forget(&mut self, id: LinkId, reason: &Reason, now: Instant) {
        let Some(link) = self.links.remove(&id) else { return };
        self.candidates.handle_link_end(&link.address, now - link.opened, reason.code, now);
        if self.primary.take_if(|primary| *primary == id).is_some() {
            self.home_follows = false;
            self.hold_dials(now);
            self.update_path();
            if self.awaits_root() {
                return self.fail_trial(&link.address, reason);
            }
        }
        self.note_fault(&link.address, reason);
    }

    fn dial(&mut self, now: Instant) {
        let is_seeking = self.is_seeking(now);
        let mut wanted = self.candidates.targets();
        let is_redial = |target: &Target| self.outdated() == Some(&target.address);
        wanted.retain(|target| is_seeking || is_redial(target) || self.leads_home(&target.address));
        let replaced = self.outdated().and(self.primary);
        let unwanted = self.dials.extract_if(.., |_, address| wanted.iter().all(|target| target.address != *address));
        self.actions.extend(unwanted.map(|(id, _)| Action::AbortDial(id)));
        loop {
            let staying = || self.links.iter().filter(|(id, _)| Some(**id) != replaced).map(|(_, link)| &link.address);
            let in_use = || self.dials.values().chain(staying());
            let free = wanted.iter().filter(|target| in_use().all(|address| *address != target.address));
            let is_waiting = !self.dials.is_empty() || self.links.values().any(|link| link.path.is_none());
            let staggered = self.last_dial.filter(|_| is_waiting).map(|last| last + STAGGER);
            let earliest = staggered.into_iter().chain(self.hold_until).fold(now, Instant::max);
            let Some((target, at)) = self.candidates.next(free.cloned(), earliest) else { return };
            if !self.is_due(at, now) {
                return;
            }
            let id = LinkId(self.next_id);
            (self.next_id, self.last_dial) = (self.next_id + 1, Some(now));
            self.candidates.handle_dial(&target.address, now);
            self.dials.insert(id, target.address.clone());
            self.actions.push_back(Action::Dial(id, target));
        }
    }

    fn update_path(&mut self) {
        let mut own = Path { names: vec![self.name.clone()], ..Path::default() };
        if let Some(link) = self.primary.and_then(|id| self.links.get(&id))
            && let Some(path) = &link.path
        {
            // Until a parent has passed its trial, the old candidates are the way back.
            if path.reaches_root() && self.candidates.trial_addresses().all(|address| *address != link.address) {
                self.candidates.learn(&self.name, &link.address, path);
            }
            // What a parent advertises may be hidden behind NAT, while the address that was dialled is known to work.
            let dialled = if let ParentAddress::Direct(address) = &link.address { Some(address) } else { None };
            let addresses =
                path.address.iter().chain(dialled.filter(|dialled| Some(*dialled) != path.address.as_ref()));
            let parent = addresses.map(|address| Candidate { name: link.parent.clone(), address: address.clone() });
            own.ancestors = parent.chain(path.ancestors.iter().cloned()).collect();
            if own.ancestors.len() > MAX_ANCESTORS {
                // Keep the nearest, which are the best candidates, and the farthest, which include the root.
                own.ancestors.drain(MAX_ANCESTORS / 2..own.ancestors.len() - MAX_ANCESTORS / 2);
            }
            own.siblings = path.relays.iter().filter(|relay| relay.name != self.name).take(4).cloned().collect();
            own.names.splice(..0, path.names.iter().cloned());
            own.address.clone_from(&link.own_address);
        }
        if own != self.own_path {
            self.own_path = own.clone();
            self.actions.push_back(Action::Path(own));
        }
    }
}

#[cfg(test)]
mod tests;
