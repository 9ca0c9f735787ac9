//! At the root, routes a site that has no key for sealing only once its process has answered a challenge.
//!
//! The root talks to such a site in clear. A relay could otherwise bring that about for a site that seals, by showing
//! an advertisement from before its upgrade. Stored epochs would not do: a restore, or a site that lost its disk, sets
//! them back.

use std::time::{Duration, Instant};

use super::{Offer, RouteEvent, Routes};
use crate::message::{ClusterName, RouteVerifier, payload::Challenge};

const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct LivenessCheck {
    nonce: u64,
    /// `None` until the challenge is first sent.
    retry_at: Option<Instant>,
}

impl Offer {
    /// The root's own children need no check, as their advertisements come over their own links.
    pub(super) fn require_liveness(&mut self, own_name: &ClusterName, verifier: &impl RouteVerifier) {
        let claim = &self.advertisement.claim;
        if own_name.is_root() && claim.seal_key.is_none() && !claim.parent.is_root() {
            self.liveness_check = Some(Box::new(LivenessCheck { nonce: verifier.nonce(), retry_at: None }));
        }
    }
}

impl<N: RouteVerifier> Routes<N> {
    /// Sends the challenges that are due.
    pub(super) fn challenge_unsealed(&mut self, name: &ClusterName, now: Instant) {
        for offer in self.entries.get_mut(name).into_iter().flat_map(|entry| &mut entry.offers) {
            let Some(check) = offer.liveness_check.as_mut().filter(|it| it.retry_at.is_none_or(|at| at <= now)) else {
                continue;
            };
            check.retry_at = Some(now + RETRY_INTERVAL);
            self.timers.insert((now + RETRY_INTERVAL, name.clone()));
            let challenge = Challenge { process: offer.advertisement.claim.process, refused: false };
            self.events.push_back(RouteEvent::challenge(offer.link, name, check.nonce, &challenge));
        }
    }

    /// Returns whether the proof answers one of these challenges.
    pub(super) fn handle_liveness_proof(&mut self, name: &ClusterName, nonce: u64, proof: &[u8], now: Instant) -> bool {
        let mut offers = self.entries.get_mut(name).into_iter().flat_map(|entry| &mut entry.offers);
        let Some(offer) = offers.find(|it| it.liveness_check.as_ref().is_some_and(|check| check.nonce == nonce)) else {
            return false;
        };
        if self.verifier.check_proof(&offer.advertisement, nonce, proof) {
            offer.liveness_check = None;
            self.recompute([name.clone()], None, now);
        }
        true
    }
}
