//! Results for a person: each answer as it comes, and at the end one warning for each cause of no answer.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, stdout},
    time::Duration,
};

use crate::{
    api::types::{Outcome, RequestResult, body_bytes},
    cli::output,
    message::{ClusterName, text},
};

/// A body up to this long shares the line of its cluster.
const SHORT_BODY_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    JsonLines,
    /// Each body below its cluster's name.
    Named,
    /// The body alone, for a call that names one cluster. A pipe or a file gets its very bytes.
    Bare,
}

pub struct Report {
    style: Style,
    succeeded: usize,
    failed: usize,
    /// By code, whether it may have run, and cause.
    unanswered: BTreeMap<(u16, bool, String), Vec<ClusterName>>,
}

impl Report {
    pub fn new(style: Style) -> Self {
        Self { style, succeeded: 0, failed: 0, unanswered: BTreeMap::new() }
    }

    pub fn count(&self) -> usize {
        self.succeeded + self.failed
    }

    pub fn is_success(&self) -> bool {
        self.failed == 0
    }

    pub fn add(&mut self, result: RequestResult) -> anyhow::Result<()> {
        let succeeded = result.outcome == Outcome::Answered && (200..300).contains(&result.code);
        *(if succeeded { &mut self.succeeded } else { &mut self.failed }) += 1;
        if result.outcome != Outcome::Answered {
            let cause = without_name(result.error.as_deref().unwrap_or_default(), &result.cluster);
            let key = (result.code, result.outcome == Outcome::Unknown, cause);
            self.unanswered.entry(key).or_default().push(result.cluster.clone());
        }
        match self.style {
            Style::JsonLines => output::print_json_line(&result),
            _ if result.outcome != Outcome::Answered => Ok(()),
            Style::Named => {
                output::print(named(&format!("{}  {}  {}ms", result.cluster, result.code, result.millis), &result))
            }
            Style::Bare => {
                if stdout().is_terminal() {
                    output::print(readable(&result))?;
                } else {
                    output::print_bytes(&body_bytes(result.body, result.body_base64).map_err(anyhow::Error::msg)?)?;
                }
                if !succeeded {
                    output::note(format_args!("{} answered {}", result.cluster, status(result.code)));
                }
                Ok(())
            }
        }
    }

    /// The warnings and the summary, on standard error.
    pub fn finish(&mut self, elapsed: Duration) {
        let mut silent = 0;
        for ((code, may_have_run, cause), names) in &mut self.unanswered {
            names.sort();
            silent += names.len();
            let fate = if *may_have_run { "may have run" } else { "not sent" };
            output::note(format_args!("warning: {}: {code}, {fate}: {}", output::some_of(names), text::line(cause)));
        }
        if self.style != Style::Bare {
            let parts = [(self.succeeded, "succeeded"), (self.failed - silent, "failed"), (silent, "gave no answer")];
            let parts: Vec<_> = parts.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")).collect();
            let asked = output::count(self.count(), "cluster");
            output::note(format_args!("{asked} in {:.2}s: {}", elapsed.as_secs_f64(), parts.join(", ")));
        }
    }
}

/// So that the clusters behind one lost relay share one warning.
fn without_name(error: &str, cluster: &ClusterName) -> String {
    let rest = error.strip_prefix(cluster.as_str()).and_then(|rest| rest.strip_prefix(" is "));
    rest.unwrap_or(error).to_owned()
}

fn status(code: u16) -> String {
    let reason = http::StatusCode::from_u16(code).ok().and_then(|status| status.canonical_reason());
    reason.map_or_else(|| code.to_string(), |reason| format!("{code} {reason}"))
}

fn readable(result: &RequestResult) -> String {
    match (&result.body, &result.body_base64) {
        (_, Some(coded)) => {
            let bytes = coded.trim_end_matches('=').len() * 3 / 4;
            format!("({bytes} bytes that are not text; use -o json, or send one cluster's answer to a file)")
        }
        (body, None) => output::harmless(body.as_deref().unwrap_or_default().trim_end()),
    }
}

/// A long body is indented, so that no site can forge the heading of another.
pub fn named(heading: &str, result: &RequestResult) -> String {
    match readable(result) {
        body if body.is_empty() => heading.to_owned(),
        body if body.len() <= SHORT_BODY_BYTES && !body.contains('\n') => format!("{heading}  {body}"),
        body => format!("{heading}\n  {}", body.replace('\n', "\n  ")),
    }
}
