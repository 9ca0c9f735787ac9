//! The routes of the operator API and the JSON that they take and give, shared by the server and the command line.
//!
//! Any reply that is not 2xx holds a [`Problem`]. A follower answers 307, with the leader's URL in `Location`.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::ask::types::*;
pub use crate::fleet::{
    Span, Timestamp, apps::types::*, images::types::*, rollouts::types::*, types::*, upgrades::types::*,
    webhooks::types::*,
};
use crate::message::ClusterName;

/// GET gives [`FleetInfo`].
pub const FLEET: &str = "/v1/fleet";
/// GET with a [`ClusterQuery`] gives `Vec<Cluster>` by name, as does PATCH with a [`ClustersPatch`]. Below it,
/// `/NAME`: GET with a [`ProbeQuery`] gives [`ClusterDetail`], PATCH takes a [`ClusterPatch`] and gives [`Cluster`],
/// and DELETE gives 204.
pub const CLUSTERS: &str = "/v1/clusters";
/// POST takes [`NewSettings`], and gives `Vec<Cluster>`.
pub const SETTINGS: &str = "/v1/settings";
/// POST takes [`NewRegistry`] and gives [`RegistryInfo`]; GET gives `Vec<RegistryInfo>`; DELETE on `/NAME` gives 204.
pub const REGISTRIES: &str = "/v1/registries";
/// POST, also on `/cancel`, takes a [`NewPull`] and gives [`Ordered`]; GET with an [`ImageQuery`] gives
/// `Vec<ImageInfo>`.
pub const IMAGES: &str = "/v1/images";
/// POST takes a [`NewApp`] and gives [`Applied`]; GET gives `Vec<AppSummary>`. Below it, `/NAME`: GET with an
/// [`AppQuery`] gives [`AppStatus`], and DELETE with a [`DeleteApp`] query gives [`Applied`]. Below that, GET on `/history`
/// gives `Vec<RevisionInfo>` and on `/clusters/CLUSTER` [`RenderedApp`]; POST on `/pause`, `/promote`, `/resume` (with
/// [`Confirmation`]) and `/rollback` (with [`RollBack`]) gives [`Applied`].
pub const APPS: &str = "/v1/apps";
/// POST takes a [`NewRelease`] and gives [`ReleaseInfo`]; GET gives `Vec<ReleaseInfo>`, oldest first; DELETE on `/RELEASE`
/// gives 204.
pub const RELEASES: &str = "/v1/releases";
/// All of these give [`UpgradeStatus`], or 404 if there has been no upgrade. POST takes a [`NewUpgrade`], and GET an
/// [`AppQuery`]. Below it, POST on `/pause`, `/promote`, `/rollback` and `/resume` (with [`Confirmation`]).
pub const UPGRADE: &str = "/v1/upgrade";
/// Below it, `/KIND`: GET with an [`InventoryQuery`] gives a [`Listing`], or for `images` an [`ImageListing`].
pub const INVENTORY: &str = "/v1/inventory";
/// GET with a [`LogsQuery`] gives lines of [`Finding`]s of [`LogLine`].
pub const LOGS: &str = "/v1/logs";
/// GET with an [`EventsQuery`] gives lines of [`Finding`]s of [`Event`].
pub const EVENTS: &str = "/v1/events";
/// POST takes a [`NewWebhook`] and gives [`WebhookInfo`]; GET gives `Vec<WebhookInfo>`; DELETE on `/NAME` and POST on
/// `/NAME/test` give 204.
pub const WEBHOOKS: &str = "/v1/webhooks";
/// POST takes a [`NewRequest`], and gives one line of [`RequestResult`] for each cluster as it comes.
pub const REQUESTS: &str = "/v1/requests";
/// POST takes [`NewToken`] and gives [`CreatedToken`]; GET gives `Vec<TokenInfo>`; DELETE on `/ID` gives 204.
pub const TOKENS: &str = "/v1/tokens";
/// POST takes [`NewUser`] and gives [`CreatedUser`]; GET gives `Vec<User>`. On `/NAME`, PATCH takes a [`UserPatch`]
/// and gives [`User`], and DELETE gives 204.
pub const USERS: &str = "/v1/users";
/// POST takes [`NewGroup`] and gives [`Group`]; GET gives `Vec<Group>`; DELETE on `/NAME` gives 204.
pub const GROUPS: &str = "/v1/groups";
/// POST takes a [`NewLogin`] and gives [`SignedIn`].
pub const LOGIN: &str = "/v1/login";
/// POST takes a [`NewBrowserFlow`] and gives [`BrowserFlow`].
pub const LOGIN_BROWSER: &str = "/v1/login/browser";
/// POST gives [`DeviceFlow`].
pub const LOGIN_DEVICE: &str = "/v1/login/device";
/// POST takes a [`LoginSecret`] and gives [`Renewal`].
pub const LOGIN_RENEW: &str = "/v1/login/renew";
/// POST takes a [`LoginSecret`] and gives 204.
pub const LOGOUT: &str = "/v1/logout";
/// GET with an [`AuditQuery`] gives `Vec<AuditEntry>`, oldest first.
pub const AUDIT: &str = "/v1/audit";
/// POST gives [`CaInfo`].
pub const CA_ROTATE: &str = "/v1/ca/rotate";
/// GET gives a backup, as bytes.
pub const BACKUP: &str = "/v1/backup";
pub const OPENAPI: &str = "/v1/openapi.json";

/// On the reply to [`REQUESTS`]: how many lines follow. Fewer means that the reply was cut.
pub const TOTAL_HEADER: &str = "clustercontroller-total";

/// Why a call was refused.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// For programs: `invalid`, `unauthenticated`, `forbidden`, `not_found`, `wrong_method`, `conflict`,
    /// `unconfirmed`, `pending`, `too_large`, `overloaded`, `not_leader`, `storage` or `unavailable`.
    pub code: String,
    /// For people: the cause and the remedy.
    pub error: String,
}

/// With none of `clusters`, `labels` and `all`, the whole fleet and its root.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterQuery {
    /// Exact names, globs and `/regular expressions/`, with commas between.
    pub clusters: Option<String>,
    /// A Kubernetes label selector.
    pub labels: Option<String>,
    /// Every cluster but the root.
    pub all: bool,
    /// Only the clusters in one of these states, with commas between: `online`, `degraded`, `api-down`, `offline` and
    /// `cut-off`, of which each is in one; and `healthy`, `linked` and `maintenance`.
    pub state: Option<String>,
    /// Measures the round-trip time and clock skew of each cluster that is online.
    pub probe: bool,
    /// Gives null for each `inventory`, which is most of a listing.
    pub brief: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProbeQuery {
    /// Measures the cluster's round-trip time and clock skew.
    pub probe: bool,
}

/// What each cluster is asked.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RequestSpec {
    /// `api` unless given.
    pub destination: Option<String>,
    /// `GET` unless given.
    pub method: Option<String>,
    /// The path and query at the destination.
    pub uri: String,
    /// Each name with its values.
    #[serde(default)]
    pub headers: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// In place of `body`, for any bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRequest {
    pub targets: Targets,
    pub request: RequestSpec,
    /// How long each cluster has for its answer, from when it is asked. 30 seconds unless given.
    pub timeout: Option<Span>,
    /// How many clusters are asked at a time. Unless given, 1024 at first, and up to 16,384 while answers are small.
    pub concurrency: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// The code and body are the destination's.
    Answered,
    /// The request did not run.
    NotSent,
    /// The request may have run.
    Unknown,
}

/// What became of a request at one cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestResult {
    pub cluster: ClusterName,
    pub outcome: Outcome,
    /// The answer's status, or 503 for a cluster that is offline, 504 for no answer in time, 502 for a broken answer.
    pub code: u16,
    /// Why there is no answer.
    pub error: Option<String>,
    /// The relay on whose word `outcome` and `error` rest. Absent if they come from the cluster itself or the root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported_by: Option<String>,
    pub millis: u64,
    /// Empty without an answer, and absent beside `bodyBase64`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// In place of a body that is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

/// The fields `body` and `bodyBase64` for some bytes.
pub fn body_fields(bytes: &[u8]) -> (Option<String>, Option<String>) {
    match str::from_utf8(bytes) {
        Ok(text) => (Some(text.to_owned()), None),
        Err(_) => (None, Some(STANDARD.encode(bytes))),
    }
}

/// The bytes that the fields `body` and `bodyBase64` stand for.
pub fn body_bytes(body: Option<String>, body_base64: Option<String>) -> Result<Bytes, &'static str> {
    match (body, body_base64) {
        (Some(_), Some(_)) => Err("both body and bodyBase64 are given; leave one out"),
        (None, Some(coded)) => STANDARD
            .decode(coded)
            .map(Bytes::from)
            .map_err(|_| "bodyBase64 is not base64; use the padded standard form"),
        (text, None) => Ok(text.unwrap_or_default().into()),
    }
}
