//! `clustercontroller` joins edge Kubernetes clusters into a tree of tunnels, and lets an operator reach all of them
//! from the root.
//!
//! The product's interfaces are its command line and its operator API. This library only lets the binary start.

mod api;
mod cli;
mod cluster;
mod daemon;
mod edge;
mod election;
mod fleet;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod identity;
mod message;
mod ote;
#[cfg(test)]
mod peers;
mod shim;
#[cfg(test)]
mod sim;
mod store;
#[cfg(any(test, feature = "bench"))]
mod swarm;
mod tunnel;

// Without it the fuzzer builds only what it calls.
#[cfg(not(fuzzing))]
pub use cli::main;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub use swarm::Swarm;
