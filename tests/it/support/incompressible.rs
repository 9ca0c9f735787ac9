//! Bodies that stay large on a link.

/// The same bytes for the same length, which no compression shrinks.
pub fn incompressible(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
