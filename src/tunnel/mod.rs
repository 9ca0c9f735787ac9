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
mod read_ahead;
mod signals;
mod socket;
mod spare;
mod stream;
pub mod tls_failure;
mod window;

pub use budget::Reservation;
#[cfg(any(test, fuzzing))]
pub use frame::FlowId;
#[cfg(any(test, fuzzing))]
pub use frame::Frame;
pub use frame::TLS_BUFFER_BYTES;
pub use handshake::{Callee, Caller, Connection, Greeted, Hello, Reply};
pub use heartbeat::HEARTBEAT_RANGE;
pub use link::{Event, Events, Link, sleep_until};
pub use metrics::Metrics;
#[cfg(any(test, fuzzing))]
pub use mux::Mux;
pub use mux::Side;
pub use read_ahead::ReadAhead;
#[cfg(any(test, fuzzing))]
pub use socket::Socket;
