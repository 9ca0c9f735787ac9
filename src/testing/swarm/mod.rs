//! Many whole sites in one process, for the tests in `peers` and for the benchmarks.

#[cfg(feature = "bench")]
mod plan;

#[cfg(feature = "bench")]
pub use plan::Swarm;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    channel::halves,
    cluster::{self, TunnelServer},
    edge::Edge,
    identity::Member,
    services::Services,
    shim::{self, Shim},
    store::SiteStore,
};

/// Enrols a site that has no Kubernetes, and runs it for ever. `open_tunnel_server` says whether it takes children.
pub async fn run_site<G: std::borrow::Borrow<TunnelServer> + Send + Sync + 'static>(
    mut edge: Edge,
    store: SiteStore,
    open_tunnel_server: impl FnOnce(Member) -> Option<G>,
) {
    let member = edge.enrol().await;
    let (name, exposed) = (member.name().clone(), Default::default());
    let shim = Shim::new(shim::Config { name, kube: None, exposed, max_answer: 1 << 20 });
    let local = Services::new(shim, store).with_inventory(&Default::default());
    let (tunnel_server, (upper, lower)) = (open_tunnel_server(member.clone()), halves());
    let below = member.clone();
    let _below = AbortOnDropHandle::new(tokio::spawn(async move {
        cluster::run(tunnel_server.as_ref().map(G::borrow), below, Default::default(), lower, std::future::pending())
            .await;
    }));
    edge.run(member, local, upper, CancellationToken::new()).await;
}
