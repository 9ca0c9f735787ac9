//! What the root and a site say to each other about upgrades. The modules `upgrade` and `fleet::upgrades` handle them.

use serde::{Deserialize, Serialize};

use super::{
    definition::{Query, Report, Service},
    staging::Patch,
};
use crate::{
    message::{Kind, content::Digest, release::ReleaseId},
    rollout::{Order, Status},
};

/// What a site runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Revision {
    /// Whatever the host's owner has put there.
    Installed,
    Release(ReleaseId),
}

impl Revision {
    pub fn release(self) -> Option<ReleaseId> {
        if let Self::Release(id) = self { Some(id) } else { None }
    }
}

/// A release's file for one architecture.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub digest: Digest,
    pub bytes: u64,
    pub signature: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wanted {
    pub revision: Revision,
    /// `None` for the installed binary, and for a way back to a release that only the site still has.
    pub build: Option<Build>,
}

impl PartialEq for Wanted {
    fn eq(&self, other: &Self) -> bool {
        self.revision == other.revision
    }
}

pub struct SyncUpgrade;

impl Service for SyncUpgrade {
    const KIND: Kind = Kind::UPGRADE_SYNC;
    type Request = UpgradeOrder;
    type Response = UpgradeReport;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct UpgradeOrder {
    /// A random number for the root's term, and one that grows within it. A request that was overtaken is refused.
    pub sequence: (u64, u64),
    /// The `run` of the last report, which shows the site that its answers arrive.
    pub heard: Option<u64>,
    pub order: Option<Order<Wanted, ()>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct UpgradeReport {
    /// Random, and new with each process.
    pub run: u64,
    pub status: Status<Revision>,
    /// Why the last trial ended with no verdict, until one has had a verdict.
    pub setback: Option<String>,
}

/// Asks the root for a sync. It is repeated until one comes.
pub struct UpgradeChanged;

impl Report for UpgradeChanged {
    const KIND: Kind = Kind::UPGRADE_NEWS;
    type Payload = ();
}

/// The root answers only for a build that the site has been offered.
pub struct LocateBuild;

impl Query for LocateBuild {
    const KIND: Kind = Kind::BUILD;
    type Request = BuildRequest;
    type Response = Patch;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildRequest {
    pub build: Digest,
    /// The binary that the site runs.
    pub base: Option<Digest>,
}
