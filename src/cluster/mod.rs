//! The links down: accept children, learn who is behind each, and carry messages to and from them.

mod driver;
mod export;
mod gate;
mod lobby;
mod pending;
mod plain;
pub mod router;
mod routes;

pub use driver::{Config, Metrics, run};
pub use gate::{Follow, Gate};
pub use lobby::{Lobby, Seat};
