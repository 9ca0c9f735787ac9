//! This process as a member of the fleet.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use super::{
    Certificate, Key, Trust,
    advertisement::{SignedAdvertisement, proof_of},
    key::Purpose,
    random,
    trust::MAX_CHAIN,
};
use crate::message::{Claim, ClusterName, ProcessId, codec};

/// Clones share one certificate, so a renewal reaches the next handshake at once.
#[derive(Clone)]
pub struct Member {
    name: ClusterName,
    process: ProcessId,
    key: Key,
    certificate: Arc<RwLock<Certificate>>,
    trust: Trust,
}

impl Member {
    pub fn new(name: ClusterName, key: Key, certificate: Certificate, trust: Trust) -> Self {
        let process = ProcessId(u64::from_le_bytes(random()));
        Self { name, process, key, certificate: Arc::new(RwLock::new(certificate)), trust }
    }

    pub fn name(&self) -> &ClusterName {
        &self.name
    }

    pub fn process(&self) -> ProcessId {
        self.process
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    pub fn certificate(&self) -> Certificate {
        self.certificate.read().clone()
    }

    /// `certificate` must be for the same name and key.
    pub fn renew(&self, certificate: Certificate) {
        *self.certificate.write() = certificate;
    }

    /// The certificate, then the CAs from the newest back, which let a peer that was off follow a rotation.
    pub(super) fn chain(&self) -> Vec<Certificate> {
        std::iter::once(self.certificate()).chain(self.trust.authorities().into_iter().rev()).take(MAX_CHAIN).collect()
    }

    pub fn sign_claim(&self, claim: &Claim) -> Bytes {
        codec::encode(&SignedAdvertisement {
            claim: self.key.sign_encoded(Purpose::RouteAdvertisement, claim.encode()),
            certificate: self.certificate(),
        })
    }

    /// Shows an ancestor that this very process lives.
    pub fn prove(&self, nonce: u64) -> Bytes {
        self.key.sign(Purpose::Proof, &proof_of(self.process, nonce)).signature
    }
}
