//! Shows how an action ended, for `action run` and for a task that ran one.

use serde::Serialize;

use crate::{
    api::types::{Outcome, RequestResult},
    cli::output,
    message::{ClusterName, action::Ran},
};

/// `None` for the site's refusal, such as of an unknown action, which is plain text.
pub fn parse(body: &Option<String>) -> Option<Ran> {
    serde_json::from_str(body.as_deref()?).ok()
}

pub fn ending(ran: &Ran) -> String {
    match (ran.timed_out, ran.exit_code, ran.signal) {
        (true, ..) => "timed out".to_owned(),
        (_, Some(code), _) => format!("exit {code}"),
        (_, _, Some(signal)) => format!("signal {signal}"),
        _ => "ended".to_owned(),
    }
}

/// Standard output, and then standard error.
pub fn readable(ran: &Ran) -> String {
    let parts = [ran.stdout.trim_end(), ran.stderr.trim_end()];
    output::harmless(&Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n"))
}

/// One cluster's line of JSON.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    cluster: ClusterName,
    outcome: Outcome,
    code: u16,
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reported_by: Option<String>,
    millis: u64,
    #[serde(flatten)]
    ran: Ran,
}

impl From<RequestResult> for Line {
    fn from(RequestResult { cluster, outcome, code, error, reported_by, millis, body, .. }: RequestResult) -> Self {
        let ran = parse(&body);
        let error = error.or(body.filter(|_| ran.is_none()));
        Self { cluster, outcome, code, error, reported_by, millis, ran: ran.unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn a_line_says_on_whose_word_the_action_did_not_run() {
        let result = json!({"cluster": "shop", "outcome": "not-sent", "code": 503, "reportedBy": "relay", "millis": 1});
        assert_eq!(to_value(Line::from(from_value::<RequestResult>(result).unwrap())).unwrap()["reportedBy"], "relay");
    }
}
