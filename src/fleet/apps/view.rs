//! Apps as the operator API shows them. A caller sees only the clusters within their labels.

use std::collections::BTreeMap;

use super::{
    Apps,
    records::Revision,
    sites::Sites,
    state::App,
    types::{AppAtCluster, AppName, AppStatus, AppSummary, RenderedApp, RevisionCount, RevisionInfo},
};
use crate::{
    fleet::{
        Caller, Refusal, Timestamp,
        registry::unknown,
        rollouts::{self, Tally, types::AppQuery},
        types::{HIDDEN, Targets},
    },
    message::ClusterName,
    rollout::{Cause, ClusterState, RolloutState, Shown},
    services::apps::RevisionId,
};

fn sees(caller: &Caller, cluster: &ClusterName, sites: &Sites) -> bool {
    caller.sees_all() || sites.get(cluster).is_some_and(|site| caller.covers(&site.facts.labels))
}

pub fn explain(cause: &Cause, caller: &Caller, sites: &Sites) -> String {
    rollouts::explain(cause, "app", |cluster| sees(caller, cluster, sites))
}

/// Each of the app's clusters, or only `one`.
pub fn shown<'a>(
    app: &'a App,
    sites: &'a Sites,
    one: Option<&ClusterName>,
) -> impl Iterator<Item = (&'a ClusterName, Shown<'a, RevisionId>)> {
    let (fleet, placements) = (app.fleet(sites), app.rollout.placements());
    let chosen =
        one.map_or_else(|| placements.range::<ClusterName, _>(..), |one| placements.range::<ClusterName, _>(one..=one));
    chosen.map(move |(cluster, placement)| {
        let mut shown = app.rollout.show(cluster, placement, &fleet);
        if shown.state == ClusterState::Healthy
            && app.drift.get(cluster).is_some_and(|drift| drift.iter().any(|it| !it.repaired))
        {
            shown.state = ClusterState::Drifted;
        }
        (cluster, shown)
    })
}

pub fn counts(app: &App, sites: &Sites) -> BTreeMap<ClusterState, usize> {
    let mut counts = BTreeMap::new();
    shown(app, sites, None).for_each(|(_, shown)| *counts.entry(shown.state).or_default() += 1);
    counts
}

/// A list of names may hold clusters that the caller must not learn of.
fn targets(revision: &Revision, caller: &Caller) -> Targets {
    let mut targets = revision.grant.targets.clone();
    if !caller.sees_all() && caller.name != revision.grant.user {
        targets.clusters = targets.clusters.map(|_| HIDDEN.to_owned());
    }
    targets
}

pub fn summary(name: &AppName, app: &App, caller: &Caller, sites: &Sites, one: Option<&ClusterName>) -> AppSummary {
    let (head, current) = (app.rollout.head(), app.current());
    let (mut tally, mut running) = (Tally::new(app.rollout.waves()), BTreeMap::new());
    for (_, shown) in shown(app, sites, one).filter(|(cluster, _)| sees(caller, cluster, sites)) {
        tally.add(&shown);
        shown.applied.into_iter().for_each(|id| *running.entry(id.number).or_default() += 1);
    }
    AppSummary {
        name: name.clone(),
        revision: head.revision.number,
        state: head.state(),
        reason: head.cause().filter(|_| !head.is_deleted).map(|cause| explain(cause, caller, sites)),
        completed: head.completed.map(|id| id.number),
        wave: head.wave + 1,
        waves: tally.waves.len() as u32,
        deleting: head.is_deleted,
        targets: targets(current, caller),
        namespace: current.namespace.clone(),
        drift: current.drift,
        rollout: (&app.record.policy).into(),
        user: current.grant.user.clone(),
        started: Timestamp::from_unix(head.started),
        counts: tally.counts,
        running: running.into_iter().rev().map(|(revision, clusters)| RevisionCount { revision, clusters }).collect(),
        wave_counts: tally.waves,
        may_change: app.check_change(name, caller, sites).is_ok(),
    }
}

impl Apps {
    pub fn list(&self, caller: &Caller, cluster: Option<&ClusterName>) -> Vec<AppSummary> {
        let names = Vec::from_iter(self.shared.state.lock().apps.keys().cloned());
        // The lock is taken for each app, as one pass over a large fleet is long enough.
        let summarise = |name: &AppName| {
            let state = self.shared.state.lock();
            let summary = summary(name, state.seen(name, caller).ok()?, caller, &state.sites, cluster);
            (cluster.is_none() || !summary.counts.is_empty()).then_some(summary)
        };
        names.iter().filter_map(summarise).collect()
    }

    pub fn status(&self, name: &AppName, caller: &Caller, query: &AppQuery) -> Result<AppStatus, Refusal> {
        let state = self.shared.state.lock();
        let (app, sites) = (state.seen(name, caller)?, &state.sites);
        let is_listed = |(cluster, shown): &(&ClusterName, Shown<RevisionId>)| {
            query.lists(cluster, shown.state) && sees(caller, cluster, sites)
        };
        let mut listed = Vec::from_iter(shown(app, sites, None).filter(is_listed));
        listed.sort_by_key(|(cluster, shown)| (shown.state, shown.error.is_none(), !app.drift.contains_key(*cluster)));
        let clusters =
            listed.into_iter().take(query.limit.unwrap_or(usize::MAX)).map(|(cluster, shown)| AppAtCluster {
                cluster: cluster.clone(),
                revision: shown.applied.map(|id| id.number),
                wanted: shown.wanted.map(|id| id.number),
                state: shown.state,
                wave: shown.wave,
                error: shown.error.map(str::to_owned),
                note: shown.note.map(str::to_owned),
                drift: app.drift.get(cluster).cloned().unwrap_or_default(),
            });
        Ok(AppStatus { clusters: clusters.collect(), app: summary(name, app, caller, sites, None) })
    }

    /// Oldest first.
    pub fn history(&self, name: &AppName, caller: &Caller) -> Result<Vec<RevisionInfo>, Refusal> {
        let state = self.shared.state.lock();
        let (app, sites, mut running) = (state.seen(name, caller)?, &state.sites, BTreeMap::new());
        let seen = app.rollout.placements().iter().filter(|(cluster, _)| sees(caller, cluster, sites));
        seen.filter_map(|(_, placement)| placement.applied()).for_each(|id| *running.entry(*id).or_default() += 1);
        let has_stopped = |state| matches!(state, Some(RolloutState::Halted | RolloutState::RolledBack));
        let revisions = app.record.revisions.values().map(|revision| RevisionInfo {
            revision: revision.id.number,
            user: revision.author.clone(),
            created: revision.created,
            source: revision.source.clone(),
            objects: revision.object_count,
            bytes: revision.objects.bytes,
            targets: targets(revision, caller),
            state: revision.state,
            reason: revision
                .cause
                .as_ref()
                .filter(|_| has_stopped(revision.state))
                .map(|cause| explain(cause, caller, sites)),
            clusters: running.get(&revision.id).copied().unwrap_or(0),
        });
        Ok(revisions.collect())
    }

    pub async fn render(
        &self,
        name: &AppName,
        caller: &Caller,
        cluster: &ClusterName,
        number: Option<u32>,
    ) -> Result<RenderedApp, Refusal> {
        let (revision, values) = {
            let state = self.shared.state.lock();
            let (app, sites) = (state.seen(name, caller)?, &state.sites);
            let site =
                sites.get(cluster).filter(|_| sees(caller, cluster, sites)).ok_or_else(|| unknown(cluster.as_str()))?;
            let wanted =
                shown(app, sites, Some(cluster)).next().and_then(|(_, shown)| app.record.revision(shown.wanted?));
            let asked = number.map(|number| app.record.numbered(name, number)).transpose()?;
            let revision = asked.or(wanted).unwrap_or(app.current());
            (revision.clone(), revision.values(cluster, &site.facts.labels))
        };
        let objects = self.load(name, &revision).await?.render_hidden(&values).map_err(Refusal::invalid)?;
        Ok(RenderedApp { revision: revision.id.number, namespace: revision.namespace, objects })
    }
}
