//! Puts a cluster's place in a rollout into a state and a few words.

use super::{
    clusters::{Clusters, Presence},
    engine::Rollout,
    placement::Placement,
    protocol::{Phase, Staging},
    state::{ClusterState, RolloutState},
};
use crate::message::ClusterName;

/// A cluster as operators see it.
pub struct Shown<'a, R> {
    pub state: ClusterState,
    pub applied: Option<&'a R>,
    pub wanted: Option<&'a R>,
    /// From 1.
    pub wave: Option<u32>,
    pub error: Option<&'a str>,
    pub note: Option<&'a str>,
}

impl<R: Clone + PartialEq, X: Clone + PartialEq> Rollout<R, X> {
    pub fn show<'a>(
        &'a self,
        name: &ClusterName,
        placement: &'a Placement<R, X>,
        fleet: &impl Clusters<R>,
    ) -> Shown<'a, R> {
        let (head, derived, trouble) = (&self.head, &placement.derived, placement.trouble());
        let is_online = fleet.presence(name) == Some(Presence::Online);
        let failure = placement.failure.as_ref().filter(|it| head.stands(placement, &it.target, it.attempt));
        let error = failure.map(|failure| failure.error.as_str());
        let awaits_wave = head.is_running()
            && !head.has_reached(placement.wave)
            && placement.heading_for().is_none_or(|target| target.revision != head.revision);
        let is_behind = placement.offer.is_some() || awaits_wave;
        let (state, error, note) = match placement.staging() {
            _ if placement.removal.is_some() => {
                (ClusterState::Removing, trouble, (!is_online).then_some("offline; it removes the app when it returns"))
            }
            _ if !derived.is_targeted && error.is_none() => (ClusterState::Untargeted, None, None),
            _ if derived.obstacle.is_some() => (ClusterState::Skipped, derived.obstacle.as_deref(), None),
            _ if placement.is_returning() && trouble.is_none() && is_online => {
                (ClusterState::Progressing, error, Some("going back"))
            }
            _ if placement.is_on_trial() && placement.offer.is_none() => match placement.phase() {
                _ if !is_online => (ClusterState::Progressing, error, Some("offline since its go-ahead")),
                Some(Phase::Soaking) if trouble.is_none() => (ClusterState::Healthy, error, Some("soaking")),
                _ => (ClusterState::Progressing, error, trouble.or(Some("applying"))),
            },
            _ if error.is_some() && placement.offer.is_none() => (ClusterState::Failed, error, trouble),
            _ if is_behind && !is_online => (ClusterState::Deferred, error, Some("offline")),
            _ if is_behind && fleet.is_in_maintenance(name) => (ClusterState::Deferred, error, Some("in maintenance")),
            Some(Staging::Stalled(cause)) => (ClusterState::Deferred, error, Some(cause.as_str())),
            Some(Staging::Ready) if head.state == RolloutState::Paused => {
                (ClusterState::Waiting, error, Some("paused"))
            }
            Some(Staging::Ready) if !head.is_open(name, fleet) && !placement.must_return => {
                (ClusterState::Waiting, error, Some("for its window"))
            }
            Some(Staging::Ready) => (ClusterState::Waiting, error, Some("for its turn")),
            _ if placement.offer.is_some() => (ClusterState::Progressing, error, Some("fetching")),
            _ if trouble.is_some() => (ClusterState::Degraded, trouble, None),
            _ if awaits_wave => (ClusterState::Waiting, None, Some("for its wave")),
            _ if placement.heading_for().is_some() => (ClusterState::Healthy, None, None),
            _ => (ClusterState::Waiting, None, Some("for the rollout to go on")),
        };
        let wanted = derived.wanted.as_ref().or(placement.heading_for()).map(|target| &target.revision);
        let (wanted, wave) = (wanted.filter(|_| placement.removal.is_none()), placement.wave.map(|wave| wave + 1));
        Shown { state, applied: placement.applied(), wanted, wave, error, note }
    }
}
