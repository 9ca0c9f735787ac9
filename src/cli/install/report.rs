//! A line for each host as it ends, and a summary.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use super::{
    hosts::Host,
    protocol::{Service, Upgrades},
};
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
#[serde(rename_all = "camelCase")]
struct Line {
    host: String,
    cluster: ClusterName,
    state: State,
    service: Option<Service>,
    error: Option<String>,
    accepts_upgrades: Option<bool>,
    runs_release: bool,
}

pub struct Report {
    output: Output,
    widths: (usize, usize),
    counts: BTreeMap<State, usize>,
    /// How many hosts take releases from the root, and which could but do not.
    accepting: usize,
    not_accepting: Vec<ClusterName>,
}

impl Report {
    pub fn new(output: Output, hosts: &[Host]) -> Self {
        let widest = |width: fn(&Host) -> usize| hosts.iter().map(width).max().unwrap_or(0);
        let widths = (widest(|host| host.target.to_string().len()), widest(|host| host.name.as_str().len()));
        Self { output, widths, counts: BTreeMap::new(), accepting: 0, not_accepting: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.counts.values().sum()
    }

    pub fn add(&mut self, host: &Host, result: anyhow::Result<Joined>) -> anyhow::Result<()> {
        let (joined, state) = (result.as_ref().ok(), result.as_ref().map_or(State::Failed, |joined| joined.state));
        let line = Line {
            host: host.target.to_string(),
            cluster: joined.map_or(&host.name, |joined| &joined.name).clone(),
            state,
            service: joined.map(|joined| joined.service),
            error: result.as_ref().err().map(|error| text::causes(error.as_ref())),
            accepts_upgrades: joined.and_then(|joined| joined.accepts_upgrades),
            runs_release: joined.is_some_and(|joined| joined.runs_release),
        };
        *self.counts.entry(state).or_default() += 1;
        self.accepting += usize::from(line.accepts_upgrades == Some(true));
        self.not_accepting.extend((line.accepts_upgrades == Some(false)).then(|| line.cluster.clone()));
        if self.output.is_json() {
            return output::print_json_line(&line);
        }
        let note = match line.service {
            Some(Service::Systemd) => "online, under systemd",
            Some(Service::Detached) => "online, detached: it will not start again after a reboot",
            Some(Service::Other) => "online; something else started it, so it keeps its settings and is not restarted",
            None => line.error.as_deref().unwrap_or_default(),
        };
        let release = if line.runs_release { "; it runs a release from the root" } else { "" };
        let (Line { host, cluster, .. }, (first, second)) = (&line, self.widths);
        output::print(format_args!("{host:first$}  {cluster:second$}  {:9}  {note}{release}", state.word()))
    }

    /// Says whether every host is online.
    pub fn finish(&self, elapsed: Duration, upgrades: Upgrades) -> bool {
        if self.accepting > 0 {
            let hosts = output::count(self.accepting, "host");
            output::note(format_args!("upgrades from the root are on at {hosts}; --no-upgrades turns them off"));
        }
        if !self.not_accepting.is_empty() && upgrades != Upgrades::Off {
            let hosts = output::some_of(&self.not_accepting);
            output::note(format_args!(
                "upgrades from the root are off at {hosts}; to turn them on, run this again with --accept-upgrades"
            ));
        }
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
    pub accepts_upgrades: Option<bool>,
    /// Whether a release from the root runs in place of the installed binary.
    pub runs_release: bool,
}
