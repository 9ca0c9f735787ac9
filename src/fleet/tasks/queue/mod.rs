//! The root's decisions about queued tasks: events and the time go in, calls and writes come out.
//!
//! - A task exists only once it is stored, and an attempt is sent only once "sent to this process" is stored.
//! - `expired` and `cancelled` mean that it did not run. What may have run and cannot be accounted for is `unknown`.
//! - A result is final until a retry, which is a new attempt at the back of the line.
//! - An event costs time for the results that it changes, and never for the other tasks or clusters.
//!
//! The driver calls [`Queue::poll_action`] and [`Queue::poll_write`] after each event.

mod capacity;
mod changes;
mod delivery;
mod lanes;

mod state;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;

pub use capacity::Full;
pub use changes::Changes;
pub use lanes::{Action, Call, WaitReason};
pub use state::{Phase, Slot, Spec, Task};

use super::types::TaskState;
use crate::{
    fleet::Timestamp,
    message::{ClusterName, Code, Reason, payload::NoAnswer, task::TaskId},
};
use capacity::{Load, Unfinished};
use lanes::Lanes;

pub const EXPIRED_OFFLINE: &str = "the TTL ran out while the cluster was offline";

#[derive(Default)]
pub struct Queue {
    tasks: BTreeMap<TaskId, Task>,
    lanes: Lanes,
    /// For each task that is pending, the expiry of each of its attempts.
    expiries: BTreeSet<(Timestamp, TaskId)>,
    ended: BTreeSet<(Timestamp, TaskId)>,
    /// Tasks that are not stored yet count as unfinished.
    unfinished_load: Unfinished,
    ended_load: Load,
    last_serial: u64,
    /// Attempts up to this serial came from the store, which may be older than what the sites have seen.
    inherited_serial: u64,
    unsaved: Changes,
    writing: Option<Changes>,
}

impl Queue {
    /// `restored` says that the tasks come from a backup, since which any that was pending may have run.
    pub fn new(stored: impl IntoIterator<Item = Task>, restored: bool, now: Timestamp) -> Self {
        let mut queue = Self::default();
        for task in stored {
            queue.admit(task);
        }
        queue.inherited_serial = queue.last_serial;
        if restored {
            queue.unsaved.restored = true;
            let why = "the root was restored from a backup, and cannot tell whether the task has run since";
            for id in queue.tasks.keys().cloned().collect::<Vec<_>>() {
                for cluster in queue.pending(&id, |_| true) {
                    queue.give_up(&id, &cluster, TaskState::Unknown, NoAnswer::unknown(Code::STORAGE, why), now);
                }
            }
        }
        queue
    }

    pub fn task(&self, id: &TaskId) -> Option<&Task> {
        self.tasks.get(id)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values()
    }

    pub fn pending_tasks(&self) -> usize {
        self.tasks.len() - self.ended.len()
    }

    /// Whether the store may hold a task that the queue does not, as a write of it is under way or has failed.
    pub fn is_in_doubt(&self, id: &TaskId) -> bool {
        let mut changes = std::iter::once(&self.unsaved).chain(&self.writing);
        !self.tasks.contains_key(id)
            && changes.any(|changes| changes.added.contains_key(id) || changes.forgotten.contains_key(id))
    }

    /// The results of a task that have ended and that the store may not have yet, so that a crash would undo them.
    pub fn unsaved_endings(&self, id: &TaskId) -> BTreeMap<&ClusterName, TaskState> {
        let oldest_first = self.writing.iter().chain([&self.unsaved]);
        let slots = oldest_first.filter_map(|changes| changes.slots.get(id)).flatten();
        let mut states: BTreeMap<_, _> = slots.map(|(cluster, (slot, _))| (cluster, slot.state())).collect();
        states.retain(|_, state| *state != TaskState::Pending);
        states
    }

    /// Whether a task has this id, or will have it once it is stored.
    pub fn knows(&self, id: &TaskId) -> bool {
        let mut changes = std::iter::once(&self.unsaved).chain(&self.writing);
        self.tasks.contains_key(id) || changes.any(|changes| changes.added.contains_key(id))
    }

    /// The task is accepted if it exists after the next write to begin has ended. A known id changes nothing.
    ///
    /// Says how many tasks that had ended were forgotten early to make room.
    pub fn submit(&mut self, mut spec: Spec, request: Bytes) -> Result<usize, Full> {
        if self.knows(&spec.id) {
            return Ok(0);
        }
        let forgotten = self.make_room(&spec)?;
        self.unfinished_load.count(&spec.user, Load::of_new(&spec), true);
        spec.serial = self.next_serial(spec.created);
        self.unsaved.added.insert(spec.id.clone(), (spec, request));
        Ok(forgotten)
    }

    pub fn cancel(&mut self, id: &TaskId, now: Timestamp) {
        self.cancel_at(id, &self.pending(id, |_| true), false, now);
    }

    /// Ends the result at each of `clusters` where it is pending, or with `only_waiting` where it has not been sent.
    pub fn cancel_at(
        &mut self,
        id: &TaskId,
        clusters: &[ClusterName],
        only_waiting: bool,
        now: Timestamp,
    ) -> Vec<ClusterName> {
        let mut cancelled = Vec::new();
        for cluster in clusters {
            let is_pending = self.slot(id, cluster).is_some_and(|slot| slot.ended().is_none());
            if is_pending && (!only_waiting || self.is_unsent(id, cluster)) {
                let reason = Reason::new(Code::CANCELLED, "the task was cancelled");
                self.withdraw(id, cluster, TaskState::Cancelled, reason, now);
                cancelled.push(cluster.clone());
            }
        }
        cancelled
    }

    /// A new attempt at each of `clusters` whose result is neither pending nor done. Says which those are.
    pub fn retry(
        &mut self,
        id: &TaskId,
        clusters: &[ClusterName],
        ttl: Duration,
        now: Timestamp,
    ) -> Result<Vec<ClusterName>, Full> {
        if let Some(task) = self.task(id).filter(|task| task.ended().is_some()) {
            self.unfinished_load.check(&task.spec, Load::of(task))?;
        }
        let (serial, mut retried) = (self.next_serial(now), Vec::new());
        for cluster in clusters {
            let over =
                self.slot(id, cluster).filter(|slot| !matches!(slot.state(), TaskState::Pending | TaskState::Done));
            if let Some(attempt) = over.and_then(|slot| slot.attempt.checked_add(1)) {
                self.set(
                    id,
                    cluster,
                    Slot { attempt, serial, expires: now.plus(ttl), phase: Phase::Waiting },
                    Bytes::new(),
                );
                retried.push(cluster.clone());
            }
        }
        Ok(retried)
    }

    /// The cluster has left the fleet, and whoever takes its name later must not get its tasks.
    pub fn handle_removed(&mut self, cluster: &ClusterName, now: Timestamp) {
        self.handle_offline(cluster);
        while let Some(id) = self.lanes.first(cluster).cloned() {
            let reason = Reason::new(Code::REMOVED, "the cluster was removed from the fleet");
            self.withdraw(&id, cluster, TaskState::Cancelled, reason, now);
        }
    }

    pub fn poll_deadline(&self) -> Option<Timestamp> {
        let expiry = self.expiries.first().map(|(expires, _)| *expires);
        [expiry, self.next_forgetting(), self.lanes.next_retry()].into_iter().flatten().min()
    }

    /// May be called at any time, and should be once a minute, in case the clock has been set.
    pub fn handle_deadline(&mut self, now: Timestamp) {
        while let Some((expires, id)) = self.expiries.first().filter(|(expires, _)| *expires <= now).cloned() {
            self.expiries.remove(&(expires, id.clone()));
            for cluster in self.pending(&id, |slot| slot.expires <= now) {
                // The TTL is for starting. What has been started has its own timeout.
                if !self.lanes.is_running(&cluster, &id) {
                    self.expire(&id, &cluster, now);
                }
            }
        }
        while self.next_forgetting().is_some_and(|due| due <= now) {
            self.forget_oldest();
        }
        self.lanes.end_backoffs(now);
    }

    /// What to store next. Each write needs one [`Queue::handle_written`] before there is another.
    pub fn poll_write(&mut self) -> Option<&Changes> {
        if self.writing.is_some() || self.unsaved.is_empty() {
            return None;
        }
        Some(self.writing.insert(std::mem::take(&mut self.unsaved)))
    }

    /// A write that failed may have applied all the same.
    pub fn handle_written(&mut self, succeeded: bool, now: Timestamp) {
        let Some(changes) = self.writing.take() else { return };
        for (spec, _) in changes.added.values() {
            self.unfinished_load.count(&spec.user, Load::of_new(spec), false);
        }
        if !succeeded {
            return self.unsaved.take_back(changes);
        }
        for (spec, _) in changes.added.into_values() {
            self.admit(Task::new(spec));
        }
        for (cluster, turn) in changes.senders {
            self.send(&cluster, turn, now);
        }
    }

    /// Starts from the clock, so that it goes on growing after the store has gone back in time.
    fn next_serial(&mut self, now: Timestamp) -> u64 {
        self.last_serial = self.last_serial.saturating_add(1).max(now.unix().as_micros() as u64);
        self.last_serial
    }

    fn slot(&self, id: &TaskId, cluster: &ClusterName) -> Option<&Slot> {
        self.tasks.get(id)?.slots().get(cluster)
    }

    fn pending(&self, id: &TaskId, wanted: impl Fn(&Slot) -> bool) -> Vec<ClusterName> {
        let slots = self.tasks.get(id).into_iter().flat_map(Task::slots);
        slots.filter(|(_, slot)| slot.ended().is_none() && wanted(slot)).map(|(name, _)| name.clone()).collect()
    }

    fn admit(&mut self, task: Task) {
        let id = task.spec.id.clone();
        for (cluster, slot) in task.slots() {
            self.last_serial = self.last_serial.max(slot.serial);
            if slot.ended().is_none() {
                self.expiries.insert((slot.expires, id.clone()));
                self.lanes.join(cluster, slot.serial, &id);
            }
        }
        self.tasks.insert(id.clone(), task);
        self.count(&id, true);
    }

    /// Adds a task to the totals or takes it out of them, around each change.
    fn count(&mut self, id: &TaskId, counted: bool) {
        let Some(task) = self.tasks.get(id) else { return };
        match (task.ended(), Load::of(task)) {
            (None, load) => self.unfinished_load.count(&task.spec.user, load, counted),
            (Some(_), load) => self.ended_load = if counted { self.ended_load + load } else { self.ended_load - load },
        }
        match task.ended() {
            Some(ended) if counted => {
                self.ended.insert((ended, id.clone()));
                for slot in task.slots().values() {
                    self.expiries.remove(&(slot.expires, id.clone()));
                }
            }
            Some(ended) => drop(self.ended.remove(&(ended, id.clone()))),
            None => {}
        }
    }

    /// The one place where a slot changes.
    fn set(&mut self, id: &TaskId, cluster: &ClusterName, slot: Slot, body: Bytes) {
        self.count(id, false);
        let old = self.tasks.get_mut(id).and_then(|task| task.set(cluster, slot.clone()));
        self.count(id, true);
        let Some(old) = old else { return };
        match (old.ended(), slot.ended()) {
            (None, Some(_)) => self.lanes.leave(cluster, old.serial, id),
            (Some(_), None) => {
                self.expiries.insert((slot.expires, id.clone()));
                self.lanes.join(cluster, slot.serial, id);
            }
            _ => {}
        }
        self.unsaved.slots.entry(id.clone()).or_default().insert(cluster.clone(), (slot, body));
    }

    fn set_phase(&mut self, id: &TaskId, cluster: &ClusterName, phase: Phase, body: Bytes) {
        if let Some(slot) = self.slot(id, cluster).map(|slot| Slot { phase, ..*slot }) {
            self.set(id, cluster, slot, body);
        }
    }

    fn give_up(&mut self, id: &TaskId, cluster: &ClusterName, state: TaskState, why: NoAnswer, now: Timestamp) {
        self.set_phase(id, cluster, Phase::Unanswered { at: now, millis: 0, state, why }, Bytes::new());
    }

    fn is_unsent(&self, id: &TaskId, cluster: &ClusterName) -> bool {
        self.slot(id, cluster).is_some_and(|slot| slot.phase == Phase::Waiting) || self.lanes.is_saving(cluster, id)
    }

    /// Ends a pending attempt as `state` if it cannot have run, and as unknown if it can.
    fn withdraw(&mut self, id: &TaskId, cluster: &ClusterName, state: TaskState, reason: Reason, now: Timestamp) {
        if self.is_unsent(id, cluster) {
            return self.give_up(id, cluster, state, NoAnswer::not_run(reason), now);
        }
        let why = NoAnswer::unknown(reason.code, format!("{reason} after it was sent, and before the site answered"));
        self.give_up(id, cluster, TaskState::Unknown, why, now);
    }

    fn expire(&mut self, id: &TaskId, cluster: &ClusterName, now: Timestamp) {
        let waiting = self.is_unsent(id, cluster);
        let text = match self.lanes.wait_reason(cluster, id) {
            WaitReason::Offline if waiting => EXPIRED_OFFLINE.to_owned(),
            WaitReason::Fault(reason) if waiting => {
                format!("the TTL ran out: {reason}")
            }
            _ => "the TTL ran out".to_owned(),
        };
        self.withdraw(id, cluster, TaskState::Expired, Reason::new(Code::TIMEOUT, text), now);
    }
}
