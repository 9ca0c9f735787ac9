//! What clusters say to each other: names, the head of a message, its payloads and their codec.
//!
//! Everything here that derives `Serialize` for the wire is frozen, and held by the golden bytes in the tests.

pub mod action;
mod advertisement;
pub mod app;
pub mod codec;
pub mod content;
mod envelope;
mod impersonation;
pub mod inventory;
pub mod logs;
mod name;
mod owner;
pub mod payload;
mod reason;
pub mod release;
pub mod sealed;
pub mod stream;
pub mod task;

pub use advertisement::{Claim, Credential, KeyId, ProcessId, RouteAdvertisement, RouteVerifier, Unproven};
pub use envelope::{Head, Kind, Route};
pub use name::{ClusterName, NameError};
pub use owner::message_id;
pub use reason::{Code, Reason};
pub use sealed::SealKey;

/// The release of this program, as shown to operators and told to peers.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The wire versions that this release speaks. The lower end never rises.
pub const WIRE_VERSIONS: std::ops::RangeInclusive<u16> = 1..=1;
