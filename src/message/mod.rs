//! What clusters say to each other: names, addresses, selectors, `ClusterMessage` and its payloads.
//!
//! Everything here that derives `Serialize` for the wire is frozen, and held by the golden bytes in the tests.

pub mod action;
mod address;
pub mod channel;
pub mod codec;
mod envelope;
mod impersonation;
pub mod inventory;
mod labels;
pub mod limits;
mod name;
pub mod payload;
pub mod pipe;
mod pointer;
pub mod proxy;
pub mod ration;
mod reason;
mod selector;
pub mod stream;
pub mod task;
pub mod text;

pub use address::{Address, DEFAULT_TUNNEL_PORT, ListenAddress};
pub use envelope::{ClusterMessage, Head, Hold, Kind, Route};
pub use labels::{LabelSelector, Labels, check_label};
pub use name::ClusterName;
pub use pointer::{Claim, Credential, KeyId, Notary, Pointer, ProcessId, Unproven};
pub use reason::{Code, Reason};
pub use selector::{NameList, Selector};

/// The release of this program, as shown to operators and told to peers.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The wire versions that this release speaks. The lower end never rises.
pub const WIRE_VERSIONS: std::ops::RangeInclusive<u16> = 1..=1;
