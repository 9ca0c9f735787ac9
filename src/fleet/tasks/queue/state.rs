//! What is known of a task. [`Spec`] and [`Slot`] are also what is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    fleet::{Span, Timestamp, tasks::types::TaskState, types::Role},
    message::{ClusterName, payload::NoAnswer, task::TaskId},
};

/// What never changes after submission. The request itself is stored apart, and read when it is sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub id: TaskId,
    /// Its place in the order of submission, which the queue gives it.
    pub serial: u64,
    pub user: String,
    pub role: Role,
    /// A viewer could not have sent it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_role: bool,
    pub created: Timestamp,
    pub ttl: Span,
    pub timeout: Span,
    pub destination: String,
    pub method: String,
    pub path: String,
    /// Empty if the URI has none. Release 0.1.0 kept it only in the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    pub request_bytes: usize,
    pub clusters: Vec<ClusterName>,
    /// Of the targets as the caller wrote them, which tells a repeat even after they have come to select other
    /// clusters. Tasks from release 0.1.0 and from custom resources have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub targets_digest: Option<String>,
}

/// A task's latest attempt at one cluster. It is stored only once it differs from [`Slot::first`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub attempt: u32,
    pub serial: u64,
    pub expires: Timestamp,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// It has not run.
    Waiting,
    /// It may have reached this process of the site, and no other.
    Sent {
        process: u64,
    },
    Answered {
        at: Timestamp,
        millis: u64,
        code: u16,
        body_bytes: usize,
        truncated: bool,
    },
    Unanswered {
        at: Timestamp,
        millis: u64,
        state: TaskState,
        why: NoAnswer,
    },
}

impl Slot {
    pub fn first(spec: &Spec) -> Self {
        Self { attempt: 1, serial: spec.serial, expires: spec.created.plus(spec.ttl.0), phase: Phase::Waiting }
    }

    pub fn state(&self) -> TaskState {
        match self.phase {
            Phase::Waiting | Phase::Sent { .. } => TaskState::Pending,
            Phase::Answered { code: 200..300, .. } => TaskState::Done,
            Phase::Answered { .. } => TaskState::Failed,
            Phase::Unanswered { state, .. } => state,
        }
    }

    pub fn ended(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Waiting | Phase::Sent { .. } => None,
            Phase::Answered { at, .. } | Phase::Unanswered { at, .. } => Some(at),
        }
    }

    pub fn body_bytes(&self) -> usize {
        if let Phase::Answered { body_bytes, .. } = self.phase { body_bytes } else { 0 }
    }
}

/// A task with totals that follow its slots, so that no event has to count them.
pub struct Task {
    pub spec: Spec,
    slots: BTreeMap<ClusterName, Slot>,
    counts: BTreeMap<TaskState, usize>,
    answer_bytes: usize,
    last_end: Timestamp,
}

impl Task {
    pub fn new(spec: Spec) -> Self {
        let slots: BTreeMap<_, _> = spec.clusters.iter().map(|name| (name.clone(), Slot::first(&spec))).collect();
        Self {
            counts: [(TaskState::Pending, slots.len())].into(),
            slots,
            answer_bytes: 0,
            last_end: spec.created,
            spec,
        }
    }

    pub fn slots(&self) -> &BTreeMap<ClusterName, Slot> {
        &self.slots
    }

    /// Returns the slot that was there. A cluster that the task does not name gets none.
    pub fn set(&mut self, cluster: &ClusterName, slot: Slot) -> Option<Slot> {
        let place = self.slots.get_mut(cluster)?;
        *self.counts.entry(slot.state()).or_default() += 1;
        *self.counts.entry(place.state()).or_default() -= 1;
        self.counts.retain(|_, count| *count > 0);
        self.answer_bytes = (self.answer_bytes - place.body_bytes()).saturating_add(slot.body_bytes());
        self.last_end = self.last_end.max(slot.ended().unwrap_or_default());
        Some(std::mem::replace(place, slot))
    }

    pub fn counts(&self) -> &BTreeMap<TaskState, usize> {
        &self.counts
    }

    pub fn state(&self) -> TaskState {
        self.counts.keys().next().copied().unwrap_or(TaskState::Done)
    }

    /// When its last result came, unless one is pending.
    pub fn ended(&self) -> Option<Timestamp> {
        (self.state() != TaskState::Pending).then_some(self.last_end)
    }

    pub fn answer_bytes(&self) -> usize {
        self.answer_bytes
    }
}
