//! The operator API and the gateway.

mod gateway;
mod tasks;
pub mod types;
