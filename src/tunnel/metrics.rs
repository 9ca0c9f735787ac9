//! What links count.

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Budgets, Side};
use crate::{admission::Budget, message::Code};

type Label = (&'static str, &'static str);

#[derive(Clone, Default)]
pub struct Metrics {
    links: Family<[Label; 1], Gauge>,
    closes: Family<[Label; 2], Counter>,
    failures: Family<[Label; 2], Counter>,
    pub(super) received: Counter,
    pub(super) sent: Counter,
}

struct Windows(Budget);

impl std::fmt::Debug for Windows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.used().fmt(f)
    }
}

impl Collector for Windows {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let help = "What the windows of all links hold of their shared budget";
        let mut gauge = encoder.encode_descriptor("window_bytes", help, None, MetricType::Gauge)?;
        gauge.encode_gauge(&(self.0.used() as i64))
    }
}

fn peer(side: Side) -> Label {
    ("peer", if side == Side::Parent { "child" } else { "parent" })
}

impl Metrics {
    pub fn register(registry: &mut Registry, budgets: &Budgets) -> Self {
        let metrics = Self::default();
        registry.register("links", "Open links", metrics.links.clone());
        registry.register("link_closes", "Links that ended", metrics.closes.clone());
        registry.register("handshake_failures", "Connections that did not become links", metrics.failures.clone());
        registry.register("link_received_bytes", "Bytes read from links, TLS included", metrics.received.clone());
        registry.register("link_sent_bytes", "Bytes written to links, TLS included", metrics.sent.clone());
        registry.register_collector(Box::new(Windows(budgets.windows.clone())));
        metrics
    }

    pub(super) fn opened(&self, side: Side) {
        self.links.get_or_create(&[peer(side)]).inc();
    }

    pub(super) fn closed(&self, side: Side, code: Code) {
        self.links.get_or_create(&[peer(side)]).dec();
        self.closes.get_or_create(&[peer(side), ("reason", code.label())]).inc();
    }

    /// `side` is this process's own.
    pub fn handshake_failed(&self, side: Side, code: Code) {
        self.failures.get_or_create(&[peer(side), ("reason", code.label())]).inc();
    }
}
