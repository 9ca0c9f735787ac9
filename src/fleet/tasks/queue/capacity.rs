//! How much the queue holds, and when a task that has ended is forgotten.

use std::{
    collections::BTreeMap,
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

/// The load of the tasks that have not ended, in all and by user.
#[derive(Default)]
pub(super) struct Unfinished {
    pub total: Load,
    by_user: BTreeMap<String, Load>,
}

impl Unfinished {
    pub fn count(&mut self, user: &str, load: Load, is_added: bool) {
        for sum in [&mut self.total, self.by_user.entry(user.to_owned()).or_default()] {
            *sum = if is_added { *sum + load } else { *sum - load };
        }
    }

    /// Whether `more` fits for the user of `spec`. This is the rule of `admission`, for a load that is stored and has
    /// three measures: a user may have half of what the others leave, and a tenth is kept for admins.
    pub fn check(&self, spec: &Spec, more: Load) -> Result<(), Full> {
        let total = self.total + more;
        total.check().map_err(|limit| Full { share: "", limit })?;
        if spec.role == Role::Admin {
            return Ok(());
        }
        let own = self.by_user.get(&spec.user).copied().unwrap_or_default() + more;
        let reserve = Load { tasks: total.tasks / 9, results: total.results / 9, bytes: total.bytes / 9 };
        let checked = (total + own).check().and((total + reserve).check());
        checked.map_err(|limit| Full { share: "your share, at most half of ", limit })
    }

    /// Whether an answer of this length can be kept. Those of an admin always are.
    pub fn has_room_for_answer(&self, spec: &Spec, bytes: usize) -> bool {
        spec.role == Role::Admin || self.check(spec, Load { bytes, ..Load::default() }).is_ok()
    }
}

impl Queue {
    /// Forgets the tasks that ended longest ago until the new one fits, and says how many that took.
    pub(super) fn make_room(&mut self, spec: &Spec) -> Result<usize, Full> {
        self.unfinished_load.check(spec, Load::of_new(spec))?;
        let unfinished = self.unfinished_load.total + Load::of_new(spec);
        let mut forgotten = 0;
        while (unfinished + self.ended_load).check().is_err() && self.forget_oldest() {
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
