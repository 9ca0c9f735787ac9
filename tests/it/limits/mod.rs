//! Each documented limit, reached at or just below its size by the commands and routes that it applies to, and passed.

mod apps;
mod bodies;
mod calls;
mod counts;
mod coverage;
mod heads;
mod images;
mod inventory;
mod names;
mod plain;
mod releases;
mod rotations;
mod stores;
mod targets;
pub mod tools;
