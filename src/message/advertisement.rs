//! Route advertisements: a cluster's signed word on where it is attached.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    message::{
        ClusterName, Reason, SealKey,
        codec::{self, Malformed},
        reason::printable,
        release::Program,
    },
    net::Address,
};

/// Random at each start, which is what tells a clone of a disk from its original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u64);

/// The first half of the SHA-256 of a public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyId(pub [u8; 16]);

impl KeyId {
    pub fn to_hex(self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

/// The part of an advertisement that its cluster signs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub name: ClusterName,
    pub parent: ClusterName,
    pub process: ProcessId,
    /// Grows with each attachment, and never comes from the clock.
    pub epoch: u64,
    #[serde(deserialize_with = "printable")]
    pub version: String,
    /// Where the cluster takes children, if it does.
    pub address: Option<Address>,
    /// Travels as an extension. Release 0.1.0 has none.
    #[serde(skip)]
    pub seal_key: Option<SealKey>,
    /// In the same extension.
    #[serde(skip)]
    pub program: Option<Arc<Program>>,
}

impl Claim {
    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        codec::append_extended(self, (self.seal_key, self.program.clone()), &mut bytes);
        bytes.into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        codec::decode_extended(bytes).map(|(claim, (seal_key, program))| Self { seal_key, program, ..claim })
    }
}

/// What a checked certificate says, enough to judge it again when the root's trust bundle changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Credential {
    pub key: KeyId,
    pub issuer: KeyId,
    /// Unix seconds.
    pub expires: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RouteAdvertisement {
    pub claim: Claim,
    pub credential: Credential,
    /// The claim with its signature and certificate, passed on untouched so that every hop can check it.
    pub signed: Bytes,
}

#[derive(Debug, thiserror::Error)]
#[error("a route advertisement is not genuine: {0}")]
pub struct Unproven(pub String);

/// The checks that routing needs of the fleet's keys. The simulator has one without the cost of real signatures.
pub trait RouteVerifier {
    fn check(&self, signed: Bytes) -> Result<RouteAdvertisement, Unproven>;

    /// Whether a genuine certificate is good now, by the root's latest trust bundle.
    fn admit(&self, name: &ClusterName, credential: &Credential) -> Result<(), Reason>;

    /// Must not be guessable, or a parent could collect proofs while its child lives and use them later.
    fn nonce(&self) -> u64;

    /// Whether the process that made `advertisement` signed `nonce`.
    fn check_proof(&self, advertisement: &RouteAdvertisement, nonce: u64, proof: &[u8]) -> bool;

    fn is_relay(&self, name: &ClusterName) -> bool;
}
