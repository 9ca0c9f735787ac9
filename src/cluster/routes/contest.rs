//! One name, two processes: a restart, a restored disk, or a clone.
//!
//! The holder is asked to prove that it lives. If it does, its rivals are refused; if not, the newest rival takes the
//! name. A rival that is behind is told which epoch to exceed. Any message may be lost, so rounds repeat for as long as
//! there is a rival.

use std::time::{Duration, Instant};

use super::{Entry, Outcome, Routes, Way};
use crate::{
    channel::ClusterMessage,
    message::{
        ClusterName, Kind, Route, RouteAdvertisement, RouteVerifier,
        payload::{CatchUp, Challenge},
    },
};

const PROOF_DEADLINE: Duration = Duration::from_secs(10);
const REST: Duration = Duration::from_secs(30);

enum Phase {
    /// The holder has been challenged with this nonce.
    Probing(u64),
    /// The rivals have been refused with this nonce. Only one that proves itself is reported, so that a stale
    /// advertisement raises no alarm.
    Refused(u64),
    Resting,
}

pub struct Contest {
    phase: Phase,
    until: Instant,
}

impl Contest {
    pub fn is_resting(&self) -> bool {
        !matches!(self.phase, Phase::Probing(_))
    }
}

fn challenge(name: &ClusterName, way: Way, nonce: u64, refused: bool) -> Outcome {
    let challenge = Challenge { process: way.process, refused };
    Outcome::Send(way.link, ClusterMessage::new(Kind::CHALLENGE, nonce, Route::Notice(name.clone()), &challenge))
}

impl<N: RouteVerifier> Routes<N> {
    fn rivals<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = (&'a RouteAdvertisement, Way)> {
        let strangers = entry.offers.iter().filter(|offer| !entry.is_held_by(&offer.advertisement));
        strangers.filter_map(|offer| Some((&offer.advertisement, self.anchor(entry, offer)?)))
    }

    fn enter(&mut self, name: &ClusterName, phase: Phase, until: Instant) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.contest = Some(Box::new(Contest { phase, until }));
            self.timers.insert((until, name.clone()));
        }
    }

    /// Starts a round if there is a rival and none is under way.
    pub(super) fn review_contest(&mut self, name: &ClusterName, now: Instant) {
        let Some(entry) = self.entries.get(name) else { return };
        if self.rivals(entry).next().is_none() {
            self.entries.get_mut(name).and_then(|entry| entry.contest.take());
            return;
        }
        if entry.contest.is_some() {
            return;
        }
        let behind = self.rivals(entry).filter(|(rival, _)| !entry.would_yield_to(rival)).map(|(_, way)| {
            let catch_up = CatchUp { process: way.process, epoch: entry.floor };
            Outcome::Send(way.link, ClusterMessage::new(Kind::CATCH_UP, 0, Route::Notice(name.clone()), &catch_up))
        });
        let (behind, holder): (Vec<_>, _) = (behind.collect(), entry.way);
        self.outcomes.extend(behind);
        match holder {
            Some(way) => {
                let nonce = self.verifier.nonce();
                self.outcomes.push_back(challenge(name, way, nonce, false));
                self.enter(name, Phase::Probing(nonce), now + PROOF_DEADLINE);
            }
            None => self.enter(name, Phase::Resting, now + REST),
        }
    }

    /// Ends a round whose time is up. A holder that stayed silent loses the name.
    pub(super) fn end_round(&mut self, name: &ClusterName, now: Instant) {
        let ended = self.entries.get_mut(name).and_then(|entry| entry.contest.take_if(|contest| contest.until <= now));
        if ended.is_some_and(|contest| !contest.is_resting())
            && let Some(heir) = self.entries.get(name).and_then(|entry| self.heir(entry))
        {
            self.crown(name, heir);
        }
    }

    /// Says whether the proof was for this cluster, and not for one further up.
    pub fn handle_proof(&mut self, name: &ClusterName, nonce: u64, proof: &[u8], now: Instant) -> bool {
        let Some(entry) = self.entries.get(name) else { return false };
        let proves = |advertisement: &RouteAdvertisement| self.verifier.check_proof(advertisement, nonce, proof);
        match entry.contest.as_ref().map(|contest| &contest.phase) {
            Some(Phase::Probing(asked)) if *asked == nonce => {
                if entry.advertisement().is_some_and(proves) {
                    let nonce = self.verifier.nonce();
                    let refusals: Vec<_> =
                        self.rivals(entry).map(|(_, way)| challenge(name, way, nonce, true)).collect();
                    self.outcomes.extend(refusals);
                    self.enter(name, Phase::Refused(nonce), now + REST);
                }
                true
            }
            Some(Phase::Refused(asked)) if *asked == nonce => {
                let proven = self.rivals(entry).find(|(rival, _)| proves(rival));
                if let Some(parent) = proven.map(|(rival, _)| rival.claim.parent.clone()) {
                    self.outcomes.push_back(Outcome::Conflict(name.clone(), parent));
                    self.enter(name, Phase::Resting, now + REST);
                }
                true
            }
            _ => false,
        }
    }
}
