//! Support for tests, benchmarks and fuzzing. None of it is in a release build.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(test)]
pub mod peers;
#[cfg(test)]
mod sim;
#[cfg(any(test, feature = "bench"))]
pub mod storage;
#[cfg(any(test, feature = "bench"))]
pub mod swarm;
