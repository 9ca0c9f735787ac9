//! What operators ask of the fleet and are shown of it. These are the JSON of the operator API, and their doc comments
//! are its OpenAPI descriptions.
//!
//! Fields are only ever added. What is asked refuses unknown fields, as a misspelt limit must not be dropped in
//! silence.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{Span, Timestamp};
pub use super::{access::types::*, inventory::types::*};
use crate::{
    limits::MAX_NAME_BYTES,
    message::{ClusterName, app::AppName, release::ReleaseId},
    net::Address,
    rollout::ClusterState,
    selector::Labels,
};

/// Stands for the name of a cluster outside the caller's labels.
pub const HIDDEN: &str = "(hidden)";
/// Keys of [`NewSettings`] that the root keeps to itself.
pub const TIME_ZONE: &str = "time-zone";
pub const MAINTENANCE: &str = "maintenance";

impl JsonSchema for ClusterName {
    fn schema_name() -> Cow<'static, str> {
        "ClusterName".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "minLength": 1, "maxLength": MAX_NAME_BYTES })
    }
}

/// The fleet as a whole, and who is asking.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetInfo {
    /// Names the fleet for its whole life.
    pub id: String,
    /// The leading root's release.
    pub version: String,
    /// Where sites dial the root, if it takes any.
    #[schemars(with = "Option<String>")]
    pub address: Option<Address>,
    /// The operator API of each root that has taken part in the election. Some may be gone.
    #[schemars(with = "Vec<String>")]
    pub roots: Vec<Address>,
    pub ca: CaInfo,
    /// The current CA in PEM, signed by itself: all that a client needs to trust. Roots before 0.2.0 leave it out.
    pub ca_certificate: Option<String>,
    pub user: String,
    pub role: Role,
}

/// The state of the fleet's certificate authority.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CaInfo {
    /// 1 for the fleet's first CA, and one more with each rotation.
    pub generation: u32,
    /// How many of the oldest CAs are retired.
    pub retired: u32,
    /// When the current CA was made.
    pub since: Timestamp,
}

/// Which clusters are meant. Given both `clusters` and `labels`, both must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Targets {
    /// Exact names, globs and `/regular expressions/`, with commas between. Only its exact name selects the root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<String>,
    /// A Kubernetes label selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<String>,
    /// Every cluster but the root.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: ClusterName,
    pub online: bool,
    #[serde(default)]
    pub health: Health,
    /// False if it runs without Kubernetes. Null until it has said.
    #[serde(default)]
    #[schemars(!default)]
    pub has_kubernetes: Option<bool>,
    /// The version that its Kubernetes API last gave.
    pub kubernetes_version: Option<String>,
    /// Why its Kubernetes API does not answer, while `health` is `api_down`.
    pub api_error: Option<String>,
    /// Why it cannot report its whole inventory, though it is online. It then needs attention, whatever `health` says.
    pub inventory_error: Option<String>,
    /// Null until it has sent any. The root's own is only for admins.
    pub inventory: Option<Summary>,
    /// The last parent of one that is offline. Null for the root, and for a cluster that has never attached.
    pub parent: Option<String>,
    /// From `root` down to the cluster, with `(hidden)` for any outside the caller's labels. Empty if none is known.
    pub path: Vec<String>,
    pub labels: Labels,
    /// The release that it last ran.
    pub version: Option<String>,
    /// The SHA-256 of the file that it last ran. Null for release 0.1.0, and for a cluster without a controller.
    #[serde(default)]
    #[schemars(!default)]
    pub binary: Option<String>,
    /// Whether it takes releases from the root.
    #[serde(default)]
    pub accepts_upgrades: bool,
    /// The builds that it needs, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
    /// The upgrade that it has yet to finish, has failed or cannot take.
    #[serde(default)]
    #[schemars(!default)]
    pub upgrade: Option<ClusterUpgrade>,
    /// When it last came online or went offline.
    pub since: Timestamp,
    /// Why it is offline.
    pub reason: Option<String>,
    /// The same as one word for programs, such as `cut_off` for a cluster behind an offline relay.
    pub reason_code: Option<String>,
    /// Whether it holds the relay role.
    pub relay: bool,
    /// Whether the root reaches it by a kubeconfig, with no controller on it.
    #[serde(default)]
    pub imported: bool,
    /// Whether it is not enrolled, and speaks OTE-Stack's plain protocol.
    #[serde(default)]
    pub plain: bool,
    /// Whether no relay can read or command it. For one that is offline, as it last was.
    #[serde(default)]
    pub sealed: bool,
    /// Why it is not sealed, and the remedy.
    #[serde(default = "root_cannot_seal")]
    #[schemars(!default)]
    pub unsealed_reason: Option<String>,
    /// Where it takes children.
    #[schemars(with = "Option<String>")]
    pub address: Option<Address>,
    /// The latest time that a second process showed up with its identity.
    pub conflict: Option<Conflict>,
    /// Its settings from the root, by their keys.
    #[serde(default)]
    pub settings: BTreeMap<String, Setting>,
    /// While it is in maintenance it raises no alerts, and rollouts defer it.
    #[serde(default)]
    #[schemars(!default)]
    pub maintenance: Option<Maintenance>,
    /// Only in the reply to a change of labels: the apps that stop targeting it by that change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untargeted_apps: Vec<AppName>,
    /// From the root and back. Only when probed, and answered in time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rtt_millis: Option<f64>,
    /// How far its clock is ahead of the root's. Only when probed, and answered in time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skew_millis: Option<i64>,
}

impl Cluster {
    /// Those of [`Cluster::state`], and then what else a listing can be narrowed to.
    pub const STATES: [&str; 8] =
        ["online", "degraded", "api-down", "offline", "cut-off", "healthy", "linked", "maintenance"];

    /// As tables show it.
    pub fn state(&self) -> &'static str {
        match self.health {
            Health::ApiDown => "api down",
            Health::CutOff => "cut off",
            _ if self.inventory_error.is_some() => "degraded",
            _ if self.online => "online",
            _ => "offline",
        }
    }

    /// `state` is one of [`Cluster::STATES`].
    pub fn is_in(&self, state: &str) -> bool {
        state.replace('-', " ") == self.state()
            || state == self.health.label()
            || (state == "maintenance" && self.maintenance.is_some())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterUpgrade {
    pub release: ReleaseId,
    /// Of that release.
    pub version: String,
    /// `healthy` only while it soaks.
    pub state: ClusterState,
    /// Why it has failed or is skipped.
    pub error: Option<String>,
    /// What it is doing or waiting for.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Maintenance {
    /// When it ends by itself.
    pub until: Timestamp,
    pub reason: Option<String>,
}

/// A setting from the root, at one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Setting {
    /// Null once it has been unset, until the site has taken that.
    pub value: Option<String>,
    /// Whether the site has said that it is in force.
    pub taken: bool,
    /// Why it has not been taken, unless it only waits for the site.
    pub error: Option<String>,
}

/// Settings for some sites.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSettings {
    pub targets: Targets,
    /// `parent`, a cluster's name or an address; `heartbeat`, a duration; `inventory`, kinds with commas between,
    /// `all` or `none`; `log-level`, a number; `transfer-rate` in bytes a second, such as `256KiB`; `time-zone`, an
    /// IANA name; `maintenance`, a duration from now or `off`. Null unsets a key.
    pub settings: BTreeMap<String, Option<String>>,
    /// Why the maintenance begins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Only a root of release 0.1.0 leaves the reason out.
fn root_cannot_seal() -> Option<String> {
    Some("the root's release is too old; upgrade the root".to_owned())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Conflict {
    pub at: Timestamp,
    /// Where the refused process tried to attach.
    pub parent: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterDetail {
    #[serde(flatten)]
    pub cluster: Cluster,
    /// Names the key that it enrolled with. It changes when the name passes to another cluster. Empty if it is plain.
    pub key: String,
    pub enrolled: Timestamp,
    /// Null for an imported or a plain cluster.
    pub certificate_expires: Option<Timestamp>,
    /// Its recent ups, downs and moves, oldest first.
    pub history: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub at: Timestamp,
    pub online: bool,
    /// Where it attached.
    pub parent: Option<String>,
    /// Why it went offline.
    pub reason: Option<String>,
    /// The same as one word. Release 0.1.0 recorded none.
    #[serde(default, rename = "reasonCode", skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterPatch {
    /// Labels to set. Null removes one.
    pub labels: BTreeMap<String, Option<String>>,
    /// Grants or takes away the relay role.
    pub relay: Option<bool>,
    /// Removes from the cluster the apps that stop targeting it by this change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub remove_apps: bool,
}

/// One change for many clusters.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClustersPatch {
    pub targets: Targets,
    pub change: ClusterPatch,
}

/// A cluster for the root to reach directly.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewImport {
    pub name: ClusterName,
    /// YAML or JSON that names no file and no program. Its current context is used. It is never shown again.
    pub kubeconfig: String,
    #[serde(default)]
    pub labels: Labels,
    /// Gives a cluster that is imported already this kubeconfig, and keeps its labels, history and tasks.
    #[serde(default)]
    pub replace: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewToken {
    /// 24 hours unless given.
    pub ttl: Option<Span>,
    /// How many clusters it may enrol. Any number unless given.
    pub uses: Option<u32>,
    /// The only name that it may enrol.
    pub name: Option<ClusterName>,
    /// Takes `name` from the cluster that holds it, whose key is revoked.
    pub replace: bool,
    /// Grants the relay role.
    pub relay: bool,
    pub labels: Labels,
}

/// A join token, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenInfo {
    pub id: String,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// How many clusters it may enrol in all. Null is any number.
    pub uses: Option<u32>,
    /// How many it has enrolled.
    pub used: u32,
    pub name: Option<ClusterName>,
    pub replace: bool,
    pub relay: bool,
    pub labels: Labels,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct CreatedToken {
    /// The text to give to a site. It is never shown again.
    pub token: String,
    /// Where sites dial the root, if it takes any.
    #[schemars(with = "Option<String>")]
    pub address: Option<Address>,
    /// For people: what the token seems to allow and does not, such as a name that another cluster holds.
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(flatten)]
    pub info: TokenInfo,
}

/// One call of the operator API.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    pub id: u64,
    pub at: Timestamp,
    /// Null for a caller who showed no genuine credentials.
    pub user: Option<String>,
    /// The address that the call came from.
    pub from: String,
    /// Such as `request` or `token.create`.
    pub action: String,
    /// What was asked, without bodies, headers or queries.
    pub detail: String,
    /// The first 20 of the clusters concerned.
    pub clusters: Vec<ClusterName>,
    pub cluster_count: usize,
    /// The HTTP status of the reply. Null if the caller left before it.
    pub code: Option<u16>,
    /// How it ended. Null while it runs, or if the root stopped meanwhile.
    pub outcome: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    /// Only this user's calls.
    pub user: Option<String>,
    /// Only calls that name this cluster among their first 20.
    pub cluster: Option<ClusterName>,
    /// How many of the latest entries. 100 unless given.
    pub limit: Option<usize>,
}
