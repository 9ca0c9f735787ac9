//! What the root's drivers of apps and of upgrades share: what they know of a cluster, their options, their words, and
//! their loop.

mod driver;
mod facts;
pub mod types;
mod view;

pub use self::{
    driver::{Driver, drive},
    facts::Facts,
    view::{Stop, Tally, explain, log_state, name_some, not_now},
};
