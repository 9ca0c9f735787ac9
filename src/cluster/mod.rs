//! The links down: accept children, learn who is behind each, and carry messages to and from them.

mod acceptor;
mod broadcaster;
mod driver;
mod export;
mod handshake_limiter;
mod path_pause;
mod pending;
mod plain;
mod ring;
pub mod router;
mod routes;
mod tunnel_server;

pub use acceptor::Acceptor;
pub use driver::{Config, Metrics, run};
pub use handshake_limiter::{HandshakeLimiter, HandshakePermit};
pub use tunnel_server::{Follow, TunnelServer};
