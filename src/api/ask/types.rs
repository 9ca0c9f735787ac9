//! The JSON of logs and events. The doc comments are the OpenAPI descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    fleet::{Span, Timestamp},
    message::ClusterName,
};

/// One line of a reply. An empty line only keeps the connection alive.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Finding<T> {
    Found(T),
    Notice(Notice),
}

/// What there is to say of a cluster, beside what was found there.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    pub cluster: ClusterName,
    pub notice: NoticeKind,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    /// It is passed over.
    NoKubernetes,
    /// Something is left out, as there is too much.
    Cut,
    /// Some or all of it cannot be read.
    Failed,
    /// It is out of reach, and is followed once it is back.
    Waiting,
    /// It is followed again.
    Resumed,
}

/// With none of `clusters`, `labels` and `all`, every cluster but the root.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogsQuery {
    /// Exact names, globs and `/regular expressions/`, with commas between.
    pub clusters: Option<String>,
    /// A Kubernetes label selector, for the labels of clusters.
    pub labels: Option<String>,
    /// Every cluster but the root.
    pub all: bool,
    /// Every namespace unless given.
    pub namespace: Option<String>,
    /// A Kubernetes label selector, for the labels of pods.
    pub selector: Option<String>,
    /// Only the pods of this name.
    pub pod: Option<String>,
    /// Only the containers of this name.
    pub container: Option<String>,
    /// Only the lines that match this regular expression.
    pub grep: Option<String>,
    /// Only the lines of this last stretch of time.
    pub since: Option<Span>,
    /// The last so many matching lines of each container, up to 10,000. Unless given, 1000 with a notice if there are more.
    pub tail: Option<u32>,
    /// The run before each container's last restart.
    pub previous: bool,
    /// Goes on with new lines, new pods and clusters that return.
    pub follow: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    pub cluster: ClusterName,
    pub namespace: String,
    pub pod: String,
    pub container: String,
    /// By the node's clock, in RFC 3339, in UTC and with nine decimals.
    pub time: String,
    pub line: String,
}

/// With none of `clusters`, `labels` and `all`, every cluster but the root.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventsQuery {
    /// Exact names, globs and `/regular expressions/`, with commas between.
    pub clusters: Option<String>,
    /// A Kubernetes label selector, for the labels of clusters.
    pub labels: Option<String>,
    /// Every cluster but the root.
    pub all: bool,
    /// Every namespace unless given.
    pub namespace: Option<String>,
    /// All the events of the pods of this name, in place of every object's warnings.
    pub pod: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub cluster: ClusterName,
    pub namespace: String,
    /// Such as `Pod/till-0`.
    pub object: String,
    /// `Warning` or `Normal`.
    pub r#type: String,
    pub reason: String,
    pub message: String,
    /// How often it has happened.
    pub count: u32,
    /// When it last did, by the cluster's clock.
    pub time: Option<Timestamp>,
}
