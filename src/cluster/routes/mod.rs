//! Which link leads to each cluster below this one, from the signed route advertisements that the links offer.
//!
//! Every genuine offer is kept, and the route is derived from them. An offer gives a route only if it has the highest
//! epoch seen for its name, its certificate is valid, and its parent is reached over the same link. So a relay gains
//! nothing by replaying the advertisements of clusters that have left it, and the routes always form a tree.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use super::export::Export;
use crate::{
    channel::{ClusterMessage, LinkId},
    limits::MAX_DEPTH,
    message::{
        ClusterName, Code, Credential, KeyId, Kind, ProcessId, Reason, Route, RouteAdvertisement, RouteVerifier,
        payload::{Challenge, Delta},
    },
};

mod duplicates;
mod unsealed;

use duplicates::DuplicateCheck;
use unsealed::LivenessCheck;

/// After a cluster has moved, its subtree is still reached over the old link for this long, while their advertisements
/// arrive over the new one.
const MOVE_GRACE: Duration = Duration::from_secs(10);

struct Offer {
    link: LinkId,
    advertisement: RouteAdvertisement,
    /// Whether its certificate was valid when it was last checked.
    is_admitted: bool,
    liveness_check: Option<Box<LivenessCheck>>,
}

#[derive(Clone, Copy, PartialEq)]
struct NextHop {
    link: LinkId,
    depth: usize,
    process: ProcessId,
    epoch: u64,
}

/// What is known of one name. It outlives its last offer, because `highest_epoch` is what defeats the replay of an old
/// advertisement, and is dropped only when its key is revoked.
struct Entry {
    key: KeyId,
    /// The highest epoch that a holder has advertised with this key.
    highest_epoch: u64,
    /// The process that has the name. `None` when `highest_epoch` comes from the store.
    holder: Option<ProcessId>,
    offers: Vec<Offer>,
    hop: Option<NextHop>,
    /// The link that led here before a move, and until when it still serves the clusters below.
    previous_link: Option<(LinkId, Instant)>,
    duplicate_check: Option<Box<DuplicateCheck>>,
}

impl Entry {
    fn new(key: KeyId, highest_epoch: u64) -> Self {
        Self {
            key,
            highest_epoch,
            holder: None,
            offers: Vec::new(),
            hop: None,
            previous_link: None,
            duplicate_check: None,
        }
    }

    /// Checks each offer's certificate again, and returns whether any result changed.
    fn reverify(&mut self, name: &ClusterName, verifier: &impl RouteVerifier) -> bool {
        let mut is_changed = false;
        for offer in &mut self.offers {
            let is_admitted = verifier.admit(name, &offer.advertisement.credential).is_ok();
            is_changed |= std::mem::replace(&mut offer.is_admitted, is_admitted) != is_admitted;
        }
        is_changed
    }

    fn is_revoked(&self, name: &ClusterName, verifier: &impl RouteVerifier) -> bool {
        let unexpiring = Credential { key: self.key, issuer: self.key, expires: u64::MAX };
        verifier.admit(name, &unexpiring).is_err_and(|reason| reason.code == Code::REMOVED)
    }

    fn is_held_by(&self, advertisement: &RouteAdvertisement) -> bool {
        self.holder == Some(advertisement.claim.process) && self.key == advertisement.credential.key
    }

    /// Whether a process other than the holder is new enough to take the name, should the holder be gone.
    fn would_yield_to(&self, advertisement: &RouteAdvertisement) -> bool {
        let epoch = advertisement.claim.epoch;
        self.key != advertisement.credential.key
            || epoch > self.highest_epoch
            || (epoch == self.highest_epoch && self.holder.is_none())
    }

    fn advertisement(&self) -> Option<&RouteAdvertisement> {
        let hop = self.hop?;
        self.offers.iter().find(|offer| offer.link == hop.link).map(|offer| &offer.advertisement)
    }
}

pub enum RouteEvent {
    /// A notice for a link that may not be the route to its target.
    Send(LinkId, ClusterMessage),
    /// A second living process with this name, below this parent, has been refused.
    Conflict(ClusterName, ClusterName),
}

impl RouteEvent {
    fn challenge(link: LinkId, name: &ClusterName, nonce: u64, challenge: &Challenge) -> Self {
        Self::Send(link, ClusterMessage::new(Kind::CHALLENGE, nonce, Route::Notice(name.clone()), challenge))
    }
}

pub struct Routes<N> {
    own_name: ClusterName,
    verifier: N,
    /// Boxed, as a tree's nodes stand half empty.
    entries: BTreeMap<ClusterName, Box<Entry>>,
    /// For each link, the names that it offers below each parent.
    below: BTreeMap<LinkId, BTreeMap<ClusterName, BTreeSet<ClusterName>>>,
    timers: BTreeSet<(Instant, ClusterName)>,
    export: Export,
    events: VecDeque<RouteEvent>,
    routed: usize,
    changed_children: Vec<ClusterName>,
}

impl<N: RouteVerifier> Routes<N> {
    pub fn new(own_name: ClusterName, verifier: N, epochs: Vec<(ClusterName, KeyId, u64)>) -> Self {
        Self {
            own_name,
            verifier,
            entries: epochs.into_iter().map(|(name, key, epoch)| (name, Entry::new(key, epoch).into())).collect(),
            below: BTreeMap::new(),
            timers: BTreeSet::new(),
            export: Export::default(),
            events: VecDeque::new(),
            routed: 0,
            changed_children: Vec::new(),
        }
    }

    pub fn verifier(&self) -> &N {
        &self.verifier
    }

    pub fn link_to(&self, name: &ClusterName) -> Option<LinkId> {
        Some(self.entries.get(name)?.hop?.link)
    }

    pub fn advertisement(&self, name: &ClusterName) -> Option<&RouteAdvertisement> {
        self.entries.get(name)?.advertisement()
    }

    /// How many clusters have a route.
    pub fn routed(&self) -> usize {
        self.routed
    }

    /// The children whose routes have come, gone or changed since the last call.
    pub fn take_changed_children(&mut self) -> Vec<ClusterName> {
        std::mem::take(&mut self.changed_children)
    }

    pub fn handle_attached(&mut self, link: LinkId, advertisement: RouteAdvertisement, now: Instant) {
        let name = advertisement.claim.name.clone();
        if name == self.own_name || name.is_root() {
            // It has come back through a loop of parents. `edge` detects the loop from the path, and breaks it.
            return;
        }
        let unknown = Entry::new(advertisement.credential.key, 0);
        let known = self.entries.get(&name).map_or(&unknown, |entry| entry);
        let liveness_check = self.own_name.is_root().then(|| known.liveness_check_for(&advertisement, now)).flatten();
        self.remove_offer(link, &name);
        self.below.entry(link).or_default().entry(advertisement.claim.parent.clone()).or_default().insert(name.clone());
        let entry = self.entries.entry(name.clone()).or_insert_with(|| unknown.into());
        if entry.is_held_by(&advertisement) {
            entry.highest_epoch = entry.highest_epoch.max(advertisement.claim.epoch);
        } else {
            entry.duplicate_check.take_if(|duplicate_check| duplicate_check.is_idle());
        }
        entry.offers.reserve_exact(1);
        entry.offers.push(Offer { link, advertisement, is_admitted: false, liveness_check });
        entry.reverify(&name, &self.verifier);
        self.recompute([name], None, now);
    }

    /// Withdraws one link's offers of a name and of all below it.
    pub fn handle_gone(&mut self, link: LinkId, name: &ClusterName, reason: &Reason, now: Instant) {
        if *name == self.own_name {
            // This comes when a loop breaks up. Acting on it would also withdraw the child that sent it, which is still
            // here.
            return;
        }
        let (mut names, mut next) = (vec![name.clone()], 0);
        while let Some(gone) = names.get(next).cloned() {
            self.remove_offer(link, &gone);
            names.extend(self.below.get_mut(&link).and_then(|below| below.remove(&gone)).into_iter().flatten());
            next += 1;
        }
        self.recompute(names, Some((name, reason)), now);
    }

    pub fn handle_link_down(&mut self, link: LinkId, child: &ClusterName, reason: &Reason, now: Instant) {
        self.handle_gone(link, child, reason, now);
        let orphans: Vec<_> = self.below.remove(&link).into_iter().flat_map(BTreeMap::into_values).flatten().collect();
        orphans.iter().for_each(|name| self.remove_offer(link, name));
        self.recompute(orphans, None, now);
    }

    /// Checks every certificate again, after a new trust bundle or time, and recomputes the routes that this affects.
    pub fn handle_trust(&mut self, now: Instant) {
        let mut changed = Vec::new();
        self.entries.retain(|name, entry| {
            changed.extend(entry.reverify(name, &self.verifier).then(|| name.clone()));
            !entry.offers.is_empty() || !entry.is_revoked(name, &self.verifier)
        });
        self.recompute(changed, None, now);
    }

    #[cfg(test)]
    pub fn remembers(&self, name: &ClusterName) -> bool {
        self.entries.contains_key(name)
    }

    pub fn poll_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn handle_deadline(&mut self, now: Instant) {
        while self.poll_deadline().is_some_and(|at| at <= now)
            && let Some((_, name)) = self.timers.pop_first()
        {
            let Some(entry) = self.entries.get_mut(&name) else { continue };
            let left = entry.previous_link.take_if(|(_, until)| *until <= now);
            let left_behind: Vec<_> = self.children(&name, left.map(|(link, _)| link)).collect();
            self.end_round(&name, now);
            self.recompute(std::iter::once(name).chain(left_behind), None, now);
        }
    }

    pub fn poll_event(&mut self) -> Option<RouteEvent> {
        self.events.pop_front()
    }

    /// Starts the export afresh, for a parent that knows nothing yet.
    pub fn export_all(&mut self) {
        self.export = Export::default();
        for (name, entry) in &self.entries {
            if let Some(hop) = entry.hop {
                self.export.attached(name, None, hop.depth);
            }
        }
    }

    pub fn export(&self) -> &Export {
        &self.export
    }

    /// The next changes for the parent, as many as fit one message.
    pub fn poll_deltas(&mut self) -> Vec<Delta> {
        self.export.take(|name| Some(self.entries.get(name)?.advertisement()?.signed.clone()))
    }

    fn children(&self, name: &ClusterName, link: Option<LinkId>) -> impl Iterator<Item = ClusterName> + use<'_, N> {
        link.and_then(|link| self.below.get(&link)?.get(name)).into_iter().flatten().cloned()
    }

    fn remove_offer(&mut self, link: LinkId, name: &ClusterName) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let Some(at) = entry.offers.iter().position(|offer| offer.link == link) else { return };
        let offer = entry.offers.remove(at);
        // Otherwise a stolen key could pile these up, with a new advertisement and proof each time.
        offer.next_renewal().map(|at| self.timers.remove(&(at, name.clone())));
        let parent = offer.advertisement.claim.parent;
        if let Some(below) = self.below.get_mut(&link)
            && below.get_mut(&parent).is_some_and(|names| names.remove(name) && names.is_empty())
        {
            below.remove(&parent);
        }
    }

    /// The next hop that an offer would give, whichever process holds the name.
    fn resolve(&self, entry: &Entry, offer: &Offer) -> Option<NextHop> {
        let claim = &offer.advertisement.claim;
        let hop = |depth| NextHop { link: offer.link, depth, process: claim.process, epoch: claim.epoch };
        if !offer.is_admitted || offer.lacks_proof() {
            return None;
        }
        if claim.parent == self.own_name {
            return Some(hop(1));
        }
        let parent = self.entries.get(&claim.parent)?;
        let above = parent.hop?;
        // The link that the parent has moved away from keeps the routes that it has, and gains no new ones.
        let is_kept = parent.previous_link.is_some_and(|(link, _)| link == offer.link)
            && entry.hop.is_some_and(|current| current == hop(current.depth));
        // The limit also stops a cycle of advertisements, whose depths would otherwise grow for ever.
        Some(hop(above.depth + 1)).filter(|hop| (above.link == offer.link || is_kept) && hop.depth <= MAX_DEPTH)
    }

    fn resolved<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = (&'a RouteAdvertisement, NextHop)> {
        entry.offers.iter().filter_map(|offer| Some((&offer.advertisement, self.resolve(entry, offer)?)))
    }

    /// The other process that gets the name when its holder is gone.
    fn successor(&self, entry: &Entry) -> Option<(KeyId, NextHop)> {
        let contenders = self
            .resolved(entry)
            .filter(|(contender, _)| !entry.is_held_by(contender) && entry.would_yield_to(contender));
        contenders.map(|(contender, hop)| (contender.credential.key, hop)).max_by_key(|(_, hop)| (hop.epoch, hop.link))
    }

    fn set_holder(&mut self, name: &ClusterName, (key, hop): (KeyId, NextHop)) {
        if let Some(entry) = self.entries.get_mut(name) {
            (entry.key, entry.highest_epoch, entry.holder, entry.duplicate_check) =
                (key, hop.epoch, Some(hop.process), None);
            // The process may have a newer advertisement that gives no route yet, because its parent's has not arrived.
            let own = entry.offers.iter().filter(|offer| entry.is_held_by(&offer.advertisement));
            entry.highest_epoch = own.map(|offer| offer.advertisement.claim.epoch).fold(hop.epoch, u64::max);
            // What another process proved, or a relay collected from it, says nothing once this one has the name.
            let others = entry.offers.iter_mut().filter(|offer| offer.advertisement.claim.process != hop.process);
            others.for_each(Offer::forget_proof);
        }
    }

    fn holders_hop(&self, name: &ClusterName) -> Option<NextHop> {
        let entry = self.entries.get(name)?;
        let current = self
            .resolved(entry)
            .filter(|(advertisement, hop)| entry.is_held_by(advertisement) && hop.epoch >= entry.highest_epoch);
        let parents_link = |advertisement: &RouteAdvertisement| self.link_to(&advertisement.claim.parent);
        current
            .max_by_key(|(advertisement, hop)| (parents_link(advertisement) == Some(hop.link), hop.link))
            .map(|(_, hop)| hop)
    }

    /// Derives the routes of `names` again, and of the clusters below any that changes.
    fn recompute(
        &mut self,
        names: impl IntoIterator<Item = ClusterName>,
        cause: Option<(&ClusterName, &Reason)>,
        now: Instant,
    ) {
        let mut queue: VecDeque<_> = names.into_iter().collect();
        while let Some(name) = queue.pop_front() {
            self.check_liveness(&name, now);
            let mut new = self.holders_hop(&name);
            if new.is_none()
                && let Some(successor) = self.entries.get(&name).and_then(|entry| self.successor(entry))
            {
                self.set_holder(&name, successor);
                self.check_liveness(&name, now);
                new = self.holders_hop(&name);
            }
            let Some(entry) = self.entries.get_mut(&name) else { continue };
            let old = std::mem::replace(&mut entry.hop, new);
            if old != new {
                let previous_link = entry.previous_link.map(|(link, _)| link);
                match old.zip(new).filter(|(old, new)| old.process == new.process) {
                    Some((old, new)) if old.link == new.link => {}
                    Some((old, _)) => {
                        entry.previous_link = Some((old.link, now + MOVE_GRACE));
                        self.timers.insert((now + MOVE_GRACE, name.clone()));
                    }
                    None => entry.previous_link = None,
                }
                if old.map(|hop| (hop.link, hop.depth, hop.process))
                    != new.map(|hop| (hop.link, hop.depth, hop.process))
                {
                    let links = BTreeSet::from([new.map(|hop| hop.link), old.map(|hop| hop.link), previous_link]);
                    queue.extend(links.into_iter().flat_map(|link| self.children(&name, link)));
                }
                self.record(&name, old, new, cause);
            }
            self.check_duplicates(&name, now);
        }
    }

    fn record(
        &mut self,
        name: &ClusterName,
        old: Option<NextHop>,
        new: Option<NextHop>,
        cause: Option<(&ClusterName, &Reason)>,
    ) {
        self.routed = self.routed + usize::from(new.is_some()) - usize::from(old.is_some());
        self.changed_children.extend(old.iter().chain(&new).any(|hop| hop.depth == 1).then(|| name.clone()));
        let old_depth = old.map(|hop| hop.depth);
        match new {
            Some(hop) => self.export.attached(name, old_depth, hop.depth),
            None => {
                let reason = self.why_gone(name, cause);
                self.export.gone(name, old_depth, reason);
            }
        }
    }

    fn why_gone(&self, name: &ClusterName, cause: Option<(&ClusterName, &Reason)>) -> Reason {
        let offers = self.entries.get(name).map_or(&[][..], |entry| &entry.offers);
        let refusal = offers.iter().find_map(|offer| self.verifier.admit(name, &offer.advertisement.credential).err());
        match (cause, refusal) {
            (Some((gone, reason)), _) if gone == name => reason.clone(),
            (_, Some(refusal)) => refusal,
            (Some((gone, reason)), _) if reason.code == Code::CUT_OFF && gone != name => reason.clone(),
            (Some((gone, _)), _) => Reason::new(Code::CUT_OFF, format!("cut off, as {gone} above it went offline")),
            (None, _) if offers.iter().any(Offer::lacks_proof) => {
                Reason::new(Code::OFFLINE, "it is not sealed, and has yet to answer the root's challenge")
            }
            (None, _) => Reason::new(Code::CUT_OFF, "cut off, as a cluster above it moved or went offline"),
        }
    }
}
