//! The lock that picks one leader among several roots: a pure [`elector`], the lock's objects, and a driver.

mod driver;
pub mod elector;
mod lock;
mod mandate;
#[cfg(test)]
mod tests;

pub use driver::{Election, Standing, identity};
pub use lock::{Lock, LockObject};
pub use mandate::Mandate;
