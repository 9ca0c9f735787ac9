//! A rollout's own state, and which revision that means for each cluster.
//!
//! A cluster's wanted revision is never queued. It is worked out anew whenever the rollout or the cluster changes, so one
//! that was offline goes straight to the last.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    clusters::{Clusters, Presence},
    placement::{GoAhead, Placement},
    policy::{OnFailure, Policy},
    protocol::{Attempt, Offer, Staging, Target, Terms},
    state::RolloutState,
};
use crate::message::ClusterName;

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
    pub(super) fn has_reached(&self, wave: Option<u32>) -> bool {
        self.state == RolloutState::Complete || (self.is_running() && wave.is_some_and(|wave| wave <= self.wave))
    }

    pub(super) fn is_open(&self, name: &ClusterName, fleet: &impl Clusters<R>) -> bool {
        self.policy.windows.is_empty() || self.policy.windows.iter().any(|window| fleet.is_open(name, window))
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub(super) fn next_serial(&mut self, now: Duration) {
        self.serial = self.serial.saturating_add(1).max(now.as_millis() as u64);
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
            false => placement.derived.wanted.as_ref() == Some(target) && attempt.number > placement.excused,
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
    pub(super) fn decide<X: Clone>(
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
        let may_start = fleet.presence(name) == Some(Presence::Online)
            && !fleet.is_in_maintenance(name)
            && !is_paused
            && (is_rollback || self.is_open(name, fleet));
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
        if let Some(offer) = placement.offer.take_if(|_| is_ready && may_start && fleet.has_turn(name)) {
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
