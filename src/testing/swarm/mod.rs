//! Many whole sites in one process, for the tests in `peers` and for the benchmarks.

mod deployer;
#[cfg(feature = "bench")]
mod plan;

use std::sync::Arc;

#[cfg(feature = "bench")]
pub use plan::Swarm;

use self::deployer::Compliant;
use super::storage::MemoryStorage;
use crate::{
    cluster::{self, TunnelServer},
    edge::{self, Edge},
    identity::Member,
    reconciler::Reconciler,
    services::{FromRoot, Services},
    shim::{self, Shim},
    site,
    store::SiteStore,
};

/// The services of a site whose cache is in memory, and the settings of its `cluster`.
pub fn site_parts(edge: &Edge, shim: Shim, store: SiteStore) -> (Services, cluster::Config) {
    let site::Upward { content, reports, uplink } =
        site::Upward::start(edge, &shim, &MemoryStorage::default().content());
    let apps = Reconciler::start_empty(Arc::new(Compliant), Arc::new(FromRoot { uplink, content: content.clone() }));
    let services = apps.serve_root(Services::new(shim, store).with_content(content.clone()));
    (services, cluster::Config { reports: Some(reports), content: Some(content), ..Default::default() })
}

/// Enrols a site that has no Kubernetes, and runs it for ever. `open_tunnel_server` says whether it takes children.
pub async fn run_site<G: std::borrow::Borrow<TunnelServer> + Send + Sync + 'static>(
    mut edge: Edge,
    store: SiteStore,
    open_tunnel_server: impl FnOnce(Member) -> Option<G>,
) {
    let member = edge.enrol().await;
    let (name, exposed) = (member.name().clone(), Default::default());
    let shim = Shim::new(shim::Config { name, kube: None, exposed, max_answer: 1 << 20 });
    let (server, (services, config)) = (open_tunnel_server(member.clone()), site_parts(&edge, shim, store));
    let services = services.with_inventory(&Default::default(), None);
    let edge = edge::Driver::new(edge, member.clone(), services, &config.budgets, Default::default());
    site::run(edge, cluster::Driver::new(server.as_ref().map(G::borrow), member, config), std::future::pending()).await;
}
