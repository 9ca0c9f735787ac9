//! Apps at the root: their revisions, and the rollout of each.

pub mod types;
