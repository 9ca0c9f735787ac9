//! Apps as text. Whatever a site or another user wrote is made harmless first.

use std::collections::BTreeMap;

use crate::{
    api::types::{
        AppAtCluster, AppStatus, AppSummary, Applied, ClusterState, Difference, Drift, RenderedApp, RevisionInfo,
        RolloutOptions, RolloutState, Targets, Timestamp,
    },
    cli::output::{self, Table},
    manifest, text,
};

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn number(number: Option<u32>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

/// An enum's name in JSON, which is also its flag's value.
fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

fn counts(counts: &BTreeMap<ClusterState, usize>) -> String {
    if counts.is_empty() {
        "no clusters".into()
    } else {
        joined(counts.iter().map(|(state, count)| format!("{count} {state}")))
    }
}

fn state(app: &AppSummary) -> &'static str {
    if app.deleting { "deleting" } else { app.state.label() }
}

fn targets(Targets { clusters, labels, all }: &Targets) -> String {
    let flags = [clusters.as_ref().map(|it| format!("-c {it}")), labels.as_ref().map(|it| format!("-l {it}"))];
    if *all { "--all".to_owned() } else { Vec::from_iter(flags.into_iter().flatten()).join(" ") }
}

fn is_under_way(app: &AppSummary) -> bool {
    !app.deleting && app.waves > 0 && matches!(app.state, RolloutState::Progressing | RolloutState::Paused)
}

/// `till: revision 2, complete: 9 healthy, 1 deferred`.
pub fn summary(app: &AppSummary) -> String {
    format!("{}: revision {}, {}: {}", app.name, app.revision, state(app), counts(&app.counts))
}

/// The summary, and why it waits or has stopped.
pub fn outcome(app: &AppSummary) -> String {
    summary(app) + &app.reason.as_ref().map(|reason| format!("\n  {}", text::line(reason))).unwrap_or_default()
}

/// Of the wave that is under way, or else of all clusters.
pub fn progress(app: &AppSummary) -> String {
    match app.wave_counts.get((app.wave as usize).wrapping_sub(1)).filter(|_| is_under_way(app)) {
        Some(wave) => {
            let paused = if app.state == RolloutState::Paused { ", paused" } else { "" };
            format!("wave {} of {}{paused}: {}", app.wave, app.waves, counts(wave))
        }
        None => format!("{}: {}", state(app), counts(&app.counts)),
    }
}

pub fn failure(app: &AppSummary) -> String {
    let ending = if app.state == RolloutState::Halted { "halted" } else { "rolled back" };
    let reason = app.reason.as_ref().map(|reason| format!(": {}", text::line(reason))).unwrap_or_default();
    format!("error: revision {} of {} was {ending}{reason}", app.revision, app.name)
}

fn running(app: &AppSummary) -> String {
    joined(app.running.iter().map(|it| format!("{} on revision {}", it.clusters, it.revision)))
}

pub fn list(apps: &[AppSummary], now: Timestamp) -> Table<7> {
    let mut table = Table::new(["APP", "REVISION", "STATE", "WAVE", "AGE", "TARGETS", "CLUSTERS"]);
    for app in apps {
        table.row([
            app.name.to_string(),
            app.revision.to_string(),
            state(app).to_owned(),
            if is_under_way(app) { format!("{}/{}", app.wave, app.waves) } else { String::new() },
            output::span(now.since(app.started)),
            targets(&app.targets),
            counts(&app.counts),
        ]);
    }
    table
}

fn rollout(options: &RolloutOptions) -> String {
    let RolloutOptions { waves, soak, deadline, max_failures, on_failure, windows, manual } = options;
    let mut flags = Vec::from_iter(waves.iter().flatten().map(|wave| format!("--wave {wave}")));
    flags.extend(soak.map(|soak| format!("--soak {soak}")));
    flags.extend(deadline.map(|deadline| format!("--deadline {deadline}")));
    flags.extend(max_failures.map(|amount| format!("--max-failures {amount}")));
    flags.extend(on_failure.map(|action| format!("--on-failure {}", word(action))));
    flags.extend(windows.iter().flatten().map(|window| format!("--window '{window}'")));
    flags.extend((*manual == Some(true)).then(|| "--manual".to_owned()));
    flags.join(" ")
}

fn drift(Drift { object, field, manager, repaired }: &Drift) -> String {
    let change = field.as_ref().map_or("was deleted".to_owned(), |field| format!("had {field} changed"));
    let by = manager.as_ref().map(|manager| format!(" by {manager}")).unwrap_or_default();
    format!("{object} {change}{by}{}", if *repaired { " (repaired)" } else { "" })
}

fn remark(cluster: &AppAtCluster) -> String {
    let drift = Vec::from_iter(cluster.drift.iter().map(drift));
    let parts = [cluster.error.clone(), cluster.note.clone(), (!drift.is_empty()).then(|| output::some_of(&drift))];
    Vec::from_iter(parts.into_iter().flatten()).join("; ")
}

pub fn status(AppStatus { app, clusters }: &AppStatus, now: Timestamp) -> String {
    let wave = if is_under_way(app) { format!(", in wave {} of {}", app.wave, app.waves) } else { String::new() };
    let mut facts = Table::without_headings();
    for (name, value) in [
        ("App", app.name.to_string()),
        ("Revision", format!("{}, by {}, {} ago", app.revision, app.user, output::span(now.since(app.started)))),
        ("State", format!("{}{wave}", state(app))),
        ("Reason", app.reason.clone().unwrap_or_default()),
        ("Targets", targets(&app.targets)),
        ("Namespace", app.namespace.clone()),
        ("Drift", word(app.drift)),
        ("Rollout", rollout(&app.rollout)),
        ("Clusters", counts(&app.counts)),
        ("Running", running(app)),
    ] {
        if !value.is_empty() {
            facts.row([format!("{name}:"), value]);
        }
    }
    let mut table = Table::new(["CLUSTER", "STATE", "REVISION", "WANTED", "WAVE", "NOTE"]);
    for it in clusters {
        let (revision, wanted, wave) = (number(it.revision), number(it.wanted), number(it.wave));
        table.row([it.cluster.to_string(), it.state.to_string(), revision, wanted, wave, remark(it)]);
    }
    if clusters.is_empty() { facts.to_string() } else { format!("{facts}\n\n{table}") }
}

pub fn history(revisions: &[RevisionInfo]) -> Table<8> {
    let mut table = Table::new(["REVISION", "CREATED", "USER", "STATE", "CLUSTERS", "OBJECTS", "SOURCE", "NOTE"]);
    for it in revisions {
        table.row([
            it.revision.to_string(),
            it.created.to_string(),
            it.user.clone(),
            it.state.map_or("superseded", RolloutState::label).to_owned(),
            it.clusters.to_string(),
            it.objects.to_string(),
            it.source.clone().unwrap_or_default(),
            it.reason.clone().unwrap_or_default(),
        ]);
    }
    table
}

pub fn objects(RenderedApp { revision, namespace, objects }: &RenderedApp) -> String {
    let mut yaml =
        format!("# Revision {revision}. Objects that name no namespace go into {}.\n", text::line(namespace));
    yaml.extend(objects.iter().map(|object| format!("---\n{}", manifest::to_yaml(object))));
    output::harmless(yaml.strip_suffix('\n').unwrap_or(&yaml))
}

/// Empty if there are none.
pub fn differences(applied: &Applied) -> String {
    let mut shown = String::new();
    for Difference { clusters, from, diff, vars } in &applied.differences {
        let from = from.map_or("new there".to_owned(), |revision| format!("from revision {revision}"));
        shown += &format!("# {}: {from}\n", output::some_of(clusters));
        if !vars.is_empty() {
            shown += &format!("# variables with another value: {}\n", text::line(&joined(vars)));
        }
        shown += &output::harmless(diff);
    }
    if !applied.removed.is_empty() {
        shown += &format!("# {}: the app is removed\n", output::some_of(&applied.removed));
    }
    shown
}

pub fn dry_run_summary(applied: &Applied) -> String {
    let changed = applied.differences.iter().map(|it| it.clusters.len()).sum::<usize>() + applied.removed.len();
    let revision = if applied.created { format!("revision {}", applied.app.revision) } else { "no revision".into() };
    format!("nothing was changed; apply would make {revision}, and change {}", output::count(changed, "cluster"))
}
