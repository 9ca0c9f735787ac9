//! What `doctor` found. Text and JSON both come from here.

use std::fmt;

use serde::Serialize;

use crate::{cli::output::Table, text};

#[derive(Clone, Serialize)]
pub struct Step {
    pub step: &'static str,
    pub ok: bool,
    /// What it found; or the cause of its failure, and the remedy.
    pub detail: String,
}

/// The steps to one thing, up to the first that fails.
#[derive(Serialize)]
pub struct Check {
    subject: String,
    ok: bool,
    steps: Vec<Step>,
}

impl Check {
    pub fn new(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ok: true, steps: Vec::new() }
    }

    pub fn is_ok(&self) -> bool {
        self.ok
    }

    pub fn pass(&mut self, step: &'static str, detail: impl fmt::Display) {
        self.record(step, true, &detail);
    }

    pub fn fail(mut self, step: &'static str, detail: impl fmt::Display) -> Self {
        self.record(step, false, &detail);
        self
    }

    fn record(&mut self, step: &'static str, ok: bool, detail: &dyn fmt::Display) {
        self.steps.push(Step { step, ok, detail: text::line(&detail.to_string()) });
        self.ok &= ok;
    }
}

#[derive(Serialize)]
pub struct Failure {
    pub subject: String,
    pub step: &'static str,
    pub detail: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    ok: bool,
    pub first_failure: Option<Failure>,
    checks: Vec<Check>,
}

impl Report {
    pub fn new(checks: Vec<Check>) -> Self {
        let first_failure = checks.iter().find_map(|check| {
            let Step { step, detail, .. } = check.steps.iter().find(|step| !step.ok)?.clone();
            Some(Failure { subject: check.subject.clone(), step, detail })
        });
        Self { ok: first_failure.is_none(), first_failure, checks }
    }
}

impl fmt::Display for Report {
    /// Ends without a line end.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::without_headings();
        for Step { step, ok, detail } in self.checks.iter().flat_map(|check| &check.steps) {
            table.row([if *ok { "ok" } else { "FAILED" }.into(), (*step).into(), detail.clone()]);
        }
        // One table for all, so that the columns line up across subjects.
        let table = table.to_string();
        let mut rows = table.lines();
        let mut lines = Vec::new();
        for check in &self.checks {
            lines.push(check.subject.clone());
            lines.extend(rows.by_ref().take(check.steps.len()).map(|row| format!("  {row}")));
        }
        f.write_str(&lines.join("\n"))
    }
}
