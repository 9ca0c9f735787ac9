//! OTE-Stack's formats and links, and their translation to and from ours. `docs/migration.md` says what differs.
//!
//! Nothing on a plain link is authenticated. Whatever is malformed, too large or too frequent ends that link alone.

mod allowance;
mod bodies;
pub mod gateway;
mod handshake;
pub mod kubectl;
mod link;
mod openapi;
pub mod selector;
mod socket;
mod strategic;
mod subtree;
#[cfg(test)]
mod tests;
pub mod translate;
pub mod trunk;
mod wire;

pub use allowance::Pacer;
pub use bodies::{Neighbours, Registration, edge_reports};
pub use handshake::{Call, Dialled, dial, recognise};
pub use link::{Link, Outbox};
pub use socket::Pulse;
pub use subtree::{MAX_SUBTREE, Subtree};
pub use wire::{Command, Head, MAX_MESSAGE_BYTES, Message, Task};
