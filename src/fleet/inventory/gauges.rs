//! Health and inventory for Prometheus, counted when they are scraped.
//!
//! Healthy clusters have no series of their own, so a large fleet stays cheap to scrape. Nor have those in
//! maintenance, so they raise no alerts.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::{
    Inventory, Shared,
    types::{Coverage, Health},
};
use crate::{
    fleet::{
        metrics::{Samples, encode_gauges},
        registry::Unsealed,
    },
    message::{ClusterName, Code, inventory::Resource},
};

/// Of the term that is under way, if any.
#[derive(Clone, Debug, Default)]
pub struct Gauges(Arc<Mutex<Weak<Shared>>>);

impl Gauges {
    pub fn show(&self, inventory: &Inventory) {
        *self.0.lock() = Arc::downgrade(&inventory.0);
    }
}

impl Collector for Gauges {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let Some(inventory) = self.0.lock().upgrade().filter(|it| it.registry.term().leads().is_ok()) else {
            return Ok(());
        };
        let offline = |code| if code == Code::CUT_OFF { Health::CutOff } else { Health::Offline };
        let mut clusters = Vec::from_iter(inventory.registry.read().iter().map(|(name, record)| {
            (name.clone(), record.offline.as_ref().map(|it| offline(it.code)), record.unsealed())
        }));
        clusters.push((ClusterName::root(), None, None));
        let in_maintenance = Vec::from_iter(clusters.extract_if(.., |it| inventory.settings.is_in_maintenance(&it.0)));
        let state = inventory.state.lock();
        let (mut counts, mut rows) = ([0; Health::ALL.len()], [0; Resource::ALL.len()]);
        let [mut down, mut unhealthy, mut incomplete, mut unsealed]: [Samples; 4] = Default::default();
        for (name, offline, why_unsealed) in &clusters {
            let health = offline.unwrap_or_else(|| state.health(name));
            let sample = |labels: &[_], value| sample(&[&[("cluster", name.as_str())], labels].concat(), value);
            counts[health as usize] += 1;
            if !matches!(health, Health::Healthy | Health::Linked) {
                down.push(sample(&[("state", health.label())], 1));
            }
            if let Some(why) = why_unsealed.filter(|why| *why != Unsealed::NeverAttached) {
                unsealed.push(sample(&[("reason", why.label())], 1));
            }
            for (resource, held) in
                Resource::ALL.into_iter().zip(state.get(name).into_iter().flat_map(|it| &it.resources))
            {
                let kind = ("kind", resource.name());
                rows[resource as usize] += i64::from(held.rows.len());
                // One outage raises one alert, and not another for each stale row.
                if held.is_live && held.rows.unhealthy() > 0 {
                    unhealthy.push(sample(&[kind], held.rows.unhealthy().into()));
                }
                let is_whole = matches!(held.state, Coverage::Current | Coverage::Off | Coverage::Missing);
                if !is_whole && matches!(health, Health::Healthy | Health::Linked) {
                    incomplete.push(sample(&[kind, ("state", held.state.label())], 1));
                }
            }
        }
        for cluster in in_maintenance.iter().filter_map(|(name, ..)| state.get(name)) {
            rows.iter_mut().zip(&cluster.resources).for_each(|(rows, held)| *rows += i64::from(held.rows.len()));
        }
        let held_bytes = state.bytes as i64;
        drop(state);
        let mut counts =
            Health::ALL.map(|health| sample(&[("state", health.label())], counts[health as usize])).to_vec();
        counts.push(sample(&[("state", "maintenance")], in_maintenance.len() as i64));
        let rows = Resource::ALL.map(|resource| sample(&[("kind", resource.name())], rows[resource as usize])).to_vec();
        // The three are part of release 0.1.0, where a query may depend on their having no further labels.
        let mut trouble = [&down[..], &unhealthy, &incomplete].concat();
        trouble[down.len()..][..unhealthy.len()].iter_mut().for_each(|it| it.0.push(("state", "unhealthy".into())));
        let gauges = [
            ("cluster_trouble", "What is down, unhealthy or incomplete at a cluster, with its labels", trouble),
            ("cluster_states", "Clusters in each state of health, with the root", counts),
            ("cluster_down", "A cluster that is offline, cut off, or without its Kubernetes API", down),
            ("cluster_unsealed", "A cluster that relays could read and command", unsealed),
            ("inventory_rows", "Rows that the root holds", rows),
            ("inventory_unhealthy", "A cluster's unhealthy rows, unless they are stale", unhealthy),
            ("inventory_incomplete", "A kind that an online cluster does not report in full", incomplete),
            ("inventory_bytes", "The size of all rows", vec![sample(&[], held_bytes)]),
        ];
        encode_gauges(encoder, |name| inventory.registry.labels(name), gauges)
    }
}

fn sample(labels: &[(&'static str, &str)], value: i64) -> (Vec<(&'static str, String)>, i64) {
    (labels.iter().map(|(key, value)| (*key, (*value).to_owned())).collect(), value)
}
