//! What links count.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::Side;
use crate::message::Code;

type Label = (&'static str, &'static str);

#[derive(Clone, Default)]
pub struct Metrics {
    links: Family<[Label; 1], Gauge>,
    closes: Family<[Label; 2], Counter>,
    failures: Family<[Label; 2], Counter>,
    pub(super) received: Counter,
    pub(super) sent: Counter,
}

fn peer(side: Side) -> Label {
    ("peer", if side == Side::Parent { "child" } else { "parent" })
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("links", "Open links", metrics.links.clone());
        registry.register("link_closes", "Links that ended", metrics.closes.clone());
        registry.register("handshake_failures", "Connections that did not become links", metrics.failures.clone());
        registry.register("link_received_bytes", "Bytes read from links, TLS included", metrics.received.clone());
        registry.register("link_sent_bytes", "Bytes written to links, TLS included", metrics.sent.clone());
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
