//! Health and inventory for Prometheus, counted when they are scraped.
//!
//! Only what is wrong has a series with a cluster's name, so a large fleet that works costs a handful.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use super::types::{Coverage, Health};
use crate::{
    fleet::{Fleet, Shared},
    message::{ClusterName, inventory::Resource},
};

type Samples<'a> = Vec<(Vec<(&'static str, &'a str)>, i64)>;

/// Of the term that is under way, if any.
#[derive(Clone, Debug, Default)]
pub struct Gauges(Arc<Mutex<Weak<Shared>>>);

impl Gauges {
    pub fn show(&self, fleet: &Fleet) {
        *self.0.lock() = Arc::downgrade(&fleet.0);
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(fleet) = self.0.lock().upgrade().map(Fleet).filter(|fleet| fleet.leads().is_ok()) else {
            return Ok(());
        };
        let (state, root) = (fleet.0.state.lock(), ClusterName::root());
        let (mut counts, mut rows) = ([0; Health::ALL.len()], [0; Resource::ALL.len()]);
        let [mut down, mut unhealthy, mut incomplete]: [Samples; 3] = Default::default();
        let sites = state.registry.iter().map(|(name, record)| (name, record.offline.as_ref()));
        for (name, offline) in sites.chain([(&root, None)]) {
            let (cluster, health) = (("cluster", name.as_str()), state.inventory.health(name, offline));
            counts[health as usize] += 1;
            if !matches!(health, Health::Healthy | Health::Linked) {
                down.push((vec![cluster, ("state", health.label())], 1));
            }
            for (resource, shelf) in
                Resource::ALL.into_iter().zip(state.inventory.get(name).into_iter().flat_map(|it| &it.shelves))
            {
                let kind = ("kind", resource.name());
                rows[resource as usize] += i64::from(shelf.rows.len());
                // One outage raises one alert, and not another for each stale row.
                if shelf.is_live && shelf.rows.unhealthy() > 0 {
                    unhealthy.push((vec![cluster, kind], shelf.rows.unhealthy().into()));
                }
                let is_whole = matches!(shelf.state, Coverage::Current | Coverage::Off | Coverage::Missing);
                if !is_whole && matches!(health, Health::Healthy | Health::Linked) {
                    incomplete.push((vec![cluster, kind, ("state", shelf.state.label())], 1));
                }
            }
        }
        let counts = Health::ALL.map(|health| (vec![("state", health.label())], counts[health as usize]));
        let rows = Resource::ALL.map(|resource| (vec![("kind", resource.name())], rows[resource as usize]));
        for (name, help, samples) in [
            ("cluster_states", "Clusters in each state of health, with the root", &counts[..]),
            ("cluster_down", "A cluster that is offline, cut off, or without its Kubernetes API", &down),
            ("inventory_rows", "Rows that the root holds", &rows),
            ("inventory_unhealthy", "A cluster's unhealthy rows, unless they are stale", &unhealthy),
            ("inventory_incomplete", "A kind that an online cluster does not report in full", &incomplete),
        ] {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in samples {
                metric.encode_family(labels)?.encode_gauge(value)?;
            }
        }
        let bytes = encoder.encode_descriptor("inventory_bytes", "The size of all rows", None, MetricType::Gauge);
        bytes?.encode_gauge(&(state.inventory.bytes as i64))
    }
}
