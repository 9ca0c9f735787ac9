//! A rollout in words and numbers. `command` is the one that steers it: `app` or `upgrade`.

use std::{collections::BTreeMap, fmt};

use tracing::{info, warn};

use crate::{
    fleet::{Refusal, Refused, types::HIDDEN},
    message::ClusterName,
    rollout::{Cause, ClusterState, Head, RolloutState, Shown},
    text,
};

/// In a message. The status has them all.
const NAMES_SHOWN: usize = 10;

pub fn name_some(clusters: &[ClusterName]) -> String {
    text::first_of(clusters, NAMES_SHOWN)
}

pub fn explain(cause: &Cause, command: &str, sees: impl Fn(&ClusterName) -> bool) -> String {
    let named = |count: usize, first: &ClusterName| {
        let first = if sees(first) { first.as_str() } else { HIDDEN };
        if count > 1 { format!("{first} and {} more", count - 1) } else { first.to_owned() }
    };
    match cause {
        Cause::Failures { count, first, error } if sees(first) => {
            format!("it failed at {}: {error}", named(*count, first))
        }
        Cause::Failures { .. } => "it failed at a cluster outside your labels".to_owned(),
        Cause::AllSkipped => format!("no target can take it; mend that and `{command} resume`, or give other targets"),
        Cause::Other(why) => why.clone(),
        Cause::PausedBy(user) => format!("{user} has paused it; `{command} resume` goes on"),
        Cause::AwaitsPromotion => format!("the wave has passed; `{command} promote` starts the next"),
        Cause::Silent { count, first } => format!(
            "nothing has been heard from {} since the go-ahead, so the revision may have cut the link; it goes on when \
             that changes, or with `{command} promote`",
            named(*count, first)
        ),
        Cause::NoCanary => format!(
            "the first wave has no cluster that is online and able to take it; check `--wave`, wait, or `{command} promote`"
        ),
        Cause::Restored => {
            format!("the root was restored from a backup, and the clusters keep what they run; see `{command} resume`")
        }
    }
}

pub fn not_now<R>(rollout: impl fmt::Display, head: &Head<R>, command: &str, action: &str) -> Refusal {
    let state = match head.state() {
        _ if head.is_deleted => "being deleted".to_owned(),
        _ if head.is_restored() => format!("paused after a restore; see `{command} resume`"),
        state @ (RolloutState::Halted | RolloutState::RolledBack) => {
            format!("{state}; `{command} resume` tries it again")
        }
        state => state.to_string(),
    };
    Refused::Conflict.because(format!("there is nothing to {action}: the rollout of {rollout} is {state}"))
}

/// An upgrade has no app.
pub fn log_state(app: Option<&str>, revision: impl fmt::Display, state: RolloutState, reason: Option<String>) {
    match state {
        RolloutState::Halted | RolloutState::RolledBack => {
            warn!(app, %revision, %state, reason, "a rollout has stopped")
        }
        _ => info!(app, %revision, %state, reason, "a rollout has changed its state"),
    }
}

/// How many clusters are in each state, in all and in each wave.
pub struct Tally {
    pub counts: BTreeMap<ClusterState, usize>,
    pub waves: Vec<BTreeMap<ClusterState, usize>>,
}

impl Tally {
    pub fn new(waves: u32) -> Self {
        Self { counts: BTreeMap::new(), waves: vec![BTreeMap::new(); waves as usize] }
    }

    pub fn add<R>(&mut self, shown: &Shown<R>) {
        let wave = shown.wave.and_then(|wave| self.waves.get_mut(wave as usize - 1));
        wave.into_iter().chain([&mut self.counts]).for_each(|counts| *counts.entry(shown.state).or_default() += 1);
    }
}

/// A rollout that will not go on until a person acts.
pub struct Stop {
    pub app: Option<String>,
    /// Of an upgrade.
    pub release: Option<String>,
    /// Tells it from the next attempt.
    pub serial: u64,
    pub state: RolloutState,
    pub cause: Option<String>,
    pub clusters: Vec<ClusterName>,
}

impl Stop {
    /// A pause or a rollback that somebody has asked for is none.
    pub fn of<'a, R>(head: &Head<R>, command: &str, clusters: impl Iterator<Item = &'a ClusterName>) -> Option<Self> {
        let has_stopped = match head.state() {
            RolloutState::Halted => true,
            RolloutState::RolledBack => !matches!(head.cause(), Some(Cause::Other(_))),
            RolloutState::Paused => matches!(head.cause(), Some(Cause::Silent { .. } | Cause::Restored)),
            RolloutState::Progressing | RolloutState::Complete => false,
        };
        (has_stopped && !head.is_deleted).then(|| Self {
            app: None,
            release: None,
            serial: head.serial(),
            state: head.state(),
            cause: head.cause().map(|cause| explain(cause, command, |_| true)),
            clusters: clusters.cloned().collect(),
        })
    }
}
