//! Joins the cores of `edge` and `cluster`. The simulator uses this too.

use std::time::Instant;

use crate::{
    channel::{LowerHalf, Up, UpperHalf, fill, halves},
    cluster::ClusterCore,
    edge::EdgeCore,
    identity::Keyring,
};

/// Both ends of `edge_to_cluster` and `cluster_to_edge`. One task holds them all, so nothing ever waits on them.
pub struct Channels(UpperHalf, LowerHalf);

impl Default for Channels {
    fn default() -> Self {
        let (upper, lower) = halves();
        Self(upper, lower)
    }
}

impl Channels {
    /// Moves up to a channel's worth of items each way, and returns whether there were any. If so, carry out the
    /// actions of both cores and call again.
    pub fn exchange<K: Keyring>(&mut self, edge: &mut EdgeCore<K>, cluster: &mut ClusterCore<K>, now: Instant) -> bool {
        let Self(upper, lower) = self;
        let downs = fill(&upper.edge_to_cluster, || edge.poll_down());
        (0..downs).flat_map(|_| lower.edge_to_cluster.try_recv()).for_each(|down| cluster.handle_down(down, now));
        let ups = fill(&lower.cluster_to_edge, || cluster.poll_up());
        (0..ups).flat_map(|_| upper.cluster_to_edge.try_recv()).for_each(|Up(link, up)| edge.handle_up(link, up, now));
        downs + ups > 0
    }
}
