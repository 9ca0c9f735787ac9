//! The link up: enrol, dial, fail over, and answer what is asked of this cluster.

pub mod local;
