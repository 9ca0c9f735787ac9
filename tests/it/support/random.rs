//! Bodies that stay large on a link.

/// Bytes that no compression shrinks. The same seed gives the same bytes.
pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
