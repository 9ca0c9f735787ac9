//! Releases and upgrades as they are stored.

use serde::{Deserialize, Serialize};

use super::types::ReleaseId;
use crate::{
    fleet::{Timestamp, types::Targets},
    message::{ClusterName, content::Digest},
    rollout::{Head, Placement},
    services::upgrades::{Build, Revision},
    store::Record,
};

/// The table of the builds' files, compressed, by digest.
pub const DATA: &str = "release-data";

#[derive(Clone, Serialize, Deserialize)]
pub struct Release {
    pub version: String,
    pub builds: Vec<StoredBuild>,
    pub user: String,
    pub added: Timestamp,
}

impl Record for Release {
    const TABLE: &str = "releases";
    const VERSION: u32 = 1;
}

impl Release {
    pub fn build_for(&self, architecture: &str) -> Option<&Build> {
        self.builds.iter().find(|it| it.architecture == architecture).map(|it| &it.file)
    }

    pub fn has(&self, binary: Digest) -> bool {
        self.builds.iter().any(|it| it.file.digest == binary)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredBuild {
    pub architecture: String,
    pub commit: String,
    pub file: Build,
    pub stored_bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UpgradeRecord {
    /// The serial of its first rollout.
    pub number: u64,
    pub release: ReleaseId,
    pub version: String,
    pub targets: Targets,
    pub user: String,
}

/// By its number.
#[derive(Serialize, Deserialize)]
pub struct StoredUpgrade {
    pub upgrade: UpgradeRecord,
    pub rollout: Head<Revision>,
}

impl Record for StoredUpgrade {
    const TABLE: &str = "upgrades";
    const VERSION: u32 = 1;
}

/// A target, as it was when the upgrade began.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    /// The relays above it. While one of those restarts, it may be attached elsewhere for a moment.
    pub above: Vec<ClusterName>,
    pub installed: Installed,
}

/// The binary that the host's owner had installed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Installed {
    Stamp(u64),
    /// Of a site that took no upgrades, and so gave no stamp.
    Binary(Digest),
    /// Of a release that said neither.
    Older,
    /// It had never attached.
    Unknown,
}

/// By upgrade and cluster.
#[derive(Serialize, Deserialize)]
pub struct StoredMember {
    pub member: Member,
    pub placement: Placement<Revision, ()>,
}

impl Record for StoredMember {
    const TABLE: &str = "upgrade-clusters";
    const VERSION: u32 = 1;
}
