//! How an action is asked for and what it answers: an ordinary request, so that fan-out, tasks and roles all apply.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const DESTINATION: &str = "action";
/// The key in the URI's query that holds the caller's time limit.
pub const TIMEOUT_KEY: &str = "timeout";
/// Between SIGTERM and SIGKILL.
pub const STOP_GRACE: Duration = Duration::from_secs(5);

/// The JSON body of the answer of an action that was started. Fields are only ever added.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ran {
    /// Absent when a signal ended it.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub stdout: String,
    pub stderr: String,
    /// Whether the middle of either output is left out.
    pub truncated: bool,
}

impl Ran {
    /// The HTTP status that stands for it.
    pub fn status(&self) -> u16 {
        match (self.timed_out, self.exit_code) {
            (true, _) => 504,
            (false, Some(0)) => 200,
            (false, _) => 500,
        }
    }
}
