//! Connections that name their cluster in the TLS server name, for clients that drop the path of a server's URL.
//!
//! Each request on one is given the path `/clusters/NAME/...` before it is routed, so it passes the same checks as any
//! other call of the gateway, and can reach no other route.

use std::sync::OnceLock;

use http::{Request, Uri, header::HOST};

use super::PREFIX;
use crate::{
    fleet::{Caller, Fleet, Refusal, Refused},
    identity::{CLUSTER_DOMAIN, cluster_server_name},
    message::ClusterName,
};

/// Stands in the path where the server name is no known cluster's. No cluster can have this name.
const UNKNOWN: &str = "-";

pub struct ClusterConnection {
    server_name: String,
    cluster: OnceLock<ClusterName>,
}

/// An extension of each request on a [`ClusterConnection`].
#[derive(Clone, Copy)]
pub struct Unprefixed {
    /// The client takes the server name from its kubeconfig, not from the URL. So it is no browser, and wherever a
    /// redirect sends it at this root, it reaches the same cluster.
    pub is_pinned: bool,
}

impl Unprefixed {
    pub fn is_pinned<B>(request: &Request<B>) -> bool {
        request.extensions().get::<Self>().is_some_and(|unprefixed| unprefixed.is_pinned)
    }

    /// The same for a cluster that is gone as for one outside the caller's labels, so it must name neither.
    pub fn no_cluster() -> Refusal {
        Refused::NotFound.because("the cluster of this context is not there; see `clustercontroller cluster list`")
    }
}

impl ClusterConnection {
    /// `None` for a server name that stands for the root itself.
    pub fn new(server_name: &str) -> Option<Self> {
        let is_for_cluster = server_name.split_once('.').is_some_and(|(_, domain)| domain == CLUSTER_DOMAIN);
        is_for_cluster.then(|| Self { server_name: server_name.to_owned(), cluster: OnceLock::new() })
    }

    /// Finding the cluster hashes every name in the fleet, so `fleet` is given only for a caller with a certificate.
    pub fn add_prefix<B>(&self, fleet: Option<&Fleet>, request: &mut Request<B>) -> Result<(), http::Error> {
        let cluster = self.cluster.get().or_else(|| {
            let mut names = fleet?.registry.names(&Caller::admin()).into_iter();
            let name = names.find(|name| cluster_server_name(name) == self.server_name)?;
            Some(self.cluster.get_or_init(|| name))
        });
        let mut uri = request.uri().clone().into_parts();
        let below = uri.path_and_query.as_ref().map_or("", |below| below.as_str());
        let slash = if below.starts_with('/') { "" } else { "/" };
        let name = cluster.map_or(UNKNOWN, ClusterName::as_str);
        uri.path_and_query = Some(format!("{PREFIX}/{name}{slash}{below}").try_into()?);
        *request.uri_mut() = Uri::from_parts(uri)?;

        let host = request.headers().get(HOST).map(|host| host.as_bytes().to_ascii_lowercase());
        let is_pinned = host.is_some_and(|host| !host.starts_with(self.server_name.as_bytes()));
        request.extensions_mut().insert(Unprefixed { is_pinned });
        Ok(())
    }
}
