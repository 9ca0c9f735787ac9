//! Many whole sites in one process, for the tests in `peers` and for the benchmarks.

#[cfg(feature = "bench")]
mod plan;

#[cfg(feature = "bench")]
pub use plan::Swarm;

use crate::{
    cluster::{self, TunnelServer},
    edge::{self, Edge},
    identity::Member,
    services::Services,
    shim::{self, Shim},
    site,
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
    let services = Services::new(shim, store).with_inventory(&Default::default(), None);
    let (server, config) = (open_tunnel_server(member.clone()), cluster::Config::default());
    let edge = edge::Driver::new(edge, member.clone(), services, &config.budgets, Default::default());
    site::run(edge, cluster::Driver::new(server.as_ref().map(G::borrow), member, config), std::future::pending()).await;
}
