//! The inventory on the wire. The root pulls, so a cluster has one update on its way at most, at the root's pace.
//!
//! A pull names what the root holds by its digest, and an update names what it must add up to. So neither end relies
//! on a message having arrived, and every loss is found and repaired by the next pull.

mod facts;
mod rows;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::{
    facts::{DeploymentFacts, Facts, Item, NodeFacts, PodFacts, Quantities, Resource, ServiceFacts},
    rows::{MAX_ROWS, MAX_SET_BYTES, RowSet, Unfit, has_room},
};

use crate::{
    limits::KIB,
    message::codec::{self, Malformed},
};

/// Every row of every kind replaced, and the words around them.
pub const MAX_UPDATE_BYTES: usize = Resource::ALL.len() * (MAX_SET_BYTES + 8 * MAX_ROWS + 8 * KIB);

/// What the root holds of each [`Resource`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pull(pub Vec<Held>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub digest: u64,
    /// The digest of each bucket, once the site has said that it does not know `digest`.
    pub buckets: Vec<u64>,
}

/// When its message carries a stream, the payload is empty and this is in the stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub api: ApiState,
    /// For each [`Resource`].
    pub parts: Vec<Part>,
}

impl Update {
    /// Reads only the parts that this release knows, as a long list of empty ones would take far more memory than
    /// bytes.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let ((api, count), mut at) = codec::decode_prefix::<(ApiState, u64)>(bytes)?;
        let part = |_| codec::decode_prefix(&bytes[at..]).inspect(|(_, used)| at += used).map(|(part, _)| part);
        Ok(Self { api, parts: (0..count).take(Resource::ALL.len()).map(part).collect::<Result<_, _>>()? })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ApiState {
    /// The site runs without Kubernetes, or has yet to hear from it.
    #[default]
    Unknown,
    /// With its version.
    Ready(String),
    /// With the cause.
    Down(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub state: WatchState,
    /// Why rows are missing or old, in words.
    pub note: String,
    pub change: Change,
}

/// Of several watches behind one kind, the last in this order speaks for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WatchState {
    Current,
    Capped,
    Forbidden,
    Listing,
    Failing,
    Off,
    /// It would report them if it had Kubernetes. A remote shim may do so in its place.
    NoKubernetes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// The root has it all, or the site has no whole list to offer.
    None,
    /// The site does not know what the root holds, and wants its buckets.
    Lost,
    Diff(Diff),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diff {
    /// Of the result.
    pub digest: u64,
    /// For each bucket, whether its rows are dropped. Empty for none.
    pub cleared: Vec<bool>,
    /// The hashes of further rows to drop, each as eight bytes, little-endian.
    pub removed: Bytes,
    /// Rows, each after its length as two bytes, little-endian.
    pub added: Bytes,
}
