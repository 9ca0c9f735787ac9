//! A line for each host as it ends, and a summary.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use super::{hosts::Host, protocol::Service};
use crate::{
    cli::output::{self, Output},
    message::ClusterName,
    text,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Installed,
    Updated,
    Unchanged,
    Failed,
}

impl State {
    fn word(self) -> &'static str {
        match self {
            Self::Installed => "installed",
            Self::Updated => "updated",
            Self::Unchanged => "unchanged",
            Self::Failed => "failed",
        }
    }
}

#[derive(Serialize)]
struct Line {
    host: String,
    cluster: ClusterName,
    state: State,
    service: Option<Service>,
    error: Option<String>,
}

pub struct Report {
    output: Output,
    widths: (usize, usize),
    counts: BTreeMap<State, usize>,
}

impl Report {
    pub fn new(output: Output, hosts: &[Host]) -> Self {
        let widest = |width: fn(&Host) -> usize| hosts.iter().map(width).max().unwrap_or(0);
        let widths = (widest(|host| host.target.to_string().len()), widest(|host| host.name.as_str().len()));
        Self { output, widths, counts: BTreeMap::new() }
    }

    pub fn count(&self) -> usize {
        self.counts.values().sum()
    }

    pub fn add(&mut self, host: &Host, result: anyhow::Result<Joined>) -> anyhow::Result<()> {
        let (cluster, state, service, error) = match result {
            Ok(Joined { name, state, service }) => (name, state, Some(service), None),
            Err(error) => (host.name.clone(), State::Failed, None, Some(text::causes(error.as_ref()))),
        };
        *self.counts.entry(state).or_default() += 1;
        let line = Line { host: host.target.to_string(), cluster, state, service, error };
        if self.output.is_json() {
            return output::print_json_line(&line);
        }
        let note = match line.service {
            Some(Service::Systemd) => "online, under systemd",
            Some(Service::Detached) => "online, detached: it will not start again after a reboot",
            Some(Service::Other) => "online; something else started it, so it keeps its settings and is not restarted",
            None => line.error.as_deref().unwrap_or_default(),
        };
        let (Line { host, cluster, .. }, (first, second)) = (&line, self.widths);
        output::print(format_args!("{host:first$}  {cluster:second$}  {:9}  {note}", state.word()))
    }

    /// Says whether every host is online.
    pub fn finish(&self, elapsed: Duration) -> bool {
        let counts = Vec::from_iter(self.counts.iter().map(|(state, count)| format!("{count} {}", state.word())));
        let (hosts, elapsed) = (output::count(self.count(), "host"), output::span(elapsed));
        output::note(format_args!("{hosts} in {elapsed}: {}", counts.join(", ")));
        !self.counts.contains_key(&State::Failed)
    }
}

/// What the file says, for `--dry-run`.
pub fn show_hosts(output: &Output, hosts: &[Host]) -> anyhow::Result<()> {
    let mut table = output::Table::new(["HOST", "NAME", "PARENT", "LABELS"]);
    for Host { target, name, parents, labels, .. } in hosts {
        if output.is_json() {
            let host = target.to_string();
            output::print_json_line(
                &serde_json::json!({"host": host, "cluster": name, "parents": parents, "labels": labels}),
            )?;
        }
        table.row([target.to_string(), name.to_string(), parents.join(","), output::labels(labels)]);
    }
    if output.is_json() { Ok(()) } else { output::print(table) }
}

pub struct Joined {
    pub name: ClusterName,
    pub state: State,
    pub service: Service,
}
