//! The JSON of the operator API for releases and upgrades. The doc comments are its OpenAPI descriptions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::message::release::ReleaseId;
use crate::{
    fleet::{Timestamp, rollouts::types::RolloutOptions, types::Targets},
    message::ClusterName,
    rollout::{ClusterState, RolloutState},
};

/// The builds of one version, at most one for each architecture.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRelease {
    pub builds: Vec<NewBuild>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBuild {
    /// What an error calls it, such as the name of its file.
    pub name: String,
    /// The file, compressed with zstd, in base64.
    pub zstd: String,
    /// The text of its `.minisig` file.
    pub signature: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseInfo {
    pub id: ReleaseId,
    pub version: String,
    pub builds: Vec<BuildInfo>,
    /// Who added it.
    pub user: String,
    pub added: Timestamp,
    /// How many sites run one of its builds, or last did.
    pub clusters: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BuildInfo {
    /// As `uname -m` gives it, such as `x86_64` or `aarch64`.
    pub architecture: String,
    pub commit: String,
    pub sha256: String,
    pub bytes: u64,
    /// Whether it came with a signature. Only a site can say whether that is by the right key.
    pub signed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUpgrade {
    /// An id, or a version that only one release has.
    pub release: String,
    /// They are resolved once, now.
    pub targets: Targets,
    /// Null stands for the default.
    #[serde(default)]
    pub rollout: RolloutOptions,
}

/// The latest upgrade. Only `GET` lists its clusters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeStatus {
    /// The release that it rolls out.
    pub revision: ReleaseId,
    pub version: String,
    pub state: RolloutState,
    /// Why the rollout waits or has stopped, and what can be done.
    pub reason: Option<String>,
    /// The wave that is under way or was the last, counted from 1.
    pub wave: u32,
    pub waves: u32,
    pub targets: Targets,
    pub rollout: RolloutOptions,
    /// Who started it.
    pub user: String,
    /// When the rollout began.
    pub started: Timestamp,
    /// How many clusters are in each state. States with none are left out.
    pub counts: BTreeMap<ClusterState, usize>,
    /// The same for each wave, from the first.
    pub wave_counts: Vec<BTreeMap<ClusterState, usize>>,
    /// Only in the reply to a start.
    pub warnings: Vec<String>,
    /// Those that need attention first, and then by name.
    pub clusters: Vec<UpgradeAtCluster>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeAtCluster {
    pub cluster: ClusterName,
    /// The release that it last took from the root. Null while it runs the binary that is installed on its host.
    pub revision: Option<ReleaseId>,
    /// The release that it should run now. Null for the installed binary too.
    pub wanted: Option<ReleaseId>,
    /// The version that it last ran.
    pub version: Option<String>,
    pub state: ClusterState,
    /// Counted from 1. Null for a cluster that is in none.
    pub wave: Option<u32>,
    /// Why it has failed or is skipped.
    pub error: Option<String>,
    /// What it is doing or waiting for.
    pub note: Option<String>,
}
