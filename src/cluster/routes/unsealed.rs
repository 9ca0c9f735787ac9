//! At the root, routes a site that has no key for sealing only while its process answers challenges.
//!
//! The root talks to such a site in clear. A relay could otherwise bring that about for a site that seals, by showing
//! an advertisement from before its upgrade. Stored epochs would not do: a restore, or a site that lost its disk, sets
//! them back.

use std::time::{Duration, Instant};

use super::{Entry, Offer, RouteEvent, Routes};
use crate::message::{ClusterName, RouteAdvertisement, RouteVerifier, payload::Challenge};

/// As long as a site goes on without word from the root.
const PROOF_LIFETIME: Duration = Duration::from_secs(30 * 60);
const CHALLENGE_INTERVAL: Duration = Duration::from_secs(25 * 60);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// Retries repeat the nonce, so that a slow answer counts, but not for so long that a relay could save one up.
const NONCE_LIFETIME: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct LivenessCheck {
    proven_until: Option<Instant>,
    /// The nonce that waits for its answer, and when it was made.
    nonce: Option<(u64, Instant)>,
    /// `None` is at once.
    next_challenge: Option<Instant>,
}

impl Offer {
    pub(super) fn lacks_proof(&self) -> bool {
        self.liveness_check.as_ref().is_some_and(|check| check.proven_until.is_none())
    }

    /// When a proof that is good is next asked for.
    pub(super) fn next_renewal(&self) -> Option<Instant> {
        self.liveness_check.as_ref().filter(|check| check.nonce.is_none())?.next_challenge
    }

    pub(super) fn forget_proof(&mut self) {
        self.liveness_check.iter_mut().for_each(|check| **check = LivenessCheck::default());
    }
}

impl Entry {
    /// The check for a new offer at the root. The root's own children need none, as their advertisements come over their
    /// own links. A process that only moves, or renews its certificate, keeps its proof.
    pub(super) fn liveness_check_for(&self, new: &RouteAdvertisement, now: Instant) -> Option<Box<LivenessCheck>> {
        if new.claim.seal_key.is_some() || new.claim.parent.is_root() {
            return None;
        }
        let holders = self.offers.iter().filter(|it| self.is_held_by(new) && self.is_held_by(&it.advertisement));
        let proofs =
            holders.map(|it| it.liveness_check.as_ref().map_or(Some(now + PROOF_LIFETIME), |it| it.proven_until));
        Some(Box::new(LivenessCheck { proven_until: proofs.max().flatten(), ..LivenessCheck::default() }))
    }
}

impl<N: RouteVerifier> Routes<N> {
    /// Ends the proofs that have expired, and sends the challenges that are due.
    pub(super) fn check_liveness(&mut self, name: &ClusterName, now: Instant) {
        for offer in self.entries.get_mut(name).into_iter().flat_map(|entry| &mut entry.offers) {
            let Some(check) = &mut offer.liveness_check else { continue };
            check.proven_until.take_if(|until| *until <= now);
            if check.next_challenge.is_some_and(|at| at > now) {
                continue;
            }
            check.next_challenge = Some(now + RETRY_INTERVAL);
            self.timers.insert((now + RETRY_INTERVAL, name.clone()));
            check.nonce.take_if(|(_, made)| *made + NONCE_LIFETIME <= now);
            let (nonce, _) = *check.nonce.get_or_insert_with(|| (self.verifier.nonce(), now));
            let challenge = Challenge { process: offer.advertisement.claim.process, refused: false };
            self.events.push_back(RouteEvent::challenge(offer.link, name, nonce, &challenge));
        }
    }

    /// Returns whether the proof answers one of these challenges.
    pub(super) fn handle_liveness_proof(&mut self, name: &ClusterName, nonce: u64, proof: &[u8], now: Instant) -> bool {
        let is_asked = |check: &LivenessCheck| check.nonce.is_some_and(|(asked, _)| asked == nonce);
        let mut offers = self.entries.get_mut(name).into_iter().flat_map(|entry| &mut entry.offers);
        let Some(offer) = offers.find(|offer| offer.liveness_check.as_deref().is_some_and(is_asked)) else {
            return false;
        };
        if self.verifier.check_proof(&offer.advertisement, nonce, proof) {
            let (proven_until, next_challenge) = (Some(now + PROOF_LIFETIME), Some(now + CHALLENGE_INTERVAL));
            offer.liveness_check = Some(Box::new(LivenessCheck { proven_until, nonce: None, next_challenge }));
            self.timers.insert((now + CHALLENGE_INTERVAL, name.clone()));
            self.recompute([name.clone()], None, now);
        }
        true
    }
}
