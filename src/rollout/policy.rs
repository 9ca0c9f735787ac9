//! How a revision is to be rolled out: in which waves, with how much patience, and what a failure means.

use std::{fmt, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::window::Window;
use crate::{selector::LabelSelector, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// The clusters that these leave out are the last wave.
    pub waves: Vec<Wave>,
    pub soak: Duration,
    pub deadline: Duration,
    pub max_failures: Amount,
    pub on_failure: OnFailure,
    /// With none, a cluster may start at any time.
    pub windows: Vec<Window>,
    pub manual: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            waves: vec![Wave::Amount(Amount::Count(1)), Wave::Amount(Amount::Percent(10))],
            soak: Duration::from_secs(60),
            deadline: Duration::from_secs(600),
            max_failures: Amount::Count(0),
            on_failure: OnFailure::Rollback,
            windows: Vec::new(),
            manual: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Rollback,
    Halt,
}

/// A number of clusters, or a share of the targets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Amount {
    Count(u32),
    Percent(u8),
}

impl Amount {
    pub fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (total * usize::from(percent)).div_ceil(100),
        }
    }

    pub fn rounded_down(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total * usize::from(percent) / 100,
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(amount: &str) -> Result<Self, String> {
        let parsed = match amount.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => amount.trim().parse().ok().map(Self::Count),
        };
        parsed.ok_or_else(|| {
            format!("\"{}\" is not a number of clusters such as 3, or a whole share up to 100%", text::line(amount))
        })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Wave {
    /// Counts the clusters of the earlier waves too.
    Amount(Amount),
    /// A label selector that is known to parse.
    Selector(String),
}

impl FromStr for Wave {
    type Err = String;

    fn from_str(wave: &str) -> Result<Self, String> {
        let wave = wave.trim();
        // A label's key may be all digits, but nobody means that here.
        if wave.ends_with('%') || wave.chars().all(|c| c.is_ascii_digit() || "+-.".contains(c)) {
            return match wave.parse()? {
                Amount::Count(0) | Amount::Percent(0) => {
                    Err("a wave of no clusters tests nothing; give 1 or more".into())
                }
                amount => Ok(Self::Amount(amount)),
            };
        }
        let not_a_wave = |error| format!("a wave is a number, a share such as 10%, or a label selector: {error}");
        wave.parse::<LabelSelector>().map(|_| Self::Selector(wave.to_owned())).map_err(not_a_wave)
    }
}

impl fmt::Display for Wave {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amount(amount) => amount.fmt(f),
            Self::Selector(selector) => f.write_str(selector),
        }
    }
}

text::stored_as_text!(Amount, Wave);
