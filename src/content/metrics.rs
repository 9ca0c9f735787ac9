//! What a process counts of its content.

use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};

#[derive(Clone, Default)]
pub struct Metrics {
    pub(super) cache_bytes: Gauge,
    pub(super) fetched_bytes: Counter,
    pub(super) wrong_pieces: Counter,
    pub(super) damaged_pieces: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        let Self { cache_bytes, fetched_bytes, wrong_pieces, damaged_pieces } = metrics.clone();
        registry.register("cache_bytes", "What the content cache takes on the disk", cache_bytes);
        registry.register("content_fetched_bytes", "Content that came over a link", fetched_bytes);
        registry.register("content_wrong_pieces", "Pieces that came with wrong bytes", wrong_pieces);
        registry.register("cache_damaged_pieces", "Pieces that were damaged on the disk", damaged_pieces);
        metrics
    }
}
