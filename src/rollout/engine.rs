//! The root's end of a rollout: which revision each cluster should run, and when it may start that.
//!
//! A cluster's wanted revision is never queued. It is worked out anew from the rollout's state whenever that or the
//! cluster changes, so one that was offline goes straight to the last.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    placement::{GoAhead, Placement, Shown},
    policy::{OnFailure, Policy},
    protocol::{Attempt, Offer, Order, Phase, Removal, Staging, Status, Target, Terms},
    state::{ClusterState, RolloutState},
    window::Window,
};
use crate::{message::ClusterName, selector::Labels};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Online,
    /// It was online under the last leader, and has had no time yet to attach to this one.
    Expected,
    Offline,
}

/// What a rollout needs to know of the fleet. When an answer about a cluster changes, call [`Rollout::review`].
pub trait Clusters<R> {
    fn names(&self) -> Vec<ClusterName>;
    /// `None` if it has left the fleet.
    fn presence(&self, cluster: &ClusterName) -> Option<Presence>;
    fn labels(&self, cluster: &ClusterName) -> Option<&Labels>;
    fn is_in_maintenance(&self, cluster: &ClusterName) -> bool;
    fn is_open(&self, cluster: &ClusterName, window: &Window) -> bool;
    /// A hash of the cluster's values for the revision, or `None` if that does not target it.
    fn inputs(&self, cluster: &ClusterName, revision: &R) -> Option<u64>;
    /// Why the cluster cannot be given the revision.
    fn obstacle(&self, cluster: &ClusterName, revision: &R) -> Option<&str>;
    /// Whether the revision is still stored.
    fn knows(&self, revision: &R) -> bool;
}

/// Why a rollout waits or has stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    Failures {
        count: usize,
        first: ClusterName,
        error: String,
    },
    AllSkipped,
    /// In the driver's own words.
    Other(String),
    PausedBy(String),
    AwaitsPromotion,
    Silent {
        count: usize,
        first: ClusterName,
    },
    NoCanary,
    Restored,
}

/// All of a rollout that is not about one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head<R> {
    pub revision: R,
    /// The last revision whose rollout was completed.
    pub completed: Option<R>,
    pub policy: Policy,
    pub started: Duration,
    /// The last wave that has begun, from 0.
    pub wave: u32,
    /// The one that newcomers join.
    pub last_wave: u32,
    pub is_deleted: bool,
    pub(super) state: RolloutState,
    pub(super) cause: Option<Cause>,
    /// Grows with each start or retry. It comes from the clock, so it also grows across a restore.
    pub(super) serial: u64,
    /// A cluster whose last attempt belongs to a later rollout than this is ahead of `completed`, and stays there.
    pub(super) completed_serial: u64,
    pub(super) is_rollback: bool,
    pub(super) is_restored: bool,
}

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

impl<R> Head<R> {
    pub fn state(&self) -> RolloutState {
        if self.is_restored { RolloutState::Paused } else { self.state }
    }

    /// The same, but for the pause that a restore brings.
    pub fn own_state(&self) -> RolloutState {
        self.state
    }

    pub fn cause(&self) -> Option<&Cause> {
        if self.is_restored { Some(&Cause::Restored) } else { self.cause.as_ref() }
    }

    pub fn is_restored(&self) -> bool {
        self.is_restored
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, RolloutState::Progressing | RolloutState::Paused) && !self.is_restored && !self.is_deleted
    }

    /// The revision whose targets count.
    pub fn targeting(&self) -> &R {
        self.completed.as_ref().filter(|_| self.state == RolloutState::RolledBack).unwrap_or(&self.revision)
    }

    /// Whether a cluster of this wave should have `revision`.
    fn has_reached(&self, wave: Option<u32>) -> bool {
        self.state == RolloutState::Complete || (self.is_running() && wave.is_some_and(|wave| wave <= self.wave))
    }

    pub(super) fn next_serial(&mut self, now: Duration) {
        self.serial = self.serial.saturating_add(1).max(now.as_millis() as u64);
    }
}

impl<R: Clone + PartialEq, X: Clone + PartialEq> Rollout<R, X> {
    /// Call [`Rollout::start`] next.
    pub fn new(revision: R) -> Self {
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
            serial: 0,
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
        if is_found || self.placements.contains_key(cluster) {
            self.edit(cluster, fleet, now, |placement| placement.handle_status(status, |it| fleet.knows(it), now));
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
        if before.is_none_or(|before| Placement { derived: placement.derived.clone(), ..before } != *placement) {
            self.changed.insert(name.clone());
        }
    }

    /// Has every order sent after the next save, also those that have not changed.
    pub(super) fn resend_all(&mut self) {
        self.placements.values_mut().for_each(|placement| placement.derived.ticket = self.next_ticket);
        self.held.extend(self.placements.keys().cloned());
    }

    pub fn show<'a>(
        &'a self,
        name: &ClusterName,
        placement: &'a Placement<R, X>,
        fleet: &impl Clusters<R>,
    ) -> Shown<'a, R> {
        let (head, derived, trouble) = (&self.head, &placement.derived, placement.trouble());
        let is_online = fleet.presence(name) == Some(Presence::Online);
        let failure = placement.failure.as_ref().filter(|it| head.stands(placement, &it.target, it.attempt));
        let error = failure.map(|failure| failure.error.as_str());
        let awaits_wave = head.is_running()
            && !head.has_reached(placement.wave)
            && placement.heading_for().is_none_or(|target| target.revision != head.revision);
        let is_behind = placement.offer.is_some() || awaits_wave;
        let (state, error, note) = match placement.staging() {
            _ if placement.removal.is_some() => {
                (ClusterState::Removing, trouble, (!is_online).then_some("offline; it removes the app when it returns"))
            }
            _ if !derived.is_targeted && error.is_none() => (ClusterState::Untargeted, None, None),
            _ if derived.obstacle.is_some() => (ClusterState::Skipped, derived.obstacle.as_deref(), None),
            _ if placement.is_returning() && trouble.is_none() && is_online => {
                (ClusterState::Progressing, error, Some("going back"))
            }
            _ if placement.is_on_trial() && placement.offer.is_none() => match placement.phase() {
                _ if !is_online => (ClusterState::Progressing, error, Some("offline since its go-ahead")),
                Some(Phase::Soaking) if trouble.is_none() => (ClusterState::Healthy, error, Some("soaking")),
                _ => (ClusterState::Progressing, error, trouble.or(Some("applying"))),
            },
            _ if error.is_some() && placement.offer.is_none() => (ClusterState::Failed, error, trouble),
            _ if is_behind && !is_online => (ClusterState::Deferred, error, Some("offline")),
            _ if is_behind && fleet.is_in_maintenance(name) => (ClusterState::Deferred, error, Some("in maintenance")),
            Some(Staging::Stalled(cause)) => (ClusterState::Deferred, error, Some(cause.as_str())),
            Some(Staging::Ready) if head.state == RolloutState::Paused => {
                (ClusterState::Waiting, error, Some("paused"))
            }
            Some(Staging::Ready) => (ClusterState::Waiting, error, Some("for its window")),
            _ if placement.offer.is_some() => (ClusterState::Progressing, error, Some("fetching")),
            _ if trouble.is_some() => (ClusterState::Degraded, trouble, None),
            _ if awaits_wave => (ClusterState::Waiting, None, Some("for its wave")),
            _ if placement.heading_for().is_some() => (ClusterState::Healthy, None, None),
            _ => (ClusterState::Waiting, None, Some("for the rollout to go on")),
        };
        let wanted = derived.wanted.as_ref().or(placement.heading_for()).map(|target| &target.revision);
        let (wanted, wave) = (wanted.filter(|_| placement.removal.is_none()), placement.wave.map(|wave| wave + 1));
        Shown { state, applied: placement.applied(), wanted, wave, error, note }
    }
}

impl<R: Clone + PartialEq> Head<R> {
    /// Whether a failure still counts. One of `revision` does so until that is started or resumed again.
    pub(super) fn stands<X>(&self, placement: &Placement<R, X>, target: &Target<R>, attempt: Attempt) -> bool {
        match target.revision == self.revision {
            true => {
                attempt.rollout >= self.serial
                    && placement.derived.wanted.as_ref().is_none_or(|it| it == target || it.revision != target.revision)
            }
            false => placement.derived.wanted.as_ref() == Some(target),
        }
    }

    /// What the cluster should run, and under which rollout. `None` leaves it as it is.
    fn wanted<X: Clone>(
        &self,
        name: &ClusterName,
        placement: &Placement<R, X>,
        fleet: &impl Clusters<R>,
    ) -> Option<(Target<R>, u64)> {
        let target = |revision: &R| Some(Target { revision: revision.clone(), inputs: fleet.inputs(name, revision)? });
        if self.has_reached(placement.wave) {
            return Some((target(&self.revision)?, self.serial));
        }
        let is_ahead = placement.go_ahead.as_ref().is_some_and(|it| it.offer.attempt.rollout > self.completed_serial);
        if is_ahead && self.state != RolloutState::RolledBack {
            return None;
        }
        let before = placement.before.as_ref().filter(|_| placement.must_return && !self.is_rollback);
        Some((self.completed.as_ref().and_then(target).or_else(|| target(before?))?, self.completed_serial))
    }

    /// Brings a cluster's offer and go-ahead in line with the rollout.
    fn decide<X: Clone>(
        &self,
        name: &ClusterName,
        placement: &mut Placement<R, X>,
        fleet: &impl Clusters<R>,
        now: Duration,
    ) {
        if placement.derived.is_targeted && placement.removal.is_some() && !self.is_restored {
            // How far the removal has come is unknown, so the site is asked.
            *placement = Placement { last_number: placement.last_number, was_removing: true, ..Placement::default() };
            placement.derived.is_targeted = true;
        }
        let is_active = placement.derived.is_targeted && !self.is_restored;
        let obstacle = fleet.obstacle(name, self.targeting());
        let has_it = placement.heading_for().is_some_and(|target| target.revision == *self.targeting());
        let is_skipped = obstacle.is_some() && !has_it && !placement.must_return;
        placement.derived.obstacle = obstacle.filter(|_| is_skipped).map(str::to_owned);
        placement.wave =
            (placement.derived.is_targeted && !is_skipped).then(|| placement.wave.unwrap_or(self.last_wave));
        let wanted = if is_active && !is_skipped { self.wanted(name, placement, fleet) } else { None };
        placement.derived.wanted = wanted.as_ref().map(|(target, _)| target.clone());

        let is_rollback = placement.must_return
            && wanted.as_ref().is_some_and(|it| it.1 <= self.completed_serial || self.is_rollback);
        let is_paused = self.state == RolloutState::Paused && wanted.as_ref().is_some_and(|it| it.1 == self.serial);
        let windows = &self.policy.windows;
        let may_start = fleet.presence(name) == Some(Presence::Online)
            && !fleet.is_in_maintenance(name)
            && !is_paused
            && (is_rollback || windows.is_empty() || windows.iter().any(|window| fleet.is_open(name, window)));
        let granted = placement.go_ahead.as_ref().map(|it| &it.offer.target);
        // A cluster that is ahead has no wanted revision, so a halt or a newer revision also ends its go-ahead.
        placement.derived.may_send_start &= may_start && granted == placement.derived.wanted.as_ref();

        let is_refused = |target: &Target<R>| {
            let failure = placement.failure.as_ref().filter(|failure| failure.target == *target);
            failure.is_some_and(|failure| self.stands(placement, target, failure.attempt))
                || (!is_rollback && fleet.obstacle(name, &target.revision).is_some())
        };
        let needed = wanted.filter(|(target, _)| placement.heading_for() != Some(target) && !is_refused(target));
        let Some((target, rollout)) = needed else {
            placement.must_return &=
                placement.is_on_trial() || placement.heading_for() != placement.derived.wanted.as_ref();
            return placement.offer = None;
        };
        if placement.offer.as_ref().is_none_or(|offer| offer.target != target || offer.attempt.rollout != rollout) {
            let Policy { soak, deadline, on_failure, .. } = self.policy;
            let soak = if is_rollback && target.revision != self.revision { Duration::ZERO } else { soak };
            let terms = Terms { soak, deadline, rolls_back: on_failure == OnFailure::Rollback, is_rollback };
            placement.offer =
                Some(Offer { attempt: Attempt { rollout, number: placement.next_number(now) }, target, terms });
        }
        let is_ready = placement.staging() == Some(&Staging::Ready) && !placement.derived.has_lost_disk;
        if let Some(offer) = placement.offer.take_if(|_| is_ready && may_start) {
            let healthy = placement.status.as_ref().and_then(|status| status.healthy.as_ref()).map(|it| &it.revision);
            if let Some(healthy) =
                healthy.filter(|healthy| **healthy != offer.target.revision && !placement.must_return)
            {
                placement.before = Some(healthy.clone());
            }
            placement.go_ahead = Some(GoAhead { offer, at: now });
            placement.derived.may_send_start = true;
        }
    }
}
