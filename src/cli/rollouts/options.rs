//! The flags that say how a revision is rolled out, and which of its clusters are shown.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::DeserializeOwned;

use crate::{
    api::types::{AppQuery, ClusterState, OnFailure, RolloutOptions, Span},
    cli::values,
    daemon::Usage,
    rollout::{Amount, Wave, Window},
};

const HEADING: &str = "Rollout";

#[derive(clap::Args)]
pub struct RolloutFlags {
    /// A number of clusters, a share or a label selector; repeatable. The rest are the last wave [at first: 1, 10%]
    #[arg(long = "wave", value_name = "N|N%|SELECTOR", help_heading = HEADING)]
    waves: Vec<Wave>,
    /// How long a wave must stay healthy [at first: 1m]
    #[arg(long, value_name = "DURATION", value_parser = soak, help_heading = HEADING)]
    soak: Option<Duration>,
    /// How long a cluster has to become healthy [at first: 10m]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, help_heading = HEADING)]
    deadline: Option<Duration>,
    /// How many clusters may fail before the rollout stops [at first: 0]
    #[arg(long, value_name = "N|N%", help_heading = HEADING)]
    max_failures: Option<Amount>,
    /// Whether the clusters that took a failed revision go back [at first: rollback]
    #[arg(long, value_name = "ACTION", help_heading = HEADING)]
    #[arg(value_parser = one_of::<OnFailure>(&["rollback", "halt"]))]
    on_failure: Option<OnFailure>,
    /// When a cluster may start, in its time zone, such as 'Mon-Fri 02:00-05:00'; repeatable [at first: always]
    #[arg(long = "window", value_name = "WINDOW|always", value_parser = hours, help_heading = HEADING)]
    windows: Vec<Hours>,
    /// Wait for `promote` after each wave; --manual=false ends that
    #[arg(long, value_name = "BOOL", value_parser = values::boolean, help_heading = HEADING)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    manual: Option<bool>,
}

#[derive(clap::Args)]
pub struct StateFlag {
    /// Only the clusters in this state
    #[arg(long, value_parser = one_of::<ClusterState>(&ClusterState::ALL.map(ClusterState::label)))]
    state: Option<ClusterState>,
}

impl StateFlag {
    pub fn query(&self) -> AppQuery {
        AppQuery { state: self.state, ..AppQuery::default() }
    }
}

/// `None` is always.
#[derive(Clone)]
struct Hours(Option<Window>);

fn hours(text: &str) -> Result<Hours, String> {
    if text.trim().eq_ignore_ascii_case("always") { Ok(Hours(None)) } else { text.parse().map(Some).map(Hours) }
}

/// Unlike other durations, it may be zero.
fn soak(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim()).ok().filter(Duration::is_zero).map_or_else(|| values::duration(text), Ok)
}

/// One of an enum's names in JSON.
pub fn one_of<T>(names: &[&'static str]) -> impl TypedValueParser<Value = T> + use<T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value::<T>(name.into()))
}

impl RolloutFlags {
    /// The help of a flag for a command that keeps no value from an earlier call.
    pub fn with_defaults(flag: clap::Arg) -> clap::Arg {
        let Some(help) = flag.get_help().map(ToString::to_string) else { return flag };
        flag.help(help.replace("[at first: ", "[default: ").replace("; --manual=false ends that", ""))
    }

    pub fn options(self) -> Result<RolloutOptions, Usage> {
        let Self { waves, soak, deadline, max_failures, on_failure, windows, manual } = self;
        if windows.len() > 1 && windows.iter().any(|hours| hours.0.is_none()) {
            return Err(Usage("--window always leaves no room for other windows; give it alone".to_owned()));
        }
        Ok(RolloutOptions {
            waves: Some(waves).filter(|waves| !waves.is_empty()),
            soak: soak.map(Span),
            deadline: deadline.map(Span),
            max_failures,
            on_failure,
            windows: (!windows.is_empty()).then(|| windows.into_iter().filter_map(|hours| hours.0).collect()),
            manual,
        })
    }
}
