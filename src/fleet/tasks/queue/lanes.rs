//! Each cluster's line of pending attempts, and how far the first has come: asked about, stored as sent, sent.
//!
//! Every step has a turn that is never reused, so a reply to a step that was given up is recognised and dropped.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use crate::{
    fleet::Timestamp,
    message::{
        ClusterName, Reason,
        task::{Attempt, TaskId, Terms, Ticket},
    },
};

const SHORTEST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub cluster: ClusterName,
    pub turn: u64,
    pub attempt: Attempt,
    /// With terms the order is `Run`, and without them `Ask`.
    pub terms: Option<Terms>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Send it at most once. It needs one `handle_reply`, if only for a timeout, unless it is abandoned.
    Call(Call),
    /// No reply is wanted to the call with this turn.
    Abandon(u64),
}

/// What a pending attempt waits for.
pub enum WaitReason<'a> {
    None,
    Offline,
    Behind(&'a TaskId),
    Fault(&'a Reason),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Step {
    #[default]
    Offline,
    Queued,
    BackingOff(Timestamp),
    Asking(TaskId),
    Saving(TaskId, Ticket),
    Running(TaskId),
}

impl Step {
    fn task(&self) -> Option<&TaskId> {
        match self {
            Self::Asking(id) | Self::Saving(id, _) | Self::Running(id) => Some(id),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Lane {
    /// By serial, and never empty.
    line: BTreeSet<(u64, TaskId)>,
    step: Step,
    turn: u64,
    failures: u32,
    fault: Option<Reason>,
}

#[derive(Default)]
pub(super) struct Lanes {
    lanes: BTreeMap<ClusterName, Lane>,
    online: BTreeSet<ClusterName>,
    /// These two follow the lanes' steps.
    queued: BTreeMap<u64, ClusterName>,
    backing_off: BTreeSet<(Timestamp, ClusterName)>,

    last_turn: u64,
    pub actions: VecDeque<Action>,
}

impl Lanes {
    /// The one place where a step changes. Returns its turn.
    pub fn step_to(&mut self, cluster: &ClusterName, step: Step) -> u64 {
        self.last_turn += 1;
        let Some(lane) = self.lanes.get_mut(cluster) else { return self.last_turn };
        match lane.step {
            Step::Queued => drop(self.queued.remove(&lane.turn)),
            Step::BackingOff(until) => drop(self.backing_off.remove(&(until, cluster.clone()))),
            _ => {}
        }
        match step {
            Step::Queued => drop(self.queued.insert(self.last_turn, cluster.clone())),
            Step::BackingOff(until) => drop(self.backing_off.insert((until, cluster.clone()))),
            _ => {}
        }
        (lane.step, lane.turn) = (step, self.last_turn);
        lane.turn
    }

    /// Starts over with whatever is first in line.
    pub fn restart(&mut self, cluster: &ClusterName) {
        self.step_to(cluster, if self.online.contains(cluster) { Step::Queued } else { Step::Offline });
    }

    pub fn back_off(&mut self, cluster: &ClusterName, fault: Reason, now: Timestamp) {
        let Some(lane) = self.lanes.get_mut(cluster) else { return };
        let backoff = (SHORTEST_BACKOFF * (1 << lane.failures.min(16))).min(LONGEST_BACKOFF);
        (lane.failures, lane.fault) = (lane.failures.saturating_add(1), Some(fault));
        self.step_to(cluster, Step::BackingOff(now.plus(backoff)));
    }

    pub fn join(&mut self, cluster: &ClusterName, serial: u64, id: &TaskId) {
        let lane = self.lanes.entry(cluster.clone()).or_default();
        lane.line.insert((serial, id.clone()));
        if lane.step == Step::Offline {
            self.restart(cluster);
        }
    }

    pub fn leave(&mut self, cluster: &ClusterName, serial: u64, id: &TaskId) {
        let was_first = self.first(cluster) == Some(id);
        let Some(lane) = self.lanes.get_mut(cluster) else { return };
        lane.line.remove(&(serial, id.clone()));
        if !lane.step.task().map_or(was_first, |current| current == id) {
            return;
        }
        if matches!(lane.step, Step::Asking(_) | Step::Running(_)) {
            self.actions.push_back(Action::Abandon(lane.turn));
        }
        (lane.failures, lane.fault) = (0, None);
        if lane.line.is_empty() {
            self.step_to(cluster, Step::Offline);
            self.lanes.remove(cluster);
        } else {
            self.restart(cluster);
        }
    }

    pub fn set_online(&mut self, cluster: &ClusterName, online: bool) {
        if online {
            self.online.insert(cluster.clone())
        } else {
            self.online.remove(cluster)
        };
        // A call that is out gets its own reply, whatever has become of the link.
        if self.lanes.get(cluster).is_some_and(|lane| lane.step.task().is_none()) {
            self.restart(cluster);
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &ClusterName> {
        self.lanes.keys()
    }

    pub fn first(&self, cluster: &ClusterName) -> Option<&TaskId> {
        self.lanes.get(cluster)?.line.first().map(|(_, id)| id)
    }

    pub fn step_at(&self, cluster: &ClusterName, turn: u64) -> Option<Step> {
        self.lanes.get(cluster).filter(|lane| lane.turn == turn).map(|lane| lane.step.clone())
    }

    pub fn is_running(&self, cluster: &ClusterName, id: &TaskId) -> bool {
        self.lanes.get(cluster).is_some_and(|lane| matches!(&lane.step, Step::Running(running) if running == id))
    }

    pub fn is_saving(&self, cluster: &ClusterName, id: &TaskId) -> bool {
        self.lanes.get(cluster).is_some_and(|lane| matches!(&lane.step, Step::Saving(saving, _) if saving == id))
    }

    pub fn next_queued(&self) -> Option<ClusterName> {
        self.queued.values().next().cloned()
    }

    pub fn next_retry(&self) -> Option<Timestamp> {
        self.backing_off.first().map(|(until, _)| *until)
    }

    pub fn end_backoffs(&mut self, now: Timestamp) {
        while let Some((_, cluster)) = self.backing_off.first().filter(|(until, _)| *until <= now).cloned() {
            self.restart(&cluster);
        }
        // A backoff can end this late only if the clock was set back.
        while let Some((_, cluster)) =
            self.backing_off.last().filter(|(until, _)| until.since(now) > LONGEST_BACKOFF).cloned()
        {
            self.restart(&cluster);
        }
    }

    pub fn wait_reason(&self, cluster: &ClusterName, id: &TaskId) -> WaitReason<'_> {
        match (self.first(cluster), self.lanes.get(cluster).and_then(|lane| lane.fault.as_ref())) {
            _ if !self.online.contains(cluster) => WaitReason::Offline,
            (Some(first), _) if first != id => WaitReason::Behind(first),
            (_, Some(fault)) => WaitReason::Fault(fault),
            _ => WaitReason::None,
        }
    }
}
