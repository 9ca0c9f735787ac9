//! The lock that picks one leader among several roots: a pure [`elector`], the lock's objects, and a driver.

mod driver;
pub mod elector;
mod lease_guard;
mod lock;
#[cfg(test)]
mod tests;

pub use driver::{Election, Standing, identity};
pub use lease_guard::LeaseGuard;
pub use lock::{Lock, LockObject};
