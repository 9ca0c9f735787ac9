//! What each user may hold at the root.

use crate::{admission::Budget, limits::MIB};

pub struct Budgets {
    pub connections: Budget,
    pub requests: Budget,
    pub dashboards: Budget,
    pub forwards: Budget,
    /// Counted for each user and cluster, at a quarter of what a site takes.
    pub streams: Budget,
    /// The bodies of API calls, while they arrive and are parsed.
    pub uploads: Budget,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            connections: Budget::per_owner("connections open", 4096),
            requests: Budget::per_owner("requests running", 256),
            dashboards: Budget::per_owner("dashboards open", 32),
            forwards: Budget::per_owner("forwards running", 256),
            streams: Budget::per_owner("streams open", 250),
            uploads: Budget::bytes("uploads under way", 64 * MIB),
        }
    }
}
