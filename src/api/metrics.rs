//! The operator API's metrics.

use http::StatusCode;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

#[derive(Clone, Default)]
pub struct Metrics {
    calls: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("api_calls", "Calls of the operator API and the gateway", metrics.calls.clone());
        metrics
    }

    pub(super) fn count_call(&self, action: &'static str, status: StatusCode) {
        let class = match status.as_u16() {
            ..300 => "2xx",
            300..400 => "3xx",
            401 => "401",
            403 => "403",
            400..500 => "4xx",
            _ => "5xx",
        };
        self.calls.get_or_create(&[("action", action), ("status", class)]).inc();
    }
}
