//! What the root and a site say to each other about apps. The modules `reconciler` and `fleet::apps` handle them.

use serde::{Deserialize, Serialize};

use super::{
    definition::{Query, Report, Service},
    staging::Patch,
};
use crate::{
    limits::{KIB, MIB},
    manifest::Values,
    message::{
        Kind,
        app::{AppName, Drift, DriftMode},
        content::Digest,
        payload::Impersonation,
    },
    rollout::{Order, Status, Target},
};

/// Of one app at one site. Those that are not repaired come first.
pub const MAX_DRIFTS: usize = 10;

/// A number can come twice after a restore, so each revision also has a random id. Operators never see that, and so a
/// site can name only revisions that it has been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RevisionId {
    pub number: u32,
    pub id: u64,
}

/// All that one site needs to apply a revision, but for the objects. It has no `Debug`, as the values may be secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Release {
    pub target: Target<RevisionId>,
    pub objects: Digest,
    pub namespace: String,
    pub user: Option<Impersonation>,
    pub adopt: bool,
    pub drift: DriftMode,
    pub values: Values,
}

impl PartialEq for Release {
    fn eq(&self, other: &Self) -> bool {
        self.target == other.target
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Uninstall {
    pub user: Option<Impersonation>,
    pub keep_objects: bool,
}

/// Where a site's changes stood when it answered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Random, and new each time the site's reconciler starts.
    pub run: u64,
    pub serial: u64,
}

pub struct SyncApps;

impl Service for SyncApps {
    const KIND: Kind = Kind::APPS_SYNC;
    /// A longer answer is a stream, which moves only as the root reads it.
    const MAX_INLINE_BYTES: usize = 4 * KIB;
    const MAX_RESPONSE_BYTES: usize = 16 * MIB;
    type Request = AppOrders;
    /// `None` from a cluster without Kubernetes.
    type Response = Option<AppChanges>;
}

#[derive(Serialize, Deserialize)]
pub struct AppOrders {
    /// A random number for the root's term, and one that grows within it. A request that was overtaken is refused.
    pub sequence: (u64, u64),
    pub since: Option<Cursor>,
    pub orders: Vec<(AppName, Order<Release, Uninstall>)>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct AppChanges {
    pub cursor: Cursor,
    /// Whether these are all of the site's apps. Otherwise they are those that have changed or had an order.
    pub is_whole: bool,
    pub apps: Vec<(AppName, AppReport)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AppReport {
    pub status: Status<Target<RevisionId>>,
    pub drift: Vec<Drift>,
}

/// Says that a sync would find something new. It is repeated until one comes.
pub struct AppsChanged;

impl Report for AppsChanged {
    const KIND: Kind = Kind::APPS_NEWS;
    type Payload = ();
}

/// The root answers only for a revision that the site runs or has been offered.
pub struct LocateObjects;

impl Query for LocateObjects {
    const KIND: Kind = Kind::APP_OBJECTS;
    type Request = ObjectsRequest;
    type Response = Patch;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ObjectsRequest {
    pub app: AppName,
    pub objects: Digest,
    /// Other objects of the app, which the site holds.
    pub base: Option<Digest>,
}
