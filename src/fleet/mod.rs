//! What only the root does.

pub mod resources;
pub mod tasks;
mod time;
pub mod types;

pub use time::{Span, Timestamp};
