//! Apps as text. Whatever a site or another user wrote is made harmless first.

use crate::{
    api::types::{
        AppAtCluster, AppStatus, AppSummary, Applied, Difference, Drift, RenderedApp, RevisionInfo, RolloutState,
        Timestamp,
    },
    cli::{
        output::{self, Table},
        rollouts::{
            Overview, Row, Status, Subject,
            show::{self, joined},
        },
    },
    manifest, text,
};

pub fn overview(app: &AppSummary) -> Overview<'_> {
    let (name, revision) = (&app.name, app.revision);
    Overview {
        subject: if app.deleting { Subject::Deletion { name, revision } } else { Subject::App { name, revision } },
        state: app.state,
        reason: app.reason.as_deref(),
        wave: app.wave,
        waves: app.waves,
        targets: &app.targets,
        rollout: &app.rollout,
        user: &app.user,
        started: app.started,
        counts: &app.counts,
        wave_counts: &app.wave_counts,
    }
}

impl Status for AppStatus {
    fn overview(&self) -> Overview<'_> {
        overview(&self.app)
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.clusters.iter().map(|it| Row {
            cluster: &it.cluster,
            state: it.state,
            revision: it.revision.map(|number| number.to_string()),
            wanted: it.wanted.map(|number| number.to_string()),
            wave: it.wave,
            error: it.error.as_deref(),
            note: note(it),
        })
    }
}

fn running(app: &AppSummary) -> String {
    joined(app.running.iter().map(|it| format!("{} on revision {}", it.clusters, it.revision)))
}

pub fn list(apps: &[AppSummary], now: Timestamp) -> Table<7> {
    let mut table = Table::new(["APP", "REVISION", "STATE", "WAVE", "AGE", "TARGETS", "CLUSTERS"]);
    for app in apps {
        let rollout = overview(app);
        table.row([
            app.name.to_string(),
            app.revision.to_string(),
            rollout.state_label().to_owned(),
            if rollout.is_in_wave() { format!("{}/{}", app.wave, app.waves) } else { String::new() },
            output::span(now.since(app.started)),
            show::targets(&app.targets),
            show::counts(&app.counts),
        ]);
    }
    table
}

fn drift(Drift { object, field, manager, repaired }: &Drift) -> String {
    let change = field.as_ref().map_or("was deleted".to_owned(), |field| format!("had {field} changed"));
    let by = manager.as_ref().map(|manager| format!(" by {manager}")).unwrap_or_default();
    format!("{object} {change}{by}{}", if *repaired { " (repaired)" } else { "" })
}

fn note(cluster: &AppAtCluster) -> Option<String> {
    let drift = Vec::from_iter(cluster.drift.iter().map(drift));
    let parts = [cluster.note.clone(), (!drift.is_empty()).then(|| output::some_of(&drift))];
    parts.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"))
}

pub fn status(status: &AppStatus, now: Timestamp) -> String {
    let app = &status.app;
    let revision = format!("{}, {}", app.revision, show::origin(&overview(app), now));
    let last = [("Running", running(app)), ("Namespace", app.namespace.clone()), ("Drift", show::word(app.drift))];
    show::status(status, &[("App", app.name.to_string()), ("Revision", revision)], &last)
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
