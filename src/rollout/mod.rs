//! Moves a fleet from one revision of something to the next, in waves. It knows nothing of what a revision holds.

mod policy;
mod state;
mod window;

pub use self::{
    policy::{Amount, OnFailure, Policy, Wave},
    state::{ClusterState, RolloutState},
    window::Window,
};
