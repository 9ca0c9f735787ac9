//! The root's metrics.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

type Label = [(&'static str, &'static str); 1];

#[derive(Clone, Default)]
pub struct Metrics {
    clusters: Family<Label, Gauge>,
    petitions: Family<Label, Counter>,
    results: Family<Label, Counter>,
    pub(super) failed_writes: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("clusters", "Enrolled clusters, on the leading root", metrics.clusters.clone());
        registry.register("petitions", "Requests to enrol or to renew a certificate", metrics.petitions.clone());
        registry.register("request_results", "Results of requests, one for each cluster", metrics.results.clone());
        registry.register("registry_write_failures", "Failed writes of the registry", metrics.failed_writes.clone());
        metrics
    }

    pub(super) fn count_clusters(&self, online: usize, offline: usize) {
        self.clusters.get_or_create(&[("state", "online")]).set(online as i64);
        self.clusters.get_or_create(&[("state", "offline")]).set(offline as i64);
    }

    pub(super) fn count_petition(&self, result: &'static str) {
        self.petitions.get_or_create(&[("result", result)]).inc();
    }

    pub(super) fn count_result(&self, result: &'static str) {
        self.results.get_or_create(&[("result", result)]).inc();
    }
}
