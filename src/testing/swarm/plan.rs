//! Starts the relays and shops of one process, a few at a time, as a roll-out would.
//!
//! A site here differs from the binary in two ways: it stores nothing, and it reaches a relay of the same process
//! through a pipe in memory, with the same TLS and websocket inside.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::run_site;
use crate::{
    cluster::TunnelServer,
    edge::{self, Edge},
    net::Address,
    store::SiteStore,
    tunnel::{
        self,
        transport::{Dialer, Io},
    },
};

const JOINING_AT_ONCE: usize = 128;
/// For the links below a relay. At the default, 50,000 sites on one thread fall so far behind in a burst that they are
/// taken for dead, and their handshakes then keep them behind for good.
const HEARTBEAT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Swarm {
    tunnel_servers: Arc<Mutex<BTreeMap<String, Arc<TunnelServer>>>>,
    dialer: Dialer,
    metrics: tunnel::Metrics,
}

impl Default for Swarm {
    fn default() -> Self {
        let tunnel_servers = Arc::<Mutex<BTreeMap<String, Arc<TunnelServer>>>>::default();
        let known = tunnel_servers.clone();
        let pipe =
            move |address: &Address| Some(Box::new(known.lock().get(&address.to_string())?.pipe()) as Box<dyn Io>);
        Self { tunnel_servers, dialer: Dialer::direct().with_pipes(Arc::new(pipe)), metrics: Default::default() }
    }
}

impl Swarm {
    /// Starts each of `(name, parent's address)` with a listener, and returns their addresses once all are attached.
    pub async fn add_relays(&self, token: &str, relays: impl Iterator<Item = (String, String)>) -> Vec<String> {
        let start = async |(name, parent): (String, String)| {
            let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
            let address = listener.local_addr().expect("it is bound").to_string();
            self.add(&name, &parent, token, Some(listener)).await;
            address
        };
        stream::iter(relays).map(start).buffered(JOINING_AT_ONCE).collect().await
    }

    /// The same for sites that take no children.
    pub async fn add_shops(&self, token: &str, shops: impl Iterator<Item = (String, String)>) {
        let start = async |(name, parent): (String, String)| self.add(&name, &parent, token, None).await;
        stream::iter(shops).for_each_concurrent(JOINING_AT_ONCE, start).await;
    }

    async fn add(&self, name: &str, parent: &str, token: &str, listener: Option<TcpListener>) {
        let listen = listener.as_ref().and_then(|listener| listener.local_addr().ok());
        let config = edge::Config {
            name: Some(name.parse().expect("the benchmark gives good names")),
            parents: vec![parent.parse().expect("the benchmark gives good addresses")],
            token: Some(token.parse().expect("the root made the token")),
            failover: edge::FailoverPolicy::Any,
            heartbeat: None,
            listen,
            advertise: None,
            dialer: self.dialer.clone(),
            metrics: self.metrics.clone(),
        };
        let edge = Edge::open(config, SiteStore::forgetful()).await.expect("it has a name, a parent and a token");
        let (mut status, tunnel_servers, metrics) = (edge.status(), self.tunnel_servers.clone(), self.metrics.clone());
        tokio::spawn(Box::pin(run_site(edge, SiteStore::forgetful(), move |member| {
            let tunnel_server = Arc::new(TunnelServer::start(listener?, member, HEARTBEAT, metrics));
            tunnel_servers.lock().insert(listen?.to_string(), tunnel_server.clone());
            Some(tunnel_server)
        })));
        status.wait_for(Result::is_ok).await.expect("a site runs for ever");
    }
}
