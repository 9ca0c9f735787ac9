//! The JSON of health and inventory. The doc comments are the OpenAPI descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    fleet::Timestamp,
    message::{
        ClusterName,
        inventory::{Facts, Quantities},
    },
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// Online, and its Kubernetes API answers.
    Healthy,
    /// Online, with no word of a Kubernetes API: it has none, or has not told yet.
    #[default]
    Linked,
    /// Online, and its Kubernetes API does not answer.
    ApiDown,
    Offline,
    /// Behind a relay that is offline, or has been back for less than a minute.
    CutOff,
}

impl Health {
    pub const ALL: [Self; 5] = [Self::Healthy, Self::Linked, Self::ApiDown, Self::Offline, Self::CutOff];

    pub fn label(self) -> &'static str {
        ["healthy", "linked", "api_down", "offline", "cut_off"][self as usize]
    }
}

/// What the cluster last said of its rows of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    /// They are complete.
    Current,
    /// It has more than the limit.
    Capped,
    /// Its account may not list some or all of them.
    Forbidden,
    /// It has started or must list again, and has no whole list yet.
    Listing,
    /// It cannot follow them now.
    Failing,
    /// It leaves them out, or has no Kubernetes.
    Off,
    /// It has said nothing.
    #[default]
    Missing,
}

impl Coverage {
    pub fn label(self) -> &'static str {
        ["current", "capped", "forbidden", "listing", "failing", "off", "missing"][self as usize]
    }
}

/// One cluster's rows of one kind, in brief.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub total: u32,
    pub unhealthy: u32,
    pub state: Coverage,
    /// Whether the cluster may have changed since.
    pub stale: bool,
    /// When stale rows were last known to be true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Timestamp>,
    /// Why rows are missing or stale.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// A cluster's inventory, in brief.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub nodes: Tally,
    pub pods: Tally,
    pub services: Tally,
    pub deployments: Tally,
    /// The sum over its nodes that are ready.
    pub capacity: Quantities,
    /// The sum over its nodes that are ready.
    pub allocatable: Quantities,
}

/// With none of `clusters`, `labels` and `all`, every cluster that the caller may see; for an admin, the root too.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InventoryQuery {
    /// Exact names, globs and `/regular expressions/`, with commas between.
    pub clusters: Option<String>,
    /// A Kubernetes label selector, for the labels of clusters.
    pub labels: Option<String>,
    /// Every cluster but the root.
    pub all: bool,
    /// Only rows in this namespace. Nodes have none, and ignore it.
    pub namespace: Option<String>,
    /// Only rows that have a problem.
    pub unhealthy: bool,
    /// At most this many rows.
    pub limit: Option<usize>,
}

/// A node, pod, service or deployment.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub cluster: ClusterName,
    /// Null for a node.
    pub namespace: Option<String>,
    pub name: String,
    /// What makes it unhealthy, if it is.
    pub problem: Option<String>,
    /// Whether it may have changed since.
    pub stale: bool,
    /// When a stale row was last known to be true.
    pub as_of: Option<Timestamp>,
    #[serde(flatten)]
    pub facts: Facts,
}

/// A cluster whose rows are stale, incomplete or missing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InventoryNote {
    pub cluster: ClusterName,
    #[serde(flatten)]
    pub tally: Tally,
}

/// An image that containers run, in one cluster and namespace.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunningImage {
    pub cluster: ClusterName,
    pub namespace: String,
    /// As the pods name it.
    pub image: String,
    /// The first 12 digits of what that name stood for when they started, if the runtime says.
    pub digest: Option<String>,
    /// How many run it.
    pub pods: u32,
    pub stale: bool,
    pub as_of: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub notes: Vec<InventoryNote>,
    /// By cluster, namespace and name.
    pub rows: Vec<Row>,
    /// Whether `limit` left some out.
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageListing {
    /// Of the pods.
    pub notes: Vec<InventoryNote>,
    /// By cluster, namespace and image.
    pub rows: Vec<RunningImage>,
    /// Whether `limit` left some out.
    pub more: bool,
}
