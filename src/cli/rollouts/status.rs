//! The parts that the status of an app and that of an upgrade have in common.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    api::types::{AppName, ClusterState, ReleaseId, RolloutOptions, RolloutState, Targets, Timestamp},
    message::ClusterName,
    text,
};

pub type Counts = BTreeMap<ClusterState, usize>;

/// What the root gives for a rollout.
pub trait Status: Clone + Serialize + DeserializeOwned {
    fn overview(&self) -> Overview<'_>;
    fn rows(&self) -> impl Iterator<Item = Row<'_>>;
}

/// What is rolled out.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject<'a> {
    App { name: &'a AppName, revision: u32 },
    Deletion { name: &'a AppName, revision: u32 },
    Upgrade { release: ReleaseId, version: &'a str },
}

impl Subject<'_> {
    /// As a sentence names it.
    pub fn name(self) -> String {
        match self {
            Self::App { name, revision } => format!("revision {revision} of {name}"),
            Self::Deletion { name, .. } => format!("the deletion of {name}"),
            Self::Upgrade { release, .. } => format!("the upgrade to release {release}"),
        }
    }

    /// As a summary begins.
    pub fn title(self) -> String {
        match self {
            Self::App { name, revision } | Self::Deletion { name, revision } => format!("{name}: revision {revision}"),
            Self::Upgrade { release, version } => format!("upgrade: release {release} ({})", text::line(version)),
        }
    }

    pub fn status_command(self) -> String {
        match self {
            Self::App { name, .. } | Self::Deletion { name, .. } => format!("app status {name}"),
            Self::Upgrade { .. } => "upgrade status".to_owned(),
        }
    }
}

/// A rollout as a whole.
pub struct Overview<'a> {
    pub subject: Subject<'a>,
    pub state: RolloutState,
    pub reason: Option<&'a str>,
    pub wave: u32,
    pub waves: u32,
    pub targets: &'a Targets,
    pub rollout: &'a RolloutOptions,
    pub user: &'a str,
    pub started: Timestamp,
    pub counts: &'a Counts,
    pub wave_counts: &'a [Counts],
}

impl Overview<'_> {
    pub fn is_deletion(&self) -> bool {
        matches!(self.subject, Subject::Deletion { .. })
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, RolloutState::Progressing | RolloutState::Paused)
    }

    pub fn is_in_wave(&self) -> bool {
        !self.is_deletion() && self.waves > 0 && self.is_open()
    }

    pub fn state_label(&self) -> &'static str {
        if self.is_deletion() { "deleting" } else { self.state.label() }
    }
}

/// One cluster of a rollout.
pub struct Row<'a> {
    pub cluster: &'a ClusterName,
    pub state: ClusterState,
    pub revision: Option<String>,
    pub wanted: Option<String>,
    pub wave: Option<u32>,
    pub error: Option<&'a str>,
    pub note: Option<String>,
}

impl Row<'_> {
    pub fn is_offline(&self) -> bool {
        self.note.as_ref().is_some_and(|note| note.starts_with("offline"))
    }
}
