//! The root's metrics.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::tasks::types::TaskState;
use crate::seal::Rejections;

type Label = [(&'static str, &'static str); 1];

#[derive(Clone, Default)]
pub struct Metrics {
    clusters: Family<Label, Gauge>,
    cert_requests: Family<Label, Counter>,
    results: Family<Label, Counter>,
    task_results: Family<[(&'static str, String); 1], Counter>,
    pub(super) pending_tasks: Gauge,
    pub(super) failed_writes: Counter,
    pub rejections: Rejections,
    pub(super) apps: super::apps::Gauges,
    pub(super) upgrades: super::upgrades::Gauges,
    pub(super) gauges: super::inventory::Gauges,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self { rejections: Rejections::register(registry), ..Self::default() };
        registry.register("clusters", "Enrolled clusters, on the leading root", metrics.clusters.clone());
        registry.register("petitions", "Requests to enrol or to renew a certificate", metrics.cert_requests.clone());
        registry.register("request_results", "Results of requests, one for each cluster", metrics.results.clone());
        registry.register(
            "task_results",
            "Results of queued tasks, one for each cluster",
            metrics.task_results.clone(),
        );
        registry.register(
            "pending_tasks",
            "Tasks with a pending result, on the leading root",
            metrics.pending_tasks.clone(),
        );
        registry.register("registry_write_failures", "Failed writes of the registry", metrics.failed_writes.clone());
        registry.register_collector(Box::new(metrics.gauges.clone()));
        registry.register_collector(Box::new(metrics.apps.clone()));
        registry.register_collector(Box::new(metrics.upgrades.clone()));
        metrics
    }

    pub(super) fn count_clusters(&self, online: usize, offline: usize) {
        self.clusters.get_or_create(&[("state", "online")]).set(online as i64);
        self.clusters.get_or_create(&[("state", "offline")]).set(offline as i64);
    }

    pub(super) fn count_cert_request(&self, result: &'static str) {
        self.cert_requests.get_or_create(&[("result", result)]).inc();
    }

    pub(super) fn count_task_result(&self, state: TaskState) {
        self.task_results.get_or_create(&[("state", state.to_string())]).inc();
    }

    pub(super) fn count_result(&self, result: &'static str) {
        self.results.get_or_create(&[("result", result)]).inc();
    }
}
