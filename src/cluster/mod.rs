//! The links down: accept children, learn who is behind each, and carry messages to and from them.

mod bulletin;
mod door;
mod driver;
mod export;
mod gate;
mod lobby;
mod path_pause;
mod pending;
mod plain;
mod ring;
pub mod router;
mod routes;

pub use door::Door;
pub use driver::{Config, Metrics, run};
pub use gate::{Follow, Gate};
pub use lobby::{Lobby, Seat};
