//! One websocket link between a child and its parent, and its multiplexer. `docs/protocol.md` describes the wire.

mod budget;
pub mod carrier;
mod frame;
mod handshake;
mod heartbeat;
mod lane;
mod link;
mod meter;
mod metrics;
mod mux;
mod signals;
mod stream;
mod window;

pub use budget::Reservation;
#[cfg(test)]
pub use frame::{FlowId, Frame};
pub use handshake::{Callee, Caller, Connection, Greeted, Hello, Reply};
pub use heartbeat::HEARTBEAT_RANGE;
pub use link::{Event, Events, Link, sleep_until};
pub use metrics::Metrics;
#[cfg(test)]
pub use mux::Mux;
pub use mux::Side;
