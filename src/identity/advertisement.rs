//! The signed form of a route advertisement, and the checks that routing makes of it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Certificate, Role, Trust,
    key::{Purpose, Signed},
};
use crate::message::{
    Claim, ClusterName, Credential, ProcessId, Reason, RouteAdvertisement, RouteVerifier, Unproven, codec,
};

#[derive(Serialize, Deserialize)]
pub(super) struct SignedAdvertisement {
    pub claim: Signed,
    pub certificate: Certificate,
}

/// What a process signs to show that it lives.
pub(super) fn proof_of(process: ProcessId, nonce: u64) -> impl Serialize {
    (process, nonce)
}

/// Reads an advertisement that this process has checked already.
pub fn peek_advertisement(signed: &[u8]) -> Result<(Claim, Certificate), codec::Malformed> {
    let SignedAdvertisement { claim, certificate } = codec::decode(signed)?;
    Ok((Claim::decode(&claim.body)?, certificate))
}

impl RouteVerifier for Trust {
    fn check(&self, signed: Bytes) -> Result<RouteAdvertisement, Unproven> {
        let advertisement: SignedAdvertisement = codec::decode(&signed).map_err(|error| Unproven(error.to_string()))?;
        let claim = Claim::decode(&advertisement.claim.body).map_err(|error| Unproven(error.to_string()))?;
        let peer =
            self.identify_certificate(&advertisement.certificate, &[]).map_err(|error| Unproven(error.to_string()))?;
        let is_own = peer.role == Role::Cluster && peer.name == claim.name.as_str();
        if !is_own || !advertisement.certificate.key.verifies(Purpose::RouteAdvertisement, &advertisement.claim) {
            return Err(Unproven(format!("{} did not sign it", claim.name)));
        }
        Ok(RouteAdvertisement { claim, credential: peer.credential, signed })
    }

    fn admit(&self, name: &ClusterName, credential: &Credential) -> Result<(), Reason> {
        Trust::admit(self, name.as_str(), credential)
    }

    fn nonce(&self) -> u64 {
        u64::from_le_bytes(super::random())
    }

    fn check_proof(&self, advertisement: &RouteAdvertisement, nonce: u64, proof: &[u8]) -> bool {
        let body = codec::encode(&proof_of(advertisement.claim.process, nonce));
        let signed = Signed { body, signature: Bytes::copy_from_slice(proof) };
        peek_advertisement(&advertisement.signed)
            .is_ok_and(|(_, certificate)| certificate.key.verifies(Purpose::Proof, &signed))
    }

    fn is_relay(&self, name: &ClusterName) -> bool {
        self.holds_relay_role(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::{Authority, testing::member};

    #[test]
    fn a_cluster_can_sign_and_prove_only_for_itself() {
        let authority = Authority::generate();
        let (shop, relay) = (member(&authority, "shop"), member(&authority, "relay"));
        let claim = Claim {
            name: shop.name().clone(),
            parent: relay.name().clone(),
            process: shop.process(),
            epoch: 1,
            version: "1".into(),
            address: None,
            seal_key: Some(crate::message::SealKey([7; 32])),
            program: None,
        };
        let trust = relay.trust();
        let advertisement = trust.check(shop.sign_claim(&claim)).unwrap();
        assert_eq!(advertisement.claim, claim);
        assert!(trust.check(relay.sign_claim(&claim)).is_err());
        assert!(trust.check(member(&Authority::generate(), "shop").sign_claim(&claim)).is_err());

        assert!(trust.check_proof(&advertisement, 7, &shop.prove(7)));
        assert!(!trust.check_proof(&advertisement, 8, &shop.prove(7)));
        assert!(!trust.check_proof(&advertisement, 7, &relay.prove(7)));
    }
}
