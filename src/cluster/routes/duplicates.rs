//! Decides which process gets a name that two advertise, as after a restart, a restored disk or a cloned one.
//!
//! The holder is challenged to prove that it is alive. If it does, the contenders are refused; if not, the newest
//! contender takes the name. A contender whose epoch is too low is told which to exceed. Any message may be lost, so
//! rounds repeat for as long as there is a contender.

use std::time::{Duration, Instant};

use super::{Entry, NextHop, RouteEvent, Routes};
use crate::{
    channel::ClusterMessage,
    message::{
        ClusterName, Kind, Route, RouteAdvertisement, RouteVerifier,
        payload::{CatchUp, Challenge},
    },
};

const PROOF_DEADLINE: Duration = Duration::from_secs(10);
const ROUND_INTERVAL: Duration = Duration::from_secs(30);

enum Phase {
    /// The holder has been challenged with this nonce.
    Probing(u64),
    /// The contenders have been refused with this nonce. Only one that answers it is reported to the root, so that a
    /// stale advertisement raises no alarm.
    Refused(u64),
    Idle,
}

pub struct DuplicateCheck {
    phase: Phase,
    until: Instant,
}

impl DuplicateCheck {
    pub fn is_idle(&self) -> bool {
        !matches!(self.phase, Phase::Probing(_))
    }
}

fn challenge(name: &ClusterName, hop: NextHop, nonce: u64, refused: bool) -> RouteEvent {
    RouteEvent::challenge(hop.link, name, nonce, &Challenge { process: hop.process, refused })
}

impl<N: RouteVerifier> Routes<N> {
    fn contenders<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = (&'a RouteAdvertisement, NextHop)> {
        let others = entry.offers.iter().filter(|offer| !entry.is_held_by(&offer.advertisement));
        others.filter_map(|offer| Some((&offer.advertisement, self.resolve(entry, offer)?)))
    }

    fn enter(&mut self, name: &ClusterName, phase: Phase, until: Instant) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.duplicate_check = Some(Box::new(DuplicateCheck { phase, until }));
            self.timers.insert((until, name.clone()));
        }
    }

    /// Starts a round if there is a contender and no round is under way.
    pub(super) fn check_duplicates(&mut self, name: &ClusterName, now: Instant) {
        let Some(entry) = self.entries.get(name) else { return };
        if self.contenders(entry).next().is_none() {
            self.entries.get_mut(name).and_then(|entry| entry.duplicate_check.take());
            return;
        }
        if entry.duplicate_check.is_some() {
            return;
        }
        let behind =
            self.contenders(entry).filter(|(contender, _)| !entry.would_yield_to(contender)).map(|(_, hop)| {
                let catch_up = CatchUp { process: hop.process, epoch: entry.highest_epoch };
                RouteEvent::Send(
                    hop.link,
                    ClusterMessage::new(Kind::CATCH_UP, 0, Route::Notice(name.clone()), &catch_up),
                )
            });
        let (behind, holder): (Vec<_>, _) = (behind.collect(), entry.hop);
        self.events.extend(behind);
        match holder {
            Some(hop) => {
                let nonce = self.verifier.nonce();
                self.events.push_back(challenge(name, hop, nonce, false));
                self.enter(name, Phase::Probing(nonce), now + PROOF_DEADLINE);
            }
            None => self.enter(name, Phase::Idle, now + ROUND_INTERVAL),
        }
    }

    /// Ends a round whose time is up. A holder that stayed silent loses the name.
    pub(super) fn end_round(&mut self, name: &ClusterName, now: Instant) {
        let ended = self
            .entries
            .get_mut(name)
            .and_then(|entry| entry.duplicate_check.take_if(|duplicate_check| duplicate_check.until <= now));
        if ended.is_some_and(|duplicate_check| !duplicate_check.is_idle())
            && let Some(successor) = self.entries.get(name).and_then(|entry| self.successor(entry))
        {
            self.set_holder(name, successor);
        }
    }

    /// Returns whether the proof answers a challenge of this cluster, and not of one further up.
    pub fn handle_proof(&mut self, name: &ClusterName, nonce: u64, proof: &[u8], now: Instant) -> bool {
        let Some(entry) = self.entries.get(name) else { return false };
        let proves = |advertisement: &RouteAdvertisement| self.verifier.check_proof(advertisement, nonce, proof);
        match entry.duplicate_check.as_ref().map(|duplicate_check| &duplicate_check.phase) {
            Some(Phase::Probing(asked)) if *asked == nonce => {
                if entry.advertisement().is_some_and(proves) {
                    let nonce = self.verifier.nonce();
                    let refusals: Vec<_> =
                        self.contenders(entry).map(|(_, hop)| challenge(name, hop, nonce, true)).collect();
                    self.events.extend(refusals);
                    self.enter(name, Phase::Refused(nonce), now + ROUND_INTERVAL);
                }
                true
            }
            Some(Phase::Refused(asked)) if *asked == nonce => {
                let proven = self.contenders(entry).find(|(contender, _)| proves(contender));
                if let Some(parent) = proven.map(|(contender, _)| contender.claim.parent.clone()) {
                    self.events.push_back(RouteEvent::Conflict(name.clone(), parent));
                    self.enter(name, Phase::Idle, now + ROUND_INTERVAL);
                }
                true
            }
            _ => self.handle_liveness_proof(name, nonce, proof, now),
        }
    }
}
