//! What is wrong in the fleet at this moment, as a webhook with some labels sees it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    incidents::{Absence, Subject},
    types::{About, Alert, AlertKind},
};
use crate::{
    fleet::{Fleet, Timestamp, registry::ClusterRecord, rollouts::Stop, types::Health},
    limits::MAX_DEPTH,
    message::{ClusterName, task::TaskId},
    selector::{LabelSelector, Labels},
    text,
};

/// The children of a relay that is stopped may be reported as lost a moment before the relay itself.
const SAME_OUTAGE: Duration = Duration::from_secs(5);
const NAMES_SHOWN: usize = 5;

/// A cluster that is offline for a reason of its own.
struct Outage {
    cause: String,
    since: Timestamp,
    behind: Vec<ClusterName>,
}

/// One look at the fleet, which all webhooks share.
pub struct Troubles<'a> {
    fleet: &'a Fleet,
    outages: BTreeMap<ClusterName, Outage>,
    /// Relays that have returned, while some of the clusters behind them have yet to.
    awaited: BTreeSet<ClusterName>,
    apis_down: Vec<(ClusterName, String)>,
    stops: Vec<Stop>,
    unknown_tasks: Vec<(TaskId, Vec<ClusterName>)>,
}

fn outages(fleet: &Fleet) -> (BTreeMap<ClusterName, Outage>, BTreeSet<ClusterName>) {
    let (registry, mut outages, mut awaited) = (fleet.registry.read(), BTreeMap::new(), BTreeSet::new());
    let explains = |parent: &ClusterRecord, child: &ClusterRecord| {
        parent.offline.is_some() && (child.is_cut_off() || parent.since.since(child.since) < SAME_OUTAGE)
    };
    for cluster in registry.iter().filter(|(_, record)| record.offline.is_some()) {
        let upward = std::iter::successors(Some(cluster), |(_, child)| {
            let parent = child.parent.as_ref()?;
            Some((parent, registry.get(parent).filter(|parent| explains(parent, child))?))
        });
        let (top, record) = upward.take(MAX_DEPTH).last().unwrap_or(cluster);
        // Cut off below a relay that has just returned, it has a minute to follow.
        if let Some(cause) = record.offline.as_ref().filter(|_| !record.is_cut_off()) {
            let outage = || Outage { cause: cause.to_string(), since: record.since, behind: Vec::new() };
            outages
                .entry(top.clone())
                .or_insert_with(outage)
                .behind
                .extend((top != cluster.0).then(|| cluster.0.clone()));
        } else {
            let above = std::iter::successors(record.parent.as_ref(), |name| registry.get(name)?.parent.as_ref());
            awaited.extend(above.take(MAX_DEPTH).cloned());
        }
    }
    drop(registry);
    outages.retain(|name, _| !fleet.registry.expects_back(name.as_str()));
    (outages, awaited)
}

impl<'a> Troubles<'a> {
    pub fn of(fleet: &'a Fleet) -> Self {
        let stops = fleet.apps.stops().into_iter().chain(fleet.upgrades.stop()).collect();
        let (outages, awaited) = outages(fleet);
        Self {
            fleet,
            outages,
            awaited,
            apis_down: fleet.inventory.apis_down(),
            stops,
            unknown_tasks: fleet.tasks.unknown(),
        }
    }

    fn labels(&self, name: &ClusterName) -> Labels {
        self.fleet.registry.labels(name.as_str()).unwrap_or_default()
    }

    fn matches(&self, selector: Option<&LabelSelector>, name: &ClusterName) -> bool {
        selector.is_none_or(|selector| selector.matches(&self.labels(name)))
    }

    pub fn within(&self, selector: Option<&LabelSelector>, now: Timestamp) -> BTreeMap<Subject, Alert> {
        let is_silenced = |name: &ClusterName| self.fleet.settings.is_in_maintenance(name);
        let is_watched = |name: &&ClusterName| self.matches(selector, name) && !is_silenced(name);
        let about =
            |name: &ClusterName| About { cluster: Some(name.clone()), labels: self.labels(name), ..About::default() };
        let mut troubles = BTreeMap::new();
        let mut add = |name: &dyn ToString, alert: Alert| troubles.insert((alert.kind, name.to_string()), alert);
        for (name, Outage { cause, since, behind }) in self.outages.iter().filter(|(name, _)| !is_silenced(name)) {
            let behind = Vec::from_iter(behind.iter().filter(is_watched));
            let summary = match behind.len() {
                0 if !self.matches(selector, name) => continue,
                0 => format!("{name} is offline"),
                1 => format!("{name} is offline, with 1 cluster cut off behind it: {}", behind[0]),
                count => format!(
                    "{name} is offline, with {count} clusters cut off behind it: {}",
                    text::first_of(&behind, NAMES_SHOWN)
                ),
            };
            // So that the alert reaches the team whose clusters are cut off, though the relay may not be theirs.
            let shared = behind.iter().map(|name| self.labels(name)).reduce(|mut shared, labels| {
                shared.retain(|key, value| labels.get(key) == Some(value));
                shared
            });
            let own = about(name);
            let labels = shared.into_iter().flatten().chain(own.labels).collect();
            let about = About { behind: Some(behind.len()), labels, ..own };
            add(name, Alert::firing(AlertKind::ClusterDown, summary, Some(cause.clone()), *since, about));
        }
        for (name, cause) in self.apis_down.iter().filter(|(name, _)| is_watched(&name)) {
            let summary = format!("the Kubernetes API of {name} does not answer");
            add(name, Alert::firing(AlertKind::ApiDown, summary, Some(cause.clone()), now, about(name)));
        }
        for stop in &self.stops {
            if selector.is_none() || stop.clusters.iter().any(|name| self.matches(selector, name)) {
                let about = About { app: stop.app.clone(), release: stop.release.clone(), ..About::default() };
                let summary = format!("{} has stopped, and is {}", rollout(&about), stop.state);
                let name = format!("{}/{}", stop.app.as_deref().unwrap_or("(upgrade)"), stop.serial);
                add(&name, Alert::firing(AlertKind::RolloutStopped, summary, stop.cause.clone(), now, about));
            }
        }
        for (id, clusters) in &self.unknown_tasks {
            let clusters = Vec::from_iter(clusters.iter().filter(is_watched));
            if !clusters.is_empty() {
                let summary = format!(
                    "it is unknown whether the task {id} has run at {}",
                    text::first_of(&clusters, NAMES_SHOWN)
                );
                let about = About { task: Some(id.to_string()), ..About::default() };
                add(id, Alert::firing(AlertKind::TaskUnknown, summary, None, now, about));
            }
        }
        troubles
    }

    /// Why an alert is not among those of [`Troubles::within`].
    pub fn absence(&self, selector: Option<&LabelSelector>, (kind, name): &Subject, alert: &Alert) -> Absence {
        let Some(cluster) = &alert.about.cluster else {
            return Absence::Over(match kind {
                AlertKind::TaskUnknown => {
                    format!("the task {name} was retried or forgotten, or its cluster is in maintenance")
                }
                _ => format!("{} is no longer stopped: it goes on, was replaced, or is gone", rollout(&alert.about)),
            });
        };
        let Some(shown) = self.fleet.cluster(cluster) else { return Absence::Over(format!("{name} was removed")) };
        Absence::Over(match (kind, shown.health) {
            _ if shown.maintenance.is_some() => format!("{name} is in maintenance"),
            // Its end would be an all-clear for them, before they have an alert of their own.
            (AlertKind::ClusterDown, _) if shown.online && self.awaited.contains(cluster) => return Absence::Unknown,
            (AlertKind::ClusterDown, _) if shown.online => format!("{name} is online again"),
            (AlertKind::ApiDown, Health::Healthy) => format!("the Kubernetes API of {name} answers again"),
            // A relay outside the labels is announced for the clusters behind it, which may have moved.
            (AlertKind::ClusterDown, _) if self.outages.contains_key(cluster) && !self.matches(selector, cluster) => {
                format!("{name} is still offline, and no longer concerns a cluster with this webhook's labels")
            }
            (AlertKind::ApiDown, _) if !self.matches(selector, cluster) => format!("{name} has other labels now"),
            (_, Health::Linked) if shown.has_kubernetes == Some(false) => {
                format!("{name} runs without Kubernetes now")
            }
            _ => return Absence::Unknown,
        })
    }
}

fn rollout(about: &About) -> String {
    match (&about.app, &about.release) {
        (Some(app), _) => format!("the rollout of {app}"),
        (_, release) => format!("the upgrade to {}", release.as_deref().unwrap_or_default()),
    }
}
