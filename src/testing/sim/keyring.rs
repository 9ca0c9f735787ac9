//! Keys that cost nothing: a signature is only the encoded value, as nobody here forges one.

use std::{cell::Cell, collections::BTreeSet, rc::Rc, time::Instant};

use bytes::Bytes;

use crate::{
    identity::{BundleDelta, Freshness, Issued, Keyring, TrustSnapshot},
    message::{
        Claim, ClusterName, Credential, KeyId, ProcessId, Reason, RouteAdvertisement, RouteVerifier, Unproven, codec,
    },
};

pub const CREDENTIAL: Credential = Credential { key: KeyId([0; 16]), issuer: KeyId([0; 16]), expires: u64::MAX };

#[derive(Clone)]
pub struct FakeKeyring {
    pub relays: Rc<BTreeSet<ClusterName>>,
    pub nonces: Rc<Cell<u64>>,
    pub process: ProcessId,
    pub fresh_until: Instant,
}

impl RouteVerifier for FakeKeyring {
    fn check(&self, signed: Bytes) -> Result<RouteAdvertisement, Unproven> {
        let claim = codec::decode(&signed).map_err(|error| Unproven(error.to_string()))?;
        Ok(RouteAdvertisement { claim, credential: CREDENTIAL, signed })
    }

    fn admit(&self, _: &ClusterName, _: &Credential) -> Result<(), Reason> {
        Ok(())
    }

    fn nonce(&self) -> u64 {
        self.nonces.replace(self.nonces.get() + 1)
    }

    fn check_proof(&self, advertisement: &RouteAdvertisement, nonce: u64, given: &[u8]) -> bool {
        codec::encode(&(advertisement.claim.process, nonce)) == given
    }

    fn is_relay(&self, name: &ClusterName) -> bool {
        self.relays.contains(name)
    }
}

/// No simulated root sends a trust bundle, a time or a certificate.
impl Keyring for FakeKeyring {
    type Verifier = Self;

    fn verifier(&self) -> &Self {
        self
    }

    fn sign_claim(&self, claim: &Claim) -> Bytes {
        codec::encode(claim)
    }

    fn prove(&self, nonce: u64) -> Bytes {
        codec::encode(&(self.process, nonce))
    }

    fn snapshot(&self) -> TrustSnapshot {
        TrustSnapshot::default()
    }

    fn freshness(&self) -> Freshness {
        Freshness { until: self.fresh_until, confirmed: true }
    }

    fn install_bundle(&self, _: Bytes) -> Result<bool, Reason> {
        unreachable!()
    }

    fn apply_bundle_delta(&self, _: &BundleDelta) -> bool {
        unreachable!()
    }

    fn install_time(&self, _: Bytes, _: Option<u64>) -> bool {
        unreachable!()
    }

    fn renewal_due(&self, _: Instant) -> Option<Instant> {
        None
    }

    fn sign_renewal_request(&self) -> Bytes {
        unreachable!()
    }

    fn install_certificate(&self, _: Issued) -> Result<(), Reason> {
        unreachable!()
    }
}
