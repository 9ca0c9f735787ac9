//! Everything that the cores of `edge` and `cluster` need of keys and trust, as a trait, so that the simulator can run
//! them without the cost of real signatures.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{BundleDelta, CertificateRequest, Freshness, Issued, Member, TimeNews, Trust};
use crate::message::{Claim, KeyId, Reason, RouteVerifier};

/// What the root has signed, as a cluster passes it on to its children.
#[derive(Default)]
pub struct TrustSnapshot {
    /// The signed trust bundle, with its serial.
    pub bundle: Option<(u64, Bytes)>,
    pub time: Option<Bytes>,
    /// The key of the newest CA.
    pub authority: Option<KeyId>,
}

/// Methods without a comment are those of [`Member`] and [`Trust`] with the same name.
pub trait Keyring {
    type Verifier: RouteVerifier + Clone;

    fn verifier(&self) -> &Self::Verifier;
    fn sign_claim(&self, claim: &Claim) -> Bytes;
    fn prove(&self, nonce: u64) -> Bytes;
    fn snapshot(&self) -> TrustSnapshot;
    fn freshness(&self) -> Freshness;
    fn install_bundle(&self, signed: Bytes) -> Result<bool, Reason>;
    fn apply_bundle_delta(&self, delta: &BundleDelta) -> bool;
    fn install_time(&self, signed: Bytes, nonce: Option<u64>) -> Option<TimeNews>;
    fn time(&self) -> Option<Duration>;
    /// When to renew the certificate. `None` while the root's time is unknown.
    fn renewal_due(&self, now: Instant) -> Option<Instant>;
    fn sign_renewal_request(&self) -> Bytes;
    /// Verifies a renewed certificate, and uses it from now on.
    fn install_certificate(&self, issued: Issued) -> Result<(), Reason>;
}

impl Keyring for Member {
    type Verifier = Trust;

    fn verifier(&self) -> &Trust {
        self.trust()
    }

    fn sign_claim(&self, claim: &Claim) -> Bytes {
        Member::sign_claim(self, claim)
    }

    fn prove(&self, nonce: u64) -> Bytes {
        Member::prove(self, nonce)
    }

    fn snapshot(&self) -> TrustSnapshot {
        let trust = self.trust();
        TrustSnapshot {
            bundle: trust.numbered_bundle(),
            time: trust.signed_time(),
            authority: trust.current_authority(),
        }
    }

    fn freshness(&self) -> Freshness {
        self.trust().freshness()
    }

    fn install_bundle(&self, signed: Bytes) -> Result<bool, Reason> {
        self.trust().install_bundle(signed)
    }

    fn apply_bundle_delta(&self, delta: &BundleDelta) -> bool {
        self.trust().apply_bundle_delta(delta)
    }

    fn install_time(&self, signed: Bytes, nonce: Option<u64>) -> Option<TimeNews> {
        self.trust().install_time(signed, nonce)
    }

    fn time(&self) -> Option<Duration> {
        self.trust().time()
    }

    /// At half of the certificate's life by the root's clock, or at once if its CA has a successor.
    fn renewal_due(&self, now: Instant) -> Option<Instant> {
        let (trust, certificate) = (self.trust(), self.certificate());
        let issuer = trust.identify_certificate(&certificate, &[]).ok().map(|peer| peer.credential.issuer);
        if issuer != trust.current_authority() {
            return Some(now);
        }
        let half = Duration::from_millis(certificate.issued.saturating_add(certificate.expires).saturating_mul(500));
        now.checked_add(half.saturating_sub(trust.time()?))
    }

    fn sign_renewal_request(&self) -> Bytes {
        CertificateRequest::sign(self.name(), self.key(), None)
    }

    fn install_certificate(&self, issued: Issued) -> Result<(), Reason> {
        issued.verify(self.name(), self.key(), self.trust()).map(|certificate| self.renew(certificate))
    }
}
