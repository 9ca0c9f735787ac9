//! What the server knows about a connection, which it attaches to each request as an extension.

use std::{net::SocketAddr, sync::Arc};

use tokio::sync::watch;

use super::{
    dashboard::sessions::{BrowserSession, Sessions},
    gateway::ClusterConnection,
};
use crate::{
    fleet::{Fleet, Refusal},
    identity::{Peer, external::OwnCertificate},
    limits::KIB,
    net::Address,
};

/// What a client may send as a head, and as a body, before it has authenticated.
pub const UNAUTHENTICATED_BYTES: usize = 64 * KIB;

/// What this root does with the requests on a connection.
pub enum Handling {
    Serve(Fleet),
    Redirect(Address),
    Refuse(Refusal),
}

pub struct ConnectionInfo {
    pub handling: Handling,
    pub from: SocketAddr,
    /// Whom the client certificate names, if this fleet issued it. That user may since have been removed.
    pub peer: Result<Peer, Refusal>,
    /// Set if the TLS server name stands for a cluster.
    pub cluster: Option<ClusterConnection>,
    /// That of `--api-cert`, whether or not this connection was shown it.
    pub public_certificate: Option<Arc<OwnCertificate>>,
    pub sessions: Arc<Sessions>,
    /// Set once a request has shown a valid session, which lifts the limits on unauthenticated connections.
    pub browser: watch::Sender<Option<BrowserSession>>,
}

impl ConnectionInfo {
    /// The fleet, if this root leads it.
    pub fn fleet(&self) -> Option<&Fleet> {
        if let Handling::Serve(fleet) = &self.handling { Some(fleet) } else { None }
    }
}
