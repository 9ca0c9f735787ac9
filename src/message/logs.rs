//! A search of a cluster's pod logs. After the reply, the site writes [`Entry`]s, each with its length before it.

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::payload::Impersonation;
use crate::{
    limits::{KIB, MIB},
    text,
};

/// Of each container, before it is followed.
pub const MAX_TAIL: u32 = 10_000;
/// What one cluster sends of the past.
pub const MAX_PAST_BYTES: usize = 16 * MIB;
const MAX_PATTERN_BYTES: usize = 4 * KIB;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Logs {
    pub user: Option<Impersonation>,
    pub namespace: Option<String>,
    pub selector: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    pub grep: Option<String>,
    pub since_seconds: Option<u64>,
    /// The last so many lines of each container that match.
    pub tail: Option<u32>,
    pub previous: bool,
    pub follow: bool,
    /// After a lost link: the time of the last line that has arrived from each of these.
    pub seen: Vec<(Source, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// `time` is the container runtime's, in RFC 3339, in UTC and with nine decimals, so that it sorts as text.
    Line { source: Source, time: String, text: String },
    /// Lines are left out, to bound a flood.
    Cut { text: String },
    /// Some logs cannot be read.
    Failed { text: String },
    /// The last entry, unless the logs are followed.
    End,
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.pod, self.container)
    }
}

/// Matching takes linear time, and little memory, whatever the pattern.
pub fn pattern(grep: &str) -> Result<Regex, String> {
    if grep.len() > MAX_PATTERN_BYTES {
        return Err(format!("a pattern has at most {} KiB; shorten it", MAX_PATTERN_BYTES / KIB));
    }
    RegexBuilder::new(grep).size_limit(4 * MIB).build().map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ").trim_end_matches('.');
        format!(
            "\"{}\" is not a usable regular expression: {}; put \\ before a sign that is meant as it is",
            text::line(grep),
            text::line(cause)
        )
    })
}
