//! Keys that cost nothing: a signature is only the encoded value, as nobody here forges one.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::Bytes;

use crate::{
    identity::{BundleDelta, FleetClock, Freshness, Issued, Keyring, TimeNews, TrustSnapshot},
    message::{
        Claim, ClusterName, Credential, KeyId, ProcessId, Reason, RouteAdvertisement, RouteVerifier, SealKey, Unproven,
        codec,
    },
};

pub const CREDENTIAL: Credential = Credential { key: KeyId([0; 16]), issuer: KeyId([0; 16]), expires: u64::MAX };

#[derive(Clone)]
pub struct FakeKeyring {
    pub relays: Rc<BTreeSet<ClusterName>>,
    pub nonces: Rc<Cell<u64>>,
    pub process: ProcessId,
    pub fresh_until: Instant,
    pub now: Rc<Cell<Instant>>,
    /// The process plays release 0.1.0: it signs no key for sealing, and sees none.
    pub is_older: bool,
    pub time: Rc<RefCell<KnownTime>>,
}

pub struct KnownTime {
    clock: FleetClock,
    signed: Option<Bytes>,
    pub has_changed: bool,
}

impl KnownTime {
    pub fn new(now: Instant) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self { clock: FleetClock::new(now), signed: None, has_changed: false }))
    }
}

pub fn sign_time(time: Duration, nonce: Option<u64>, key: Option<SealKey>) -> Bytes {
    codec::encode(&(time, nonce, key))
}

impl RouteVerifier for FakeKeyring {
    fn check(&self, signed: Bytes) -> Result<RouteAdvertisement, Unproven> {
        let claim = Claim::decode(&signed).map_err(|error| Unproven(error.to_string()))?;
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

/// No simulated root sends a trust bundle or a certificate.
impl Keyring for FakeKeyring {
    type Verifier = Self;

    fn verifier(&self) -> &Self {
        self
    }

    fn sign_claim(&self, claim: &Claim) -> Bytes {
        Claim { seal_key: claim.seal_key.filter(|_| !self.is_older), ..claim.clone() }.encode()
    }

    fn prove(&self, nonce: u64) -> Bytes {
        codec::encode(&(self.process, nonce))
    }

    fn snapshot(&self) -> TrustSnapshot {
        TrustSnapshot { time: self.time.borrow().signed.clone(), ..TrustSnapshot::default() }
    }

    fn freshness(&self) -> Freshness {
        Freshness { until: self.fresh_until, ..self.time.borrow().clock.freshness() }
    }

    fn install_bundle(&self, _: Bytes) -> Result<bool, Reason> {
        unreachable!()
    }

    fn apply_bundle_delta(&self, _: &BundleDelta) -> bool {
        unreachable!()
    }

    fn install_time(&self, signed: Bytes, awaited: Option<u64>) -> Option<TimeNews> {
        let (time, nonce, key): (Duration, Option<u64>, Option<SealKey>) = codec::decode(&signed).unwrap();
        let news =
            TimeNews { seal_key: key.filter(|_| !self.is_older), is_confirmed: nonce.is_some() && nonce == awaited };
        let known = &mut *self.time.borrow_mut();
        known.clock.handle_time(time, news, self.now.get())?;
        (known.signed, known.has_changed) = (Some(signed), true);
        Some(news)
    }

    fn time(&self) -> Option<Duration> {
        self.time.borrow().clock.read(self.now.get())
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
