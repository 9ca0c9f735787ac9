//! Which link leads to each cluster below this one, from the signed route advertisements that the links offer.
//!
//! Every genuine offer is kept, and the route is derived: an offer leads somewhere only if it is the newest that its
//! name has ever shown here, its certificate is good, and its parent is reached over the same link. So a relay gains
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
        ClusterName, Code, Credential, KeyId, ProcessId, Reason, RouteAdvertisement, RouteVerifier, payload::Delta,
    },
};

mod contest;

use contest::Contest;

/// How long the subtree of a cluster that has moved is still reached the old way, while its advertisements follow.
const LEAVING_FOR: Duration = Duration::from_secs(10);

struct Offer {
    link: LinkId,
    advertisement: RouteAdvertisement,
    /// Whether its certificate was good when it was last judged.
    is_admitted: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Way {
    link: LinkId,
    depth: usize,
    process: ProcessId,
    epoch: u64,
}

/// Kept after its last offer has gone, as the floor is what makes an old advertisement worthless, until its key is
/// revoked.
struct Entry {
    key: KeyId,
    /// The highest epoch that a holder has shown with this key.
    floor: u64,
    /// The process that has the name. `None` when the floor comes from the store.
    holder: Option<ProcessId>,
    offers: Vec<Offer>,
    way: Option<Way>,
    /// The link that led here before a move.
    leaving: Option<(LinkId, Instant)>,
    contest: Option<Box<Contest>>,
}

impl Entry {
    fn new(key: KeyId, floor: u64) -> Self {
        Self { key, floor, holder: None, offers: Vec::new(), way: None, leaving: None, contest: None }
    }

    /// Says whether any offer is judged otherwise than before.
    fn rejudge(&mut self, name: &ClusterName, verifier: &impl RouteVerifier) -> bool {
        let mut is_changed = false;
        for offer in &mut self.offers {
            let is_admitted = verifier.admit(name, &offer.advertisement.credential).is_ok();
            is_changed |= std::mem::replace(&mut offer.is_admitted, is_admitted) != is_admitted;
        }
        is_changed
    }

    fn is_revoked(&self, name: &ClusterName, verifier: &impl RouteVerifier) -> bool {
        let ageless = Credential { key: self.key, issuer: self.key, expires: u64::MAX };
        verifier.admit(name, &ageless).is_err_and(|reason| reason.code == Code::REMOVED)
    }

    fn is_held_by(&self, advertisement: &RouteAdvertisement) -> bool {
        self.holder == Some(advertisement.claim.process) && self.key == advertisement.credential.key
    }

    /// Whether a process other than the holder is new enough to take the name, should the holder be gone.
    fn would_yield_to(&self, advertisement: &RouteAdvertisement) -> bool {
        let epoch = advertisement.claim.epoch;
        self.key != advertisement.credential.key || epoch > self.floor || (epoch == self.floor && self.holder.is_none())
    }

    fn advertisement(&self) -> Option<&RouteAdvertisement> {
        let way = self.way?;
        self.offers.iter().find(|offer| offer.link == way.link).map(|offer| &offer.advertisement)
    }
}

pub enum Outcome {
    /// A notice for a link that may not be the route to its target.
    Send(LinkId, ClusterMessage),
    /// A second living process with this name, below this parent, has been refused.
    Conflict(ClusterName, ClusterName),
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
    outcomes: VecDeque<Outcome>,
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
            outcomes: VecDeque::new(),
            routed: 0,
            changed_children: Vec::new(),
        }
    }

    pub fn verifier(&self) -> &N {
        &self.verifier
    }

    pub fn link_to(&self, name: &ClusterName) -> Option<LinkId> {
        Some(self.entries.get(name)?.way?.link)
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
            // A loop has brought it round. The paths will show the loop to its members.
            return;
        }
        self.remove_offer(link, &name);
        self.below.entry(link).or_default().entry(advertisement.claim.parent.clone()).or_default().insert(name.clone());
        let entry =
            self.entries.entry(name.clone()).or_insert_with(|| Entry::new(advertisement.credential.key, 0).into());
        if entry.is_held_by(&advertisement) {
            entry.floor = entry.floor.max(advertisement.claim.epoch);
        } else {
            entry.contest.take_if(|contest| contest.is_resting());
        }
        entry.offers.reserve_exact(1);
        entry.offers.push(Offer { link, advertisement, is_admitted: false });
        entry.rejudge(&name, &self.verifier);
        self.settle([name], None, now);
    }

    /// Withdraws one link's offers of a name and of all below it.
    pub fn handle_gone(&mut self, link: LinkId, name: &ClusterName, reason: &Reason, now: Instant) {
        if *name == self.own_name {
            // The end of a loop. The child that says so hangs below this name too, and has not gone.
            return;
        }
        let (mut names, mut next) = (vec![name.clone()], 0);
        while let Some(gone) = names.get(next).cloned() {
            self.remove_offer(link, &gone);
            names.extend(self.below.get_mut(&link).and_then(|below| below.remove(&gone)).into_iter().flatten());
            next += 1;
        }
        self.settle(names, Some((name, reason)), now);
    }

    pub fn handle_link_down(&mut self, link: LinkId, child: &ClusterName, reason: &Reason, now: Instant) {
        self.handle_gone(link, child, reason, now);
        let strays: Vec<_> = self.below.remove(&link).into_iter().flat_map(BTreeMap::into_values).flatten().collect();
        strays.iter().for_each(|name| self.remove_offer(link, name));
        self.settle(strays, None, now);
    }

    /// Judges every certificate again, after a new trust bundle or time. Only the routes that this changes are derived
    /// anew.
    pub fn handle_trust(&mut self, now: Instant) {
        let mut changed = Vec::new();
        self.entries.retain(|name, entry| {
            changed.extend(entry.rejudge(name, &self.verifier).then(|| name.clone()));
            !entry.offers.is_empty() || !entry.is_revoked(name, &self.verifier)
        });
        self.settle(changed, None, now);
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
            let left = entry.leaving.take_if(|(_, until)| *until <= now);
            let left_behind: Vec<_> = self.children(&name, left.map(|(link, _)| link)).collect();
            self.end_round(&name, now);
            self.settle(std::iter::once(name).chain(left_behind), None, now);
        }
    }

    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        self.outcomes.pop_front()
    }

    /// Starts the export afresh, for a parent that knows nothing yet.
    pub fn export_all(&mut self) {
        self.export = Export::default();
        for (name, entry) in &self.entries {
            if let Some(way) = entry.way {
                self.export.attached(name, None, way.depth);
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
        let parent = entry.offers.remove(at).advertisement.claim.parent;
        if let Some(below) = self.below.get_mut(&link)
            && below.get_mut(&parent).is_some_and(|names| names.remove(name) && names.is_empty())
        {
            below.remove(&parent);
        }
    }

    /// The way that an offer would give, whoever holds the name.
    fn anchor(&self, entry: &Entry, offer: &Offer) -> Option<Way> {
        let claim = &offer.advertisement.claim;
        let way = |depth| Way { link: offer.link, depth, process: claim.process, epoch: claim.epoch };
        if !offer.is_admitted {
            return None;
        }
        if claim.parent == self.own_name {
            return Some(way(1));
        }
        let parent = self.entries.get(&claim.parent)?;
        let above = parent.way?;
        // A link that the parent is leaving keeps the routes that it has, and gains none.
        let is_kept = parent.leaving.is_some_and(|(link, _)| link == offer.link)
            && entry.way.is_some_and(|current| current == way(current.depth));
        // The limit also ends a ring of advertisements, whose depths would otherwise grow for ever.
        Some(way(above.depth + 1)).filter(|way| (above.link == offer.link || is_kept) && way.depth <= MAX_DEPTH)
    }

    fn anchored<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = (&'a RouteAdvertisement, Way)> {
        entry.offers.iter().filter_map(|offer| Some((&offer.advertisement, self.anchor(entry, offer)?)))
    }

    /// The rival that gets the name when its holder is gone.
    fn heir(&self, entry: &Entry) -> Option<(KeyId, Way)> {
        let rivals = self.anchored(entry).filter(|(rival, _)| !entry.is_held_by(rival) && entry.would_yield_to(rival));
        rivals.map(|(rival, way)| (rival.credential.key, way)).max_by_key(|(_, way)| (way.epoch, way.link))
    }

    fn crown(&mut self, name: &ClusterName, (key, way): (KeyId, Way)) {
        if let Some(entry) = self.entries.get_mut(name) {
            (entry.key, entry.floor, entry.holder, entry.contest) = (key, way.epoch, Some(way.process), None);
            // The process may have moved on already, by an advertisement whose parent is still to come.
            let own = entry.offers.iter().filter(|offer| entry.is_held_by(&offer.advertisement));
            entry.floor = own.map(|offer| offer.advertisement.claim.epoch).fold(way.epoch, u64::max);
        }
    }

    fn holders_way(&self, name: &ClusterName) -> Option<Way> {
        let entry = self.entries.get(name)?;
        let current = self
            .anchored(entry)
            .filter(|(advertisement, way)| entry.is_held_by(advertisement) && way.epoch >= entry.floor);
        let parents_link = |advertisement: &RouteAdvertisement| self.link_to(&advertisement.claim.parent);
        current
            .max_by_key(|(advertisement, way)| (parents_link(advertisement) == Some(way.link), way.link))
            .map(|(_, way)| way)
    }

    /// Derives the routes of `names` again, and of whatever hangs on one that changes.
    fn settle(
        &mut self,
        names: impl IntoIterator<Item = ClusterName>,
        cause: Option<(&ClusterName, &Reason)>,
        now: Instant,
    ) {
        let mut queue: VecDeque<_> = names.into_iter().collect();
        while let Some(name) = queue.pop_front() {
            let mut new = self.holders_way(&name);
            if new.is_none()
                && let Some(heir) = self.entries.get(&name).and_then(|entry| self.heir(entry))
            {
                self.crown(&name, heir);
                new = self.holders_way(&name);
            }
            let Some(entry) = self.entries.get_mut(&name) else { continue };
            let old = std::mem::replace(&mut entry.way, new);
            if old != new {
                let was_leaving = entry.leaving.map(|(link, _)| link);
                match old.zip(new).filter(|(old, new)| old.process == new.process) {
                    Some((old, new)) if old.link == new.link => {}
                    Some((old, _)) => {
                        entry.leaving = Some((old.link, now + LEAVING_FOR));
                        self.timers.insert((now + LEAVING_FOR, name.clone()));
                    }
                    None => entry.leaving = None,
                }
                if old.map(|way| (way.link, way.depth, way.process))
                    != new.map(|way| (way.link, way.depth, way.process))
                {
                    let links = BTreeSet::from([new.map(|way| way.link), old.map(|way| way.link), was_leaving]);
                    queue.extend(links.into_iter().flat_map(|link| self.children(&name, link)));
                }
                self.record(&name, old, new, cause);
            }
            self.review_contest(&name, now);
        }
    }

    fn record(
        &mut self,
        name: &ClusterName,
        old: Option<Way>,
        new: Option<Way>,
        cause: Option<(&ClusterName, &Reason)>,
    ) {
        self.routed = self.routed + usize::from(new.is_some()) - usize::from(old.is_some());
        self.changed_children.extend(old.iter().chain(&new).any(|way| way.depth == 1).then(|| name.clone()));
        let old_depth = old.map(|way| way.depth);
        match new {
            Some(way) => self.export.attached(name, old_depth, way.depth),
            None => {
                let reason = self.why_gone(name, cause);
                self.export.gone(name, old_depth, reason);
            }
        }
    }

    fn why_gone(&self, name: &ClusterName, cause: Option<(&ClusterName, &Reason)>) -> Reason {
        let offers = self.entries.get(name).map_or(&[][..], |entry| &entry.offers);
        let barred = offers.iter().find_map(|offer| self.verifier.admit(name, &offer.advertisement.credential).err());
        match (cause, barred) {
            (Some((gone, reason)), _) if gone == name => reason.clone(),
            (_, Some(barred)) => barred,
            (Some((gone, reason)), _) if reason.code == Code::CUT_OFF && gone != name => reason.clone(),
            (Some((gone, _)), _) => Reason::new(Code::CUT_OFF, format!("cut off, as {gone} above it went offline")),
            (None, _) => Reason::new(Code::CUT_OFF, "cut off, as a cluster above it moved or went offline"),
        }
    }
}
