//! What `app` and `upgrade` share: a rollout's flags, its calls to the root, its text, and waiting for its end.

mod api;
mod options;
pub mod show;
mod status;
mod wait;
mod way_back;

pub use self::{
    api::{Api, confirmed},
    options::{RolloutFlags, StateFlag, one_of},
    status::{Overview, Row, Status, Subject},
    wait::Waiting,
};
