//! The links down: accept children, learn who is behind each, and carry messages to and from them.

mod acceptor;
mod broadcaster;
mod core;
mod driver;
mod export;
mod handshake_limiter;
mod hash_ring;
mod path_debounce;
mod pending;
pub mod router;
mod routes;
mod tunnel_server;

#[cfg(test)]
pub use self::core::NewChild;
pub use self::{
    acceptor::Acceptor,
    core::ClusterCore,
    driver::{Config, Driver, Metrics},
    handshake_limiter::{HandshakeLimiter, HandshakePermit},
    tunnel_server::{Follow, ForeignAcceptor, RootClient, TunnelServer, Upstream},
};
