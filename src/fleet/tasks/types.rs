//! Queued tasks in the operator API. The doc comments are their OpenAPI descriptions.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{
    fleet::{Span, Timestamp},
    message::{ClusterName, task::TaskId},
    text,
};

impl JsonSchema for TaskId {
    fn schema_name() -> Cow<'static, str> {
        "TaskId".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^[a-z0-9-]{1,64}$" })
    }
}

/// A task is `pending` while any result is. Then it takes the first of these that any result has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    /// Waiting, or running.
    Pending,
    /// It was sent, and may or may not have run.
    Unknown,
    /// The answer was not 2xx, or the request was refused.
    Failed,
    /// The TTL ran out, and it did not run.
    Expired,
    /// It was cancelled, and did not run.
    Cancelled,
    /// The answer was 2xx.
    Done,
}

impl TaskState {
    pub const NAMES: [&str; 6] = ["pending", "unknown", "failed", "expired", "cancelled", "done"];
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize])
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub id: TaskId,
    pub state: TaskState,
    /// Who submitted it.
    pub user: String,
    pub created: Timestamp,
    /// How long each attempt waits for a cluster.
    pub ttl: Span,
    pub destination: String,
    pub method: String,
    /// Without its query.
    pub path: String,
    /// What follows the `?` of its URI, if anything does.
    #[serde(default)]
    pub query: Option<String>,
    /// How many results are in each state.
    pub counts: BTreeMap<TaskState, usize>,
    /// Its first 5 clusters, but for any that the caller no longer sees.
    #[serde(default)]
    pub clusters: Vec<ClusterName>,
    /// A viewer could not have sent it.
    #[serde(skip)]
    pub needs_role: bool,
    /// By cluster.
    pub results: Vec<TaskResult>,
}

impl Task {
    pub fn path_of(uri: &str) -> String {
        text::line(uri.split('?').next().unwrap_or_default())
    }

    pub fn query_of(uri: &str) -> String {
        text::line(uri.split_once('?').unwrap_or_default().1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TaskOutcome {
    /// The code and body are the destination's.
    Answered,
    /// The request has not run.
    NotSent,
    /// The request may have run.
    Unknown,
}

/// What became of a task at one cluster: a request's result, with a state.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskResult {
    pub cluster: ClusterName,
    pub state: TaskState,
    pub outcome: TaskOutcome,
    /// The answer's status. Without one, 504 if time ran out, 502 for a broken answer, and otherwise 503.
    pub code: u16,
    /// Why there is no answer, or none yet.
    pub error: Option<String>,
    /// How long the request took at the site.
    pub millis: u64,
    /// From 1, and one more with each retry.
    pub attempt: u32,
    pub ended: Option<Timestamp>,
    /// Whether the body is only the start of the answer.
    pub truncated: bool,
    /// Absent beside `bodyBase64`, and in a list of tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// In place of a body that is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

/// Which tasks to list. The default is all.
#[derive(Default)]
pub struct TaskFilter {
    /// Those with a result at one of these clusters, and in one of these states if any is given.
    pub clusters: Option<BTreeSet<ClusterName>>,
    pub states: Vec<TaskState>,
    pub user: Option<String>,
    pub since: Timestamp,
    /// How many of the latest.
    pub limit: Option<usize>,
}
