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

/// Bytes that no compression shrinks. The same seed gives the same bytes.
#[cfg(test)]
pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
