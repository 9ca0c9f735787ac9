//! The states that operators are shown.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RolloutState {
    Progressing,
    Paused,
    Halted,
    RolledBack,
    /// Every wave has passed. Some clusters may be deferred or skipped.
    Complete,
}

impl RolloutState {
    pub fn label(self) -> &'static str {
        ["progressing", "paused", "halted", "rolled-back", "complete"][self as usize]
    }
}

impl fmt::Display for RolloutState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}

/// Those that need attention most come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClusterState {
    Failed,
    /// It was healthy, and no longer is.
    Degraded,
    Drifted,
    Progressing,
    Removing,
    /// It no longer matches the targets, and keeps what it runs.
    Untargeted,
    /// It cannot take the revision.
    Skipped,
    /// It is offline, in maintenance, or its transfer has stalled. It holds nobody up, and catches up later.
    Deferred,
    /// For its wave or its window.
    Waiting,
    Healthy,
}

impl ClusterState {
    pub const ALL: [Self; 10] = [
        Self::Failed,
        Self::Degraded,
        Self::Drifted,
        Self::Progressing,
        Self::Removing,
        Self::Untargeted,
        Self::Skipped,
        Self::Deferred,
        Self::Waiting,
        Self::Healthy,
    ];

    pub fn label(self) -> &'static str {
        [
            "failed",
            "degraded",
            "drifted",
            "progressing",
            "removing",
            "untargeted",
            "skipped",
            "deferred",
            "waiting",
            "healthy",
        ][self as usize]
    }
}

impl fmt::Display for ClusterState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.label())
    }
}
