//! How much the queue holds, and when a task that has ended is forgotten.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

use super::{Queue, Spec, Task};
use crate::{
    fleet::{Timestamp, types::Role},
    limits::MIB,
};

pub const KEPT_FOR: Duration = Duration::from_secs(7 * 86_400);
/// The answers of one task together.
pub const MAX_ANSWERS_BYTES: usize = 64 * MIB;
const MAX_LOAD: Load = Load { tasks: 100_000, results: 1_000_000, bytes: 1024 * MIB };

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the unfinished tasks would pass {share}the limit of {limit}; wait for some to end, or cancel some")]
pub struct Full {
    share: &'static str,
    limit: &'static str,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Load {
    tasks: usize,
    results: usize,
    bytes: usize,
}

impl Load {
    pub fn of_new(spec: &Spec) -> Self {
        Self { tasks: 1, results: spec.clusters.len(), bytes: spec.request_bytes }
    }

    pub fn of(task: &Task) -> Self {
        Self::of_new(&task.spec) + Self { bytes: task.answer_bytes(), ..Self::default() }
    }

    fn check(self) -> Result<(), &'static str> {
        match self {
            Self { tasks, .. } if tasks > MAX_LOAD.tasks => Err("100,000 tasks"),
            Self { results, .. } if results > MAX_LOAD.results => Err("1,000,000 results"),
            Self { bytes, .. } if bytes > MAX_LOAD.bytes => Err("1 GiB of requests and answers"),
            _ => Ok(()),
        }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tasks: self.tasks + other.tasks, results: self.results + other.results, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { tasks: self.tasks - other.tasks, results: self.results - other.results, bytes: self.bytes - other.bytes }
    }
}

impl Queue {
    /// Forgets the tasks that ended longest ago until `needed` fits, and says how many that took.
    pub(super) fn make_room(&mut self, needed: Load, role: Role) -> Result<usize, Full> {
        let unfinished = self.unfinished_load + needed;
        unfinished.check().map_err(|limit| Full { share: "", limit })?;
        // No user may fill the queue and so lock the admins out of it.
        if role != Role::Admin {
            (unfinished + unfinished).check().map_err(|limit| Full { share: "half of ", limit })?;
        }
        let mut forgotten = 0;
        while (self.unfinished_load + self.ended_load + needed).check().is_err() && self.forget_oldest() {
            forgotten += 1;
        }
        Ok(forgotten)
    }

    pub(super) fn next_forgetting(&self) -> Option<Timestamp> {
        self.ended.first().map(|(ended, _)| ended.plus(KEPT_FOR))
    }

    pub(super) fn forget_oldest(&mut self) -> bool {
        let Some((_, id)) = self.ended.pop_first() else { return false };
        if let Some(task) = self.tasks.remove(&id) {
            self.ended_load = self.ended_load - Load::of(&task);
            self.unsaved.slots.remove(&id);
            self.unsaved.forgotten.insert(id, task.spec.clusters);
        }
        true
    }
}
