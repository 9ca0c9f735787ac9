//! The JSON of the operator API that apps and upgrades share. The doc comments are its OpenAPI descriptions.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::rollout::{ClusterState, OnFailure, RolloutState};
use crate::{
    fleet::{Refusal, Refused, Span},
    message::ClusterName,
    rollout::{Amount, Policy, Wave, Window},
};

const MAX_WAVES: usize = 100;
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

/// How a revision is rolled out. In a request, null keeps a value; in a reply, none is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct RolloutOptions {
    /// Each a count such as `1`, a share such as `10%`, or a label selector. The rest are the last wave.
    #[schemars(with = "Option<Vec<String>>")]
    pub waves: Option<Vec<Wave>>,
    /// How long a wave must stay healthy.
    pub soak: Option<Span>,
    /// How long a cluster has to become healthy.
    pub deadline: Option<Span>,
    /// A count such as `2`, or a share such as `5%`.
    #[schemars(with = "Option<String>")]
    pub max_failures: Option<Amount>,
    pub on_failure: Option<OnFailure>,
    /// Such as `Mon-Fri 02:00-05:00`, in each cluster's time zone. An empty list is always.
    #[schemars(with = "Option<Vec<String>>")]
    pub windows: Option<Vec<Window>>,
    /// Waits for `promote` after each wave.
    pub manual: Option<bool>,
}

impl RolloutOptions {
    pub(in crate::fleet) fn applied_to(&self, kept: Policy) -> Result<Policy, Refusal> {
        let RolloutOptions { waves, soak, deadline, max_failures, on_failure, windows, manual } = self.clone();
        let policy = Policy {
            waves: waves.unwrap_or(kept.waves),
            soak: soak.map_or(kept.soak, |Span(soak)| soak),
            deadline: deadline.map_or(kept.deadline, |Span(deadline)| deadline),
            max_failures: max_failures.unwrap_or(kept.max_failures),
            on_failure: on_failure.unwrap_or(kept.on_failure),
            windows: windows.unwrap_or(kept.windows),
            manual: manual.unwrap_or(kept.manual),
        };
        if policy.deadline.is_zero() || policy.deadline.max(policy.soak) > LONGEST_WAIT {
            return Err(Refusal::invalid(
                "the deadline must be above 0, and it and the soak at most 365d; give one such as 10m",
            ));
        }
        if policy.waves.len().max(policy.windows.len()) > MAX_WAVES {
            return Err(Refused::TooLarge
                .because(format!("a rollout has at most {MAX_WAVES} waves and as many windows; give fewer")));
        }
        Ok(policy)
    }
}

impl From<&Policy> for RolloutOptions {
    fn from(policy: &Policy) -> Self {
        let Policy { waves, soak, deadline, max_failures, on_failure, windows, manual } = policy.clone();
        Self {
            waves: Some(waves),
            soak: Some(Span(soak)),
            deadline: Some(Span(deadline)),
            max_failures: Some(max_failures),
            on_failure: Some(on_failure),
            windows: Some(windows),
            manual: Some(manual),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AppQuery {
    /// Lists at most this many clusters. The counts are of all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    /// Lists only the clusters in this state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<ClusterState>,
    /// Lists only the clusters whose names hold this text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
}

impl AppQuery {
    pub fn lists(&self, cluster: &ClusterName, state: ClusterState) -> bool {
        self.state.is_none_or(|own| own == state) && self.search.as_ref().is_none_or(|it| cluster.as_str().contains(it))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Confirmation {
    /// Agrees to what a call without it was refused for, with the status 409 and the code `unconfirmed`.
    pub yes: bool,
}
