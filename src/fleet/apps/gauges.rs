//! Apps for Prometheus, counted when they are scraped. Only a cluster in trouble has a series of its own.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::{state::Shared, view};
use crate::{
    fleet::{
        Term,
        metrics::{Samples, encode_gauges},
    },
    rollout::ClusterState,
};

type Leading = (Weak<Shared>, Term);

/// Of the term that is under way, if any.
#[derive(Clone, Default)]
pub struct Gauges(Arc<Mutex<Option<Leading>>>);

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gauges")
    }
}

impl Gauges {
    pub(super) fn show(&self, shared: &Arc<Shared>, term: &Term) {
        *self.0.lock() = Some((Arc::downgrade(shared), term.clone()));
    }
}

impl Collector for Gauges {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let leading = self.0.lock().clone().filter(|(_, term)| term.leads().is_ok());
        let Some(shared) = leading.and_then(|(shared, _)| shared.upgrade()) else { return Ok(()) };
        let [mut rollouts, mut revisions, mut started, mut clusters, mut trouble]: [Samples; 5] = Default::default();
        let names = Vec::from_iter(shared.state.lock().apps.keys().cloned());
        for name in names {
            let state = shared.state.lock();
            let Some(app) = state.apps.get(&name) else { continue };
            let (head, mut counts, label) =
                (app.rollout.head(), [0; ClusterState::ALL.len()], ("app", name.to_string()));
            let in_state = |state: &str| vec![label.clone(), ("state", state.to_owned())];
            for (cluster, shown) in view::shown(app, &state.sites, None) {
                counts[shown.state as usize] += 1;
                let is_trouble = matches!(
                    shown.state,
                    ClusterState::Failed | ClusterState::Degraded | ClusterState::Drifted | ClusterState::Untargeted
                );
                if is_trouble && state.sites.get(cluster).is_some_and(|site| site.facts.maintenance.is_none()) {
                    trouble.push(([in_state(shown.state.label()), vec![("cluster", cluster.to_string())]].concat(), 1));
                }
            }
            clusters.extend(ClusterState::ALL.map(|state| (in_state(state.label()), counts[state as usize])));
            if !head.is_deleted {
                rollouts.push((in_state(head.state().label()), 1));
                revisions.push((vec![label.clone()], head.revision.number.into()));
                started.push((vec![label], head.started.as_secs() as i64));
            }
        }
        let gauges = [
            ("app_rollout", "The state of each app's latest rollout", rollouts),
            ("app_revision", "The revision of each app's latest rollout", revisions),
            ("app_rollout_started_seconds", "When each app's latest rollout began, in Unix time", started),
            ("app_clusters", "Each app's clusters in each state", clusters),
            ("app_cluster_trouble", "A cluster where an app needs attention", trouble),
        ];
        encode_gauges(encoder, |name| Some((*shared.state.lock().sites.get(name)?.facts.labels).clone()), gauges)
    }
}
