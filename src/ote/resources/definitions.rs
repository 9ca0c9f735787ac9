//! The types of `ote.baidu.com/v1`. Their doc comments are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "ote.baidu.com",
    version = "v1",
    kind = "Cluster",
    doc = "One cluster of the fleet. The root writes it, and undoes any edit.",
    namespaced,
    shortname = "cs",
    status = "ClusterStatus",
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.status"}"#,
    printcolumn = r#"{"name": "Parent", "type": "string", "jsonPath": ".status.parentName"}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".status.version"}"#,
    printcolumn = r#"{"name": "Since", "type": "date", "jsonPath": ".status.since"}"#,
    printcolumn = r#"{"name": "Cluster", "type": "string", "jsonPath": ".spec.name", "priority": 1}"#,
    printcolumn = r#"{"name": "Listen", "type": "string", "jsonPath": ".status.listen", "priority": 1}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason", "priority": 1}"#
)]
pub struct ClusterSpec {
    /// The cluster's name, which may have characters that an object's name cannot.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// online or offline.
    pub status: String,
    /// Its parent, or the last one if it is offline.
    pub parent_name: String,
    /// Where it takes children.
    pub listen: String,
    /// The release that it last ran.
    pub version: String,
    /// Why it is offline.
    pub reason: String,
    /// When it last came online or went offline.
    pub since: String,
    /// The same, in Unix seconds.
    pub timestamp: i64,
    /// The sum over its nodes that are ready, as last known.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, String>,
    /// The same, of what pods may use.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub allocatable: BTreeMap<String, String>,
}

/// Only url is needed. An unknown field is an error.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "ote.baidu.com",
    version = "v1",
    kind = "ClusterController",
    doc = "One request, run once on the clusters that it selects. Later edits have no effect.",
    namespaced,
    shortname = "ccs",
    status = "Results",
    printcolumn = r#"{"name": "Selector", "type": "string", "jsonPath": ".spec.clusterSelector"}"#,
    printcolumn = r#"{"name": "Method", "type": "string", "jsonPath": ".spec.method"}"#,
    printcolumn = r#"{"name": "URL", "type": "string", "jsonPath": ".spec.url"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Error", "type": "string", "jsonPath": ".status._error.body"}"#,
    printcolumn = r#"{"name": "Task", "type": "string", "jsonPath": ".metadata.uid", "priority": 1}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
// Unknown fields must reach the root to be refused: pruning a misspelt selector would select every cluster.
#[schemars(!deny_unknown_fields, extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ClusterControllerSpec {
    /// Exact names and regular expressions, with commas between. Empty selects every cluster but the root.
    pub cluster_selector: Option<String>,
    /// What answers at each site. api unless given.
    pub destination: Option<String>,
    /// The HTTP method. GET unless given.
    pub method: Option<String>,
    /// The path and query at the destination.
    pub url: Option<String>,
    /// The request's body.
    pub body: Option<String>,
    /// Ignored.
    pub parent_cluster_name: Option<String>,
}

/// Each cluster that has a result so far; or only _error, if the object could not be run.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Results(pub BTreeMap<String, ClusterResult>);

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClusterResult {
    /// When the result came, in Unix seconds.
    pub timestamp: i64,
    /// The answer's HTTP status, or one that stands for the lack of an answer.
    pub code: i32,
    /// The answer's body, or why there is no answer.
    pub body: String,
    /// done, failed, expired, cancelled, or unknown if the request may have run.
    pub state: String,
    /// Whether the body was cut to fit.
    pub truncated: bool,
}

pub fn definitions() -> [CustomResourceDefinition; 2] {
    [Cluster::crd(), ClusterController::crd()]
}

pub fn definitions_yaml() -> String {
    let document = |definition| serde_saphyr::to_string(&definition).expect("a definition is plain data");
    format!("# Generated by `clustercontroller crds`.\n{}", definitions().map(document).join("---\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_file_in_config_is_current() {
        let current = include_str!("../../../config/crds.yaml") == super::definitions_yaml();
        assert!(current, "config/crds.yaml is stale; run `cargo run -- crds > config/crds.yaml`");
    }
}
