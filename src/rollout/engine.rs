//! The root's end of a rollout: it keeps each cluster's placement current, and says what to store and what to send.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    clusters::Clusters,
    head::Head,
    placement::Placement,
    policy::Policy,
    protocol::{Order, Removal, Staging, Status, Target},
    state::RolloutState,
};
use crate::message::ClusterName;

/// `R` names a revision, and `X` says how to remove.
///
/// The driver stores the head and the placements that [`Rollout::take_changes`] gives. No order leaves before it has
/// been stored, so a new leader knows of every go-ahead.
pub struct Rollout<R, X> {
    pub(super) head: Head<R>,
    pub(super) placements: BTreeMap<ClusterName, Placement<R, X>>,
    /// Those that wait for nothing but the time of day, or whose go-ahead has yet to arrive.
    staged: BTreeSet<ClusterName>,
    stored_head: Option<Head<R>>,
    pub(super) changed: BTreeSet<ClusterName>,
    /// The clusters whose orders wait for a save.
    held: BTreeSet<ClusterName>,
    next_ticket: u64,
    saved_ticket: u64,
}

pub struct Changes<R, X> {
    pub head: Option<Head<R>>,
    /// `None` deletes.
    pub placements: Vec<(ClusterName, Option<Placement<R, X>>)>,
}

impl<R: Clone + PartialEq, X: Clone + PartialEq> Rollout<R, X> {
    /// Call [`Rollout::start`] next.
    pub fn new(revision: R) -> Self {
        Self::after(revision, 0)
    }

    /// The same, for one whose clusters must not mistake it for an earlier one that has had this serial.
    pub fn after(revision: R, serial: u64) -> Self {
        let head = Head {
            revision,
            completed: None,
            policy: Policy::default(),
            started: Duration::ZERO,
            wave: 0,
            last_wave: 0,
            is_deleted: false,
            state: RolloutState::Halted,
            cause: None,
            serial,
            completed_serial: 0,
            is_rollback: false,
            is_restored: false,
        };
        Self { stored_head: None, ..Self::load(head, BTreeMap::new(), false) }
    }

    /// Call [`Rollout::review_all`] next. What comes from a backup sends no order until it is resumed.
    pub fn load(head: Head<R>, placements: BTreeMap<ClusterName, Placement<R, X>>, is_from_backup: bool) -> Self {
        let (staged, changed, held) = Default::default();
        let (stored_head, is_restored) = (Some(head.clone()), head.is_restored || is_from_backup);
        let head = Head { is_restored, ..head };
        Self { head, placements, staged, stored_head, changed, held, next_ticket: 1, saved_ticket: 0 }
    }

    pub fn head(&self) -> &Head<R> {
        &self.head
    }

    pub fn placements(&self) -> &BTreeMap<ClusterName, Placement<R, X>> {
        &self.placements
    }

    /// The clusters that may be waiting for their go-ahead.
    pub fn staged(&self) -> impl Iterator<Item = &ClusterName> {
        self.staged.iter().filter(|name| self.placements.get(*name).is_some_and(|it| it.offer.is_some()))
    }

    pub fn take_changes(&mut self) -> Changes<R, X> {
        let head =
            (self.stored_head.as_ref() != Some(&self.head)).then(|| self.stored_head.insert(self.head.clone()).clone());
        let changed = std::mem::take(&mut self.changed).into_iter();
        Changes { head, placements: changed.map(|name| (name.clone(), self.placements.get(&name).cloned())).collect() }
    }

    /// If orders wait for a save: the ticket to give to `handle_saved` once all changes so far are stored.
    pub fn poll_save(&mut self) -> Option<u64> {
        (!self.held.is_empty()).then(|| {
            self.next_ticket += 1;
            self.next_ticket - 1
        })
    }

    /// Returns the clusters that may now have an order.
    pub fn handle_saved(&mut self, ticket: u64) -> Vec<ClusterName> {
        // It may be that of an earlier rollout of the same name.
        let ticket = ticket.min(self.next_ticket - 1);
        self.saved_ticket = self.saved_ticket.max(ticket);
        let is_saved = |name: &ClusterName| self.placements.get(name).is_none_or(|it| it.derived.ticket <= ticket);
        self.held.extract_if(.., is_saved).collect()
    }

    /// What to send the cluster now. Ask again after each of its statuses, and when it attaches.
    pub fn order(&self, cluster: &ClusterName) -> Option<Order<Target<R>, X>> {
        let is_saved = |placement: &&Placement<R, X>| placement.derived.ticket <= self.saved_ticket;
        // After a restore, a cluster is at most asked what it runs.
        let may_send = |placement: &&Placement<R, X>| !self.head.is_restored || placement.is_unknown();
        self.placements.get(cluster).filter(is_saved).filter(may_send)?.order()
    }

    pub fn handle_status(
        &mut self,
        cluster: &ClusterName,
        status: Status<Target<R>>,
        fleet: &impl Clusters<R>,
        now: Duration,
    ) {
        // After a restore, a cluster may run a revision that the root has no record of having given it.
        let is_found = status.applied.as_ref().is_some_and(|target| fleet.knows(&target.revision));
        let is_new = !self.placements.contains_key(cluster);
        // A deletion holds for it too. With no other cluster left to remove it, the rollout has already ended.
        let others = self.placements.values().take_while(|_| is_new && is_found && self.head.is_deleted);
        let removal = others.filter_map(|other| other.removal.clone()).next();
        if !is_new || (is_found && self.head.is_deleted == removal.is_some()) {
            self.edit(cluster, fleet, now, |placement| {
                placement.handle_status(status, |it| fleet.knows(it), now);
                if let Some((_, how)) = removal {
                    placement.removal = Some((placement.next_number(now), how));
                }
            });
        }
    }

    /// Orders the removal, unless the cluster is targeted. Being targeted again calls it off.
    pub fn remove(&mut self, cluster: &ClusterName, how: X, fleet: &impl Clusters<R>, now: Duration) {
        if self.placements.get(cluster).is_some_and(|it| self.head.is_deleted || !it.is_targeted()) {
            self.edit(cluster, fleet, now, |placement| placement.removal = Some((placement.next_number(now), how)));
        }
    }

    pub fn review(&mut self, cluster: &ClusterName, fleet: &impl Clusters<R>, now: Duration) {
        if self.placements.contains_key(cluster) || self.is_targeted(cluster, fleet) {
            self.edit(cluster, fleet, now, |_| {});
        }
    }

    pub fn review_all(&mut self, fleet: &impl Clusters<R>, now: Duration) {
        let gone = self.placements.keys().filter(|name| fleet.presence(name).is_none()).cloned();
        Vec::from_iter(gone).into_iter().chain(fleet.names()).for_each(|name| self.review(&name, fleet, now));
    }

    /// Call it after any change, and about once a second.
    pub fn advance(&mut self, fleet: &impl Clusters<R>, now: Duration) {
        if !self.head.policy.windows.is_empty() {
            self.staged.clone().iter().for_each(|name| self.review(name, fleet, now));
        }
        self.advance_waves(fleet, now);
    }

    fn is_targeted(&self, cluster: &ClusterName, fleet: &impl Clusters<R>) -> bool {
        !self.head.is_deleted && fleet.inputs(cluster, self.head.targeting()).is_some()
    }

    /// Every change of a placement goes through here, and so is followed by all that it implies.
    pub(super) fn edit(
        &mut self,
        name: &ClusterName,
        fleet: &impl Clusters<R>,
        now: Duration,
        change: impl FnOnce(&mut Placement<R, X>),
    ) {
        let is_targeted = self.is_targeted(name, fleet);
        let before = self.placements.get(name).cloned();
        let placement = self.placements.entry(name.clone()).or_default();
        change(placement);
        placement.derived.is_targeted = is_targeted;
        self.head.decide(name, placement, fleet, now);

        let removed = placement.status.as_ref().and_then(|status| status.removal.as_ref());
        let is_removed = placement.removal.as_ref().is_some_and(|it| removed == Some(&(it.0, Removal::Done)));
        if fleet.presence(name).is_none() || is_removed || !(is_targeted || placement.may_have_objects()) {
            self.placements.remove(name);
            self.staged.remove(name);
            return self.changed.extend(before.map(|_| name.clone()));
        }
        match placement.derived.may_send_start || placement.staging() == Some(&Staging::Ready) {
            true => drop(self.staged.insert(name.clone())),
            false => drop(self.staged.remove(name)),
        }
        let order = placement.order();
        if order.is_some() && before.as_ref().is_none_or(|before| before.order() != order) {
            placement.derived.ticket = self.next_ticket;
            self.held.insert(name.clone());
        }
        if before.is_none_or(|before| !placement.is_stored_as(before)) {
            self.changed.insert(name.clone());
        }
    }

    /// Has every order sent after the next save, also those that have not changed.
    pub(super) fn resend_all(&mut self) {
        self.placements.values_mut().for_each(|placement| placement.derived.ticket = self.next_ticket);
        self.held.extend(self.placements.keys().cloned());
    }
}
