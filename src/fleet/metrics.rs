//! The root's metrics.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{tasks::types::TaskState, webhooks::types::WebhookInfo};
use crate::{seal::Rejections, selector::Labels};

type Label = [(&'static str, &'static str); 1];

#[derive(Clone, Default)]
pub struct Metrics {
    clusters: Family<Label, Gauge>,
    cert_requests: Family<Label, Counter>,
    results: Family<Label, Counter>,
    task_results: Family<[(&'static str, String); 1], Counter>,
    webhook_backlogs: Family<[(&'static str, String); 1], Gauge>,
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
        registry.register(
            "webhook_waiting_messages",
            "Messages that a webhook has yet to take",
            metrics.webhook_backlogs.clone(),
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

    pub(super) fn show_webhooks(&self, webhooks: &[WebhookInfo]) {
        self.webhook_backlogs.clear();
        for webhook in webhooks {
            self.webhook_backlogs.get_or_create(&[("webhook", webhook.name.clone())]).set(webhook.waiting as i64);
        }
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

/// A cluster's labels as kube-state-metrics would name them: `example.com/region` is `label_example_com_region`.
pub fn prometheus_labels(labels: &Labels) -> BTreeMap<String, String> {
    let name = |key: &str| format!("label_{}", key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    labels.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (name(key), value.clone())).collect()
}

pub(super) type Samples = Vec<(Vec<(&'static str, String)>, i64)>;

/// Each gauge has its name and its help. A sample of one named `*_trouble` gets its cluster's labels, to route alerts by.
pub(super) fn encode_gauges<const N: usize>(
    mut encoder: DescriptorEncoder,
    labels_of: impl Fn(&str) -> Option<Labels>,
    gauges: [(&str, &str, Samples); N],
) -> fmt::Result {
    for (name, help, samples) in gauges {
        let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (own, value) in &samples {
            let cluster = own
                .iter()
                .find(|(key, _)| *key == "cluster" && name.ends_with("_trouble"))
                .and_then(|(_, name)| labels_of(name));
            let of_cluster = prometheus_labels(&cluster.unwrap_or_default());
            let of_cluster = of_cluster.iter().map(|(key, value)| (key.as_str(), value.as_str()));
            match Vec::from_iter(own.iter().map(|(key, value)| (*key, value.as_str())).chain(of_cluster)) {
                labels if labels.is_empty() => metric.encode_gauge(value)?,
                labels => metric.encode_family(&labels)?.encode_gauge(value)?,
            }
        }
    }
    Ok(())
}
