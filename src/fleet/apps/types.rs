//! The JSON of the operator API for apps. The doc comments are its OpenAPI descriptions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::message::app::{AppName, Drift, DriftMode};
use crate::{
    fleet::{Timestamp, rollouts::types::RolloutOptions, types::Targets},
    message::ClusterName,
    rollout::{ClusterState, RolloutState},
};

/// Each cluster's variables, by its name.
pub type Vars = BTreeMap<ClusterName, BTreeMap<String, String>>;

/// What an app should be. Whatever may be null keeps the value that it had, or for a new app its default.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewApp {
    pub name: AppName,
    /// The objects, as YAML or JSON with any number of documents.
    pub manifests: String,
    /// Where they came from, in a few words for the history.
    pub source: Option<String>,
    pub targets: Option<Targets>,
    /// Of the objects that name none. `default` for a new app.
    pub namespace: Option<String>,
    /// Text that holds a JSON object, which gives each cluster's name an object of its variables. Never shown again.
    pub vars: Option<String>,
    pub drift: Option<DriftMode>,
    /// Takes over objects that exist and belong to no app.
    #[serde(default)]
    pub adopt: bool,
    #[serde(default)]
    pub rollout: RolloutOptions,
    /// Changes nothing, and says what would change.
    #[serde(default)]
    pub dry_run: bool,
    /// Agrees that the app is removed from the clusters that it no longer targets.
    #[serde(default)]
    pub yes: bool,
}

/// What a call has done to an app, or in a dry run would do.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    #[serde(flatten)]
    pub app: AppSummary,
    /// Whether `revision` is a new one.
    pub created: bool,
    /// The clusters that lose the app.
    pub removed: Vec<ClusterName>,
    /// Only in a dry run.
    pub differences: Vec<Difference>,
    pub warnings: Vec<String>,
}

/// What would change at some clusters, which is the same for all of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub clusters: Vec<ClusterName>,
    /// The revision that they run. Null if they do not have the app.
    pub from: Option<u32>,
    /// A unified diff of the objects, without the values of Secrets and variables.
    pub diff: String,
    /// The variables that get another value there.
    pub vars: Vec<String>,
}

/// An app and its latest rollout. It counts only the clusters that the caller sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppSummary {
    pub name: AppName,
    /// The revision of the latest rollout.
    pub revision: u32,
    pub state: RolloutState,
    /// Why the rollout waits or has stopped, and what can be done.
    pub reason: Option<String>,
    /// The last revision whose rollout was completed.
    pub completed: Option<u32>,
    /// The wave that is under way or was the last, counted from 1.
    pub wave: u32,
    pub waves: u32,
    /// Whether it has been deleted, and only waits for clusters to remove it.
    pub deleting: bool,
    pub targets: Targets,
    pub namespace: String,
    pub drift: DriftMode,
    pub rollout: RolloutOptions,
    /// Who ordered the revision, and whose rights it has at the clusters.
    pub user: String,
    /// When the rollout began.
    pub started: Timestamp,
    /// How many clusters are in each state. States with none are left out.
    pub counts: BTreeMap<ClusterState, usize>,
    /// How many clusters run each revision, newest first.
    pub running: Vec<RevisionCount>,
    /// The same as `counts`, for each wave from the first.
    pub wave_counts: Vec<BTreeMap<ClusterState, usize>>,
    /// Whether the caller may change it.
    pub may_change: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionCount {
    pub revision: u32,
    pub clusters: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AppStatus {
    #[serde(flatten)]
    pub app: AppSummary,
    /// Those that need attention first, and then by name.
    pub clusters: Vec<AppAtCluster>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AppAtCluster {
    pub cluster: ClusterName,
    /// What it last applied.
    pub revision: Option<u32>,
    /// What it should run now.
    pub wanted: Option<u32>,
    pub state: ClusterState,
    /// Counted from 1. Null for a cluster that is in none.
    pub wave: Option<u32>,
    /// Which object failed or is not healthy, and why; or why the cluster is skipped or its removal is stuck.
    pub error: Option<String>,
    /// What it is doing or waiting for.
    pub note: Option<String>,
    /// The drift that it last found, whether or not it repaired that.
    pub drift: Vec<Drift>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AppsQuery {
    /// Only the apps of this cluster, and in each only this cluster is counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionInfo {
    pub revision: u32,
    /// Who made it.
    pub user: String,
    pub created: Timestamp,
    pub source: Option<String>,
    pub objects: usize,
    pub bytes: usize,
    pub targets: Targets,
    /// How its last rollout stands or ended. Null if a later one took over before the end.
    pub state: Option<RolloutState>,
    /// Why it was halted or rolled back.
    pub reason: Option<String>,
    /// How many clusters run it.
    pub clusters: usize,
}

/// One cluster's objects, without the values of Secrets and variables.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RenderedApp {
    pub revision: u32,
    pub namespace: String,
    pub objects: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RenderQuery {
    /// Unless given, the one that the cluster should run, or else the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RollBack {
    /// Unless given, the last revision before the present one whose rollout was completed.
    pub to: Option<u32>,
    /// For this rollback alone. Without waves it is all at once, and has no soak. It never waits for a window.
    pub rollout: RolloutOptions,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DeleteApp {
    /// Leaves the objects running, as nobody's.
    pub keep_objects: bool,
    /// Without it the call is refused, and says how many clusters would lose the app.
    pub yes: bool,
}
