//! Moves a fleet from one revision of something to the next, in waves. It knows nothing of what a revision holds.
//!
//! [`Rollout`] is the root's end and [`Installation`] a site's. Neither has a socket, a disk or a clock, so the
//! simulator runs both. Times are given as the time since 1970.

mod clusters;
mod engine;
mod head;
mod placement;
mod policy;
mod protocol;
mod show;
mod site;
mod state;
mod trials;
mod waves;
mod window;

#[cfg(test)]
pub use self::protocol::{Removal, Terms};
pub use self::{
    clusters::{Clusters, Presence},
    engine::Rollout,
    head::{Cause, Head},
    placement::Placement,
    policy::{Amount, OnFailure, Policy, Wave},
    protocol::{Attempt, Offer, Order, Phase, Staging, Status, Step, Target},
    show::Shown,
    site::{Installation, Work},
    state::{ClusterState, RolloutState},
    trials::Trials,
    window::Window,
};
