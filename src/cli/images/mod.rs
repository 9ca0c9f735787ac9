//! `registry` and `image`.

pub mod image;
mod node_config;
pub mod registry;
