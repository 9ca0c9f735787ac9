//! The JSON of webhooks, and of the alerts that they are sent. The doc comments are the OpenAPI descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    fleet::{Span, Timestamp},
    message::ClusterName,
    selector::Labels,
};

const MAX_NAME_BYTES: usize = 63;

/// The error does not quote the name, which may be a URL in the wrong place.
pub fn check_webhook_name(name: &str) -> Result<String, &'static str> {
    let fits = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    fits.then(|| name.to_owned()).ok_or("a webhook's name has up to 63 letters, digits, '-', '_' and '.', such as ops")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    #[default]
    Json,
    Slack,
    Alertmanager,
}

impl WebhookFormat {
    pub const NAMES: [&str; 3] = ["json", "slack", "alertmanager"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWebhook {
    pub name: String,
    /// It is never shown again. A user and password in it are sent as basic authentication.
    pub url: String,
    /// A label selector: only what concerns those clusters is sent.
    pub labels: Option<String>,
    /// How long a cluster or its API must be down before that is sent. 5 minutes unless given.
    pub r#for: Option<Span>,
    #[serde(default)]
    pub format: WebhookFormat,
    /// CAs to trust beside the system's, in PEM.
    pub ca: Option<String>,
    /// Changes a webhook that exists. The messages that wait for it go to the new URL.
    #[serde(default)]
    pub replace: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WebhookInfo {
    pub name: String,
    /// The host and port of its URL.
    pub host: String,
    pub format: WebhookFormat,
    pub labels: Option<String>,
    pub r#for: Span,
    pub created: Timestamp,
    /// Alerts that have begun and not ended.
    pub firing: usize,
    /// Messages that it has yet to take.
    pub waiting: usize,
    /// Messages that were given up, because too many waited or it rejected them.
    pub dropped: u64,
    /// Why the last delivery failed, if it did.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    ClusterDown,
    ApiDown,
    RolloutStopped,
    TaskUnknown,
    Test,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertStatus {
    Firing,
    Resolved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// The same for an alert and its end.
    pub id: String,
    pub kind: AlertKind,
    pub status: AlertStatus,
    /// In the root's own words.
    pub summary: String,
    /// May be in a site's words.
    pub cause: Option<String>,
    pub since: Timestamp,
    pub ended: Option<Timestamp>,
    #[serde(flatten)]
    pub about: About,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
    /// That cluster's, and those that all the clusters behind it share.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// How many clusters are cut off behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    /// Of an upgrade.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
}

impl Alert {
    /// It gets its id when it is announced.
    pub(super) fn firing(
        kind: AlertKind,
        summary: String,
        cause: Option<String>,
        since: Timestamp,
        about: About,
    ) -> Self {
        Self { id: String::new(), kind, status: AlertStatus::Firing, summary, cause, since, ended: None, about }
    }
}
