//! A rollout as a whole: who is in which wave, when a wave passes or the rollout stops, and what operators can do to it.

use std::time::Duration;

use super::{
    clusters::{Clusters, Presence},
    engine::Rollout,
    head::Cause,
    placement::{Failure, Placement},
    policy::{Amount, OnFailure, Policy, Wave},
    protocol::{Attempt, Staging},
    state::RolloutState,
};
use crate::{message::ClusterName, selector::LabelSelector};

/// What a cluster means for its wave.
#[derive(PartialEq)]
enum Standing {
    Passed,
    Failed,
    Busy,
    /// Past its deadline without a word since its go-ahead. The revision may have cut it off.
    Silent,
    Deferred,
}

#[derive(Default)]
struct Tally {
    members: usize,
    failures: Vec<ClusterName>,
    silent: Vec<ClusterName>,
    /// Those that have been degraded for as long as they had to become healthy.
    long_degraded: Vec<ClusterName>,
    is_busy: bool,
    has_verdict: bool,
    has_later_wave: bool,
    /// Of a later wave, and able to start now.
    first_available: Option<ClusterName>,
}

fn is_available<R>(name: &ClusterName, fleet: &impl Clusters<R>) -> bool {
    fleet.presence(name).is_some_and(|presence| presence != Presence::Offline) && !fleet.is_in_maintenance(name)
}

impl<R: Clone + PartialEq, X: Clone + PartialEq> Rollout<R, X> {
    /// Takes over from any rollout that is under way.
    pub fn start(&mut self, revision: R, policy: Policy, fleet: &impl Clusters<R>, now: Duration) {
        self.begin(revision, policy, false, fleet, now);
    }

    /// Goes back to a revision that was once completed. If that fails too, the rollout only halts.
    pub fn roll_back_to(&mut self, revision: R, policy: Policy, fleet: &impl Clusters<R>, now: Duration) {
        self.begin(revision, policy, true, fleet, now);
    }

    fn begin(&mut self, revision: R, policy: Policy, is_rollback: bool, fleet: &impl Clusters<R>, now: Duration) {
        let head = &mut self.head;
        // What a backup calls completed may be far behind the sites.
        if head.is_restored || head.is_deleted {
            head.completed = None;
        }
        head.next_serial(now);
        if is_rollback {
            self.placements.values_mut().for_each(|placement| placement.must_return = placement.may_have_objects());
            let is_at_once = policy.waves.first().is_none_or(|wave| *wave == Wave::Amount(Amount::Percent(100)));
            head.completed.take_if(|completed| *completed != revision);
            // As when a rollout fails, one cluster that cannot go back keeps no other from it.
            if is_at_once {
                (head.completed, head.completed_serial) = (Some(revision.clone()), head.serial);
            }
        }
        (head.revision, head.policy, head.started, head.is_rollback) = (revision, policy, now, is_rollback);
        (head.state, head.cause, head.is_deleted) = (RolloutState::Progressing, None, false);
        self.plan(fleet, now);
    }

    /// Attempts that have begun keep their terms.
    pub fn set_policy(&mut self, policy: Policy, fleet: &impl Clusters<R>, now: Duration) {
        let has_new_waves = self.head.policy.waves != policy.waves;
        self.head.policy = policy;
        if has_new_waves && self.head.is_running() { self.plan(fleet, now) } else { self.review_all(fleet, now) }
    }

    /// How many there are, but for empty ones at the end.
    pub fn waves(&self) -> u32 {
        self.placements.values().filter_map(|placement| placement.wave).fold(self.head.wave, u32::max) + 1
    }

    /// Puts each target in a wave, and opens the first.
    fn plan(&mut self, fleet: &impl Clusters<R>, now: Duration) {
        let revision = &self.head.revision;
        let mut rest = fleet.names();
        rest.retain(|name| fleet.inputs(name, revision).is_some() && fleet.obstacle(name, revision).is_none());
        rest.sort_by_cached_key(|name| (!is_available(name, fleet), fleet.has_dependants(name), name.clone()));
        let (total, mut waves) = (rest.len(), Vec::new());
        for wave in &self.head.policy.waves {
            let members: Vec<_> = match wave {
                Wave::Amount(amount) => {
                    let count = amount.rounded_up(total).saturating_sub(total - rest.len());
                    rest.drain(..count.min(rest.len())).collect()
                }
                Wave::Selector(selector) => {
                    let selector = selector.parse::<LabelSelector>().ok();
                    let matches = |name: &mut ClusterName| {
                        selector.as_ref().zip(fleet.labels(name)).is_some_and(|(it, labels)| it.matches(labels))
                    };
                    rest.extract_if(.., matches).collect()
                }
            };
            // An empty canary stays, so that a wrong selector holds the rollout and does not skip the test.
            if waves.is_empty() || !members.is_empty() {
                waves.push(members);
            }
        }
        if !self.head.policy.waves.contains(&Wave::Amount(Amount::Percent(100))) {
            waves.push(rest);
        }
        (self.head.wave, self.head.last_wave) = (0, waves.len() as u32 - 1);
        self.changed.extend(self.placements.iter_mut().filter_map(|(name, it)| it.wave.take().map(|_| name.clone())));
        for (wave, members) in (0..).zip(waves) {
            members.iter().for_each(|name| self.edit(name, fleet, now, |placement| placement.wave = Some(wave)));
        }
        self.review_all(fleet, now);
        self.advance_waves(fleet, now);
    }

    fn standing(
        &self,
        name: &ClusterName,
        placement: &Placement<R, X>,
        fleet: &impl Clusters<R>,
        now: Duration,
    ) -> Standing {
        let head = &self.head;
        let has_failed =
            |it: &Failure<R>| it.target.revision == head.revision && head.stands(placement, &it.target, it.attempt);
        let has_it = placement.heading_for().is_some_and(|target| target.revision == head.revision);
        // A go-ahead far in the future means that the date was set back, which must not hide a silence for that long.
        let is_late = placement.go_ahead.as_ref().is_some_and(|it| now.abs_diff(it.at) >= it.offer.terms.deadline);
        // One that has gone back to an older release is online, and yet can say nothing.
        let is_mute = fleet.obstacle(name, &head.revision).is_some();
        let is_offline = is_mute || fleet.presence(name) == Some(Presence::Offline);
        match placement.staging() {
            _ if placement.failure.as_ref().is_some_and(has_failed) => Standing::Failed,
            _ if has_it && placement.is_on_trial() && is_offline && is_late => Standing::Silent,
            _ if has_it && placement.is_on_trial() => Standing::Busy,
            _ if has_it && placement.trouble().is_none() && !placement.is_returning() => Standing::Passed,
            Some(Staging::Stalled(_)) => Standing::Deferred,
            _ if is_available(name, fleet) && !is_mute => Standing::Busy,
            _ => Standing::Deferred,
        }
    }

    fn tally(&self, fleet: &impl Clusters<R>, now: Duration) -> Tally {
        let (head, mut tally) = (&self.head, Tally::default());
        for (name, placement) in &self.placements {
            let Some(wave) = placement.wave else { continue };
            tally.members += 1;
            if wave > head.wave {
                tally.has_later_wave = true;
                if tally.first_available.is_none()
                    && fleet.presence(name) == Some(Presence::Online)
                    && is_available(name, fleet)
                {
                    tally.first_available = Some(name.clone());
                }
                continue;
            }
            let standing = self.standing(name, placement, fleet, now);
            let has_it = placement.heading_for().is_some_and(|target| target.revision == head.revision);
            let degraded_since = placement.derived.degraded_since.filter(|_| has_it && standing == Standing::Busy);
            if degraded_since.is_some_and(|since| now >= since.max(head.started).saturating_add(head.policy.deadline)) {
                tally.long_degraded.push(name.clone());
            }
            // One that catches up with an earlier wave holds nobody up, but one that has become unhealthy does.
            tally.is_busy |= standing == Standing::Busy && (wave == head.wave || degraded_since.is_some());
            tally.has_verdict |= matches!(standing, Standing::Passed | Standing::Failed);
            match standing {
                Standing::Failed => tally.failures.push(name.clone()),
                Standing::Silent if wave == head.wave => tally.silent.push(name.clone()),
                _ => {}
            }
        }
        tally
    }

    pub(super) fn advance_waves(&mut self, fleet: &impl Clusters<R>, now: Duration) {
        while self.head.is_running() && self.step(fleet, now) {}
    }

    /// Returns whether there may be more to do.
    fn step(&mut self, fleet: &impl Clusters<R>, now: Duration) -> bool {
        let tally = self.tally(fleet, now);
        if !tally.long_degraded.is_empty() {
            tally.long_degraded.iter().for_each(|name| self.fail_degraded(name, fleet, now));
            return true;
        }
        if tally.failures.len() > self.head.policy.max_failures.rounded_down(tally.members) {
            let (count, first) = (tally.failures.len(), tally.failures[0].clone());
            let error = self.placements[&first].failure.as_ref().map(|it| it.error.clone()).unwrap_or_default();
            self.stop(Cause::Failures { count, first, error }, fleet, now);
            return false;
        }
        if tally.members == 0 && self.placements.values().any(|placement| placement.derived.obstacle.is_some()) {
            self.set_state(RolloutState::Halted, Some(Cause::AllSkipped), fleet, now);
            return false;
        }
        if matches!(self.head.cause, Some(Cause::PausedBy(_) | Cause::AwaitsPromotion)) {
            return false;
        }
        if let Some(first) = tally.silent.first().cloned() {
            self.set_state(RolloutState::Paused, Some(Cause::Silent { count: tally.silent.len(), first }), fleet, now);
            return false;
        }
        let lacks_canary = self.head.wave == 0 && !tally.has_verdict && !tally.is_busy;
        let is_counted = matches!(self.head.policy.waves.first(), Some(Wave::Amount(_)));
        if let Some(name) = tally.first_available.filter(|_| lacks_canary && is_counted) {
            self.edit(&name, fleet, now, |placement| placement.wave = Some(0));
            return true;
        }
        self.set_state(RolloutState::Progressing, lacks_canary.then_some(Cause::NoCanary), fleet, now);
        match tally.has_later_wave {
            _ if tally.is_busy || lacks_canary => return false,
            true if self.head.policy.manual => {
                self.set_state(RolloutState::Paused, Some(Cause::AwaitsPromotion), fleet, now)
            }
            _ => self.pass_wave(fleet, now),
        }
        true
    }

    fn fail_degraded(&mut self, name: &ClusterName, fleet: &impl Clusters<R>, now: Duration) {
        let rollout = self.head.serial;
        self.edit(name, fleet, now, |placement| {
            let (error, target) =
                (placement.trouble().unwrap_or_default().to_owned(), placement.derived.wanted.clone());
            let attempt = Attempt { rollout, number: placement.next_number(now) };
            placement.failure = target.map(|target| Failure { attempt, target, error });
            placement.derived.degraded_since = None;
        });
    }

    fn set_state(&mut self, state: RolloutState, cause: Option<Cause>, fleet: &impl Clusters<R>, now: Duration) {
        self.head.cause = cause;
        if std::mem::replace(&mut self.head.state, state) != state {
            self.review_all(fleet, now);
        }
    }

    fn pass_wave(&mut self, fleet: &impl Clusters<R>, now: Duration) {
        let head = &mut self.head;
        (head.state, head.cause) = (RolloutState::Progressing, None);
        match self.placements.values().filter_map(|it| it.wave).filter(|wave| *wave > head.wave).min() {
            Some(next) => head.wave = next,
            None => {
                (head.completed, head.completed_serial) = (Some(head.revision.clone()), head.serial);
                head.state = RolloutState::Complete;
                // A cluster that never went back now goes forward, with its window and its hooks.
                for (name, placement) in
                    self.placements.iter_mut().filter(|(_, it)| it.must_return && !head.is_rollback)
                {
                    placement.must_return = false;
                    self.changed.insert(name.clone());
                }
            }
        }
        self.review_all(fleet, now);
    }

    fn stop(&mut self, cause: Cause, fleet: &impl Clusters<R>, now: Duration) {
        match self.head.policy.on_failure == OnFailure::Halt || self.head.is_rollback {
            true => self.set_state(RolloutState::Halted, Some(cause), fleet, now),
            false => self.go_back(cause, fleet, now),
        }
    }

    /// For a rollout that has had only one revision: each cluster goes back to what it ran before, also after it is
    /// complete, and one that has failed to tries again. Returns false if there is nothing to do.
    pub fn undo(&mut self, why: String, fleet: &impl Clusters<R>, now: Duration) -> bool {
        let (was_undone, head) = (self.head.state == RolloutState::RolledBack, &mut self.head);
        if head.is_restored {
            return false;
        }
        let mut has_work = !was_undone;
        for (name, placement) in self.placements.iter_mut().filter(|(_, it)| it.healthy() == Some(&head.revision)) {
            has_work |= placement.before.is_some() && !placement.is_behind();
            placement.must_return = true;
            placement.excuse_failure_unless(&head.revision);
            self.changed.insert(name.clone());
        }
        if !was_undone {
            (head.completed, head.completed_serial) = (None, 0);
            self.go_back(Cause::Other(why), fleet, now);
        }
        self.review_all(fleet, now);
        has_work
    }

    /// Lets `undo` also take back the clusters that an earlier rollout has given the same revision.
    pub fn inherit(&mut self, earlier: &Self) {
        let took_it = |(_, it): &(_, &Placement<R, X>)| it.healthy() == Some(&self.head.revision);
        for (name, earlier) in earlier.placements.iter().filter(took_it) {
            self.placements.get_mut(name).into_iter().for_each(|it| it.before.clone_from(&earlier.before));
        }
    }

    fn go_back(&mut self, cause: Cause, fleet: &impl Clusters<R>, now: Duration) {
        let head = &mut self.head;
        for (name, placement) in &mut self.placements {
            if placement.go_ahead.as_ref().is_some_and(|it| it.offer.attempt.rollout > head.completed_serial) {
                placement.must_return = true;
                self.changed.insert(name.clone());
            }
        }
        head.completed_serial = head.serial;
        self.set_state(RolloutState::RolledBack, Some(cause), fleet, now);
    }

    /// Returns false unless it was running.
    pub fn halt(&mut self, why: String, fleet: &impl Clusters<R>, now: Duration) -> bool {
        self.head
            .is_running()
            .then(|| self.set_state(RolloutState::Halted, Some(Cause::Other(why)), fleet, now))
            .is_some()
    }

    /// No go-ahead is given until it is resumed. Returns false unless it was running.
    pub fn pause(&mut self, user: &str, fleet: &impl Clusters<R>, now: Duration) -> bool {
        let cause = Cause::PausedBy(user.to_owned());
        self.head.is_running().then(|| self.set_state(RolloutState::Paused, Some(cause), fleet, now)).is_some()
    }

    /// Passes the present wave, whatever it waits for. Returns false unless it was running.
    pub fn promote(&mut self, fleet: &impl Clusters<R>, now: Duration) -> bool {
        self.head.is_running().then(|| self.pass_wave(fleet, now)).is_some()
    }

    /// Goes on after a pause or a restore, and otherwise tries again what has failed.
    pub fn resume(&mut self, fleet: &impl Clusters<R>, now: Duration) {
        let head = &mut self.head;
        match head.state {
            _ if std::mem::take(&mut head.is_restored) => self.resend_all(),
            RolloutState::Paused if head.cause == Some(Cause::AwaitsPromotion) => self.pass_wave(fleet, now),
            RolloutState::Paused => (head.state, head.cause) = (RolloutState::Progressing, None),
            RolloutState::Progressing => {}
            RolloutState::Halted if head.cause != Some(Cause::AllSkipped) => {
                head.next_serial(now);
                (head.state, head.cause, head.started) = (RolloutState::Progressing, None, now);
            }
            RolloutState::Halted | RolloutState::RolledBack => {
                let (revision, policy, is_rollback) = (head.revision.clone(), head.policy.clone(), head.is_rollback);
                self.begin(revision, policy, is_rollback, fleet, now);
            }
            RolloutState::Complete => {
                head.next_serial(now);
                head.completed_serial = head.serial;
            }
        }
        self.review_all(fleet, now);
        self.advance_waves(fleet, now);
    }

    /// Orders every cluster to remove it. The rollout can be dropped once it has no placement left.
    pub fn delete(&mut self, how: &X, fleet: &impl Clusters<R>, now: Duration) {
        (self.head.is_deleted, self.head.is_restored) = (true, false);
        Vec::from_iter(self.placements.keys().cloned())
            .iter()
            .for_each(|name| self.remove(name, how.clone(), fleet, now));
    }
}
