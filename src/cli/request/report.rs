//! Results for a person: each answer as it comes, and at the end one warning for each cause of no answer.

use std::{
    io::{IsTerminal, stdout},
    time::Duration,
};

use super::{ran, warnings};
use crate::{
    api::types::{Cluster, Outcome, RequestResult, body_bytes},
    cli::output,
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
    /// How each action ended, above its output.
    Actions,
    ActionLines,
}

pub struct Report {
    style: Style,
    /// The width of the longest name so far, as later names are not known yet.
    name_width: usize,
    succeeded: usize,
    failed: usize,
    unanswered: Vec<RequestResult>,
    unprinted: String,
}

impl Report {
    pub fn new(style: Style) -> Self {
        Self { style, name_width: 8, succeeded: 0, failed: 0, unanswered: Vec::new(), unprinted: String::new() }
    }

    pub fn count(&self) -> usize {
        self.succeeded + self.failed
    }

    pub fn is_success(&self) -> bool {
        self.failed == 0
    }

    /// Prints the result, unless `more_is_here`: a write for each line would be most of the cost of a large fleet's.
    pub fn gather(&mut self, result: RequestResult, more_is_here: bool) -> anyhow::Result<()> {
        if let Some(text) = self.add(result)? {
            self.unprinted.extend([&text, "\n"]);
        }
        if more_is_here { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        output::print_bytes(std::mem::take(&mut self.unprinted).as_bytes())
    }

    fn add(&mut self, result: RequestResult) -> anyhow::Result<Option<String>> {
        let succeeded = result.outcome == Outcome::Answered && (200..300).contains(&result.code);
        *(if succeeded { &mut self.succeeded } else { &mut self.failed }) += 1;
        if result.outcome != Outcome::Answered {
            self.unanswered.push(result.clone());
        }
        Ok(match self.style {
            Style::JsonLines => Some(output::json_line(&result)?),
            Style::ActionLines => Some(output::json_line(&ran::Line::from(result))?),
            _ if result.outcome != Outcome::Answered => None,
            Style::Named => {
                self.name_width = self.name_width.max(result.cluster.as_str().len());
                let heading =
                    format!("{:3$}  {}  {:>4}ms", result.cluster, result.code, result.millis, self.name_width);
                Some(named(&heading, &readable(&result.body, &result.body_base64)))
            }
            Style::Actions => {
                self.name_width = self.name_width.max(result.cluster.as_str().len());
                let (ending, said) = match ran::parse(&result.body) {
                    Some(ran) => (ran::ending(&ran), ran::readable(&ran)),
                    None => ("refused".to_owned(), readable(&result.body, &result.body_base64)),
                };
                let (name, seconds) = (&result.cluster, result.millis as f64 / 1000.0);
                Some(named(&format!("{name:0$}  {ending:9}  {seconds:>5.1}s", self.name_width), &said))
            }
            Style::Bare => {
                if stdout().is_terminal() {
                    output::print(readable(&result.body, &result.body_base64))?;
                } else {
                    output::print_bytes(&body_bytes(result.body, result.body_base64).map_err(anyhow::Error::msg)?)?;
                }
                if !succeeded {
                    output::note(format_args!("{} answered {}", result.cluster, status(result.code)));
                }
                None
            }
        })
    }

    /// Whether several clusters were not asked, which may have one cause.
    pub fn has_several_unsent(&self) -> bool {
        self.unanswered.iter().filter(|result| result.outcome == Outcome::NotSent).nth(1).is_some()
    }

    /// The warnings and the summary, on standard error.
    pub fn finish(&self, elapsed: Duration, fleet: &[Cluster]) {
        warnings::for_results(&self.unanswered, fleet).into_iter().for_each(output::note);
        let silent = self.unanswered.len();
        if self.style != Style::Bare {
            let parts = [(self.succeeded, "succeeded"), (self.failed - silent, "failed"), (silent, "gave no answer")];
            let parts: Vec<_> = parts.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")).collect();
            let asked = output::count(self.count(), "cluster");
            output::note(format_args!("{asked} in {:.2}s: {}", elapsed.as_secs_f64(), parts.join(", ")));
        }
    }
}

fn status(code: u16) -> String {
    let reason = http::StatusCode::from_u16(code).ok().and_then(|status| status.canonical_reason());
    reason.map_or_else(|| code.to_string(), |reason| format!("{code} {reason}"))
}

pub fn readable(body: &Option<String>, body_base64: &Option<String>) -> String {
    match (body, body_base64) {
        (_, Some(coded)) => {
            let bytes = coded.trim_end_matches('=').len() * 3 / 4;
            format!("({bytes} bytes that are not text; use -o json, or send one cluster's answer to a file)")
        }
        (body, None) => output::harmless(body.as_deref().unwrap_or_default().trim_end()),
    }
}

/// A long body is indented, so that no site can forge the heading of another.
pub fn named(heading: &str, body: &str) -> String {
    match body {
        "" => heading.to_owned(),
        body if body.len() <= SHORT_BODY_BYTES && !body.contains('\n') => format!("{heading}  {body}"),
        body => format!("{heading}\n  {}", body.replace('\n', "\n  ")),
    }
}
