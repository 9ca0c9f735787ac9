//! Admission: how slots, memory and disk are shared among users and peers, so that none can starve another.
//!
//! A [`Budget`] is twice the share of one owner. An owner may hold its share, but never more than half of what the
//! others leave, so each owner that hogs leaves room for the next. Admins have a further half share that nobody else
//! can take. Network switches divide their packet buffers by the same rule, which is known as dynamic thresholds.

mod budget;
mod ledger;
mod owner;
#[cfg(test)]
mod tests;

pub use budget::{Budget, Exhausted, Permit};
pub use owner::Owner;
