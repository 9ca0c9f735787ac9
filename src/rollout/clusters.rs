//! What a rollout asks its driver about the fleet.

use super::window::Window;
use crate::{message::ClusterName, selector::Labels};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Online,
    /// It was online under the last leader, and has had no time yet to attach to this one.
    Expected,
    Offline,
}

/// What a rollout needs to know of the fleet. When an answer about a cluster changes, have it reviewed.
pub trait Clusters<R> {
    fn names(&self) -> Vec<ClusterName>;
    /// `None` if it has left the fleet.
    fn presence(&self, cluster: &ClusterName) -> Option<Presence>;
    fn labels(&self, cluster: &ClusterName) -> Option<&Labels>;
    fn is_in_maintenance(&self, cluster: &ClusterName) -> bool;
    fn is_open(&self, cluster: &ClusterName, window: &Window) -> bool;
    /// A driver that must keep some trials apart says no here, and has each staged cluster reviewed in its turn.
    fn has_turn(&self, _: &ClusterName) -> bool {
        true
    }
    /// Whether its failure would affect other clusters. A counted wave takes those last.
    fn has_dependants(&self, _: &ClusterName) -> bool {
        false
    }
    /// A hash of the cluster's values for the revision, or `None` if that does not target it.
    fn inputs(&self, cluster: &ClusterName, revision: &R) -> Option<u64>;
    /// Why the cluster cannot be given the revision.
    fn obstacle(&self, cluster: &ClusterName, revision: &R) -> Option<&str>;
    /// Whether the revision is still stored.
    fn knows(&self, revision: &R) -> bool;
}
