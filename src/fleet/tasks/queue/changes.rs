//! What the queue wants stored, in one atomic write.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Slot, Spec};
use crate::message::{ClusterName, task::TaskId};

/// Applied in the order of its fields. A later change of a slot replaces an earlier, so an outage costs no memory.
#[derive(Clone, Default)]
pub struct Changes {
    /// Tasks to delete, with the clusters that may have a slot or an answer stored.
    pub forgotten: BTreeMap<TaskId, Vec<ClusterName>>,
    /// New tasks, each with its encoded request.
    pub added: BTreeMap<TaskId, (Spec, Bytes)>,
    /// Each with the body of its answer.
    pub slots: BTreeMap<TaskId, BTreeMap<ClusterName, (Slot, Bytes)>>,
    /// Deletes the mark that a restore left.
    pub restored: bool,
    /// The lanes that send once this is stored, with the turn at which each began to wait.
    pub(super) senders: BTreeMap<ClusterName, u64>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.forgotten.is_empty() && self.added.is_empty() && self.slots.is_empty() && !self.restored
    }

    /// Puts a write that failed back in front of these. Its new tasks are refused, and deleted in case it did apply.
    pub(super) fn take_back(&mut self, failed: Self) {
        for (id, slots) in failed.slots.into_iter().filter(|(id, _)| !self.forgotten.contains_key(id)) {
            let later = self.slots.insert(id.clone(), slots);
            self.slots.entry(id).or_default().extend(later.into_iter().flatten());
        }
        for (id, clusters) in failed.forgotten {
            self.forgotten.entry(id).or_default().extend(clusters);
        }
        for id in failed.added.into_keys() {
            self.forgotten.entry(id).or_default();
        }
        for (cluster, turn) in failed.senders {
            self.senders.entry(cluster).or_insert(turn);
        }
        self.restored |= failed.restored;
    }
}
