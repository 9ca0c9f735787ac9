//! The lock that picks one leader among several roots.

mod mandate;

pub use mandate::Mandate;
