//! Compresses a text as its difference from a base that both sides hold in memory.

use std::io::Write;

use super::{LEVEL, frame};
use crate::message::Reason;

/// Reaches from the end of a text of 32 MiB to the start of such a base.
const MAX_WINDOW_LOG: u32 = 27;
const MIN_WINDOW_LOG: u32 = 10;

/// With an empty base, the patch holds the whole text.
pub fn make_patch(base: &[u8], text: &[u8]) -> Vec<u8> {
    let encode = || {
        let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), LEVEL, base)?;
        encoder.set_pledged_src_size(Some(text.len() as u64))?;
        let reach = (base.len() + text.len()).next_power_of_two().ilog2();
        encoder.window_log(reach.clamp(MIN_WINDOW_LOG, MAX_WINDOW_LOG))?;
        // The ordinary search looks at only the latest few places where a string occurred.
        encoder.long_distance_matching(!base.is_empty())?;
        encoder.write_all(text)?;
        encoder.finish()
    };
    encode().expect("the parameters are valid, and a vector takes every write")
}

/// The caller must check the result against its digest, as another base gives other bytes.
pub fn apply_patch(base: &[u8], patch: &[u8], limit: usize) -> Result<Vec<u8>, Reason> {
    frame::expand(base, patch, limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_change_of_a_large_text_makes_a_small_patch() {
        let mut base = vec![0; 8 << 20];
        fastrand::Rng::with_seed(1).fill(&mut base);
        let text = [&base[..5000], b"one more line\n", &base[5000..]].concat();
        let patch = make_patch(&base, &text);
        assert!(patch.len() < 2000, "{}", patch.len());
        assert!(apply_patch(&base, &patch, text.len()).unwrap() == text);
        assert!(apply_patch(&base, &patch, text.len() - 1).is_err());
        assert_eq!(apply_patch(&[], &make_patch(&[], b"whole"), 5).unwrap(), b"whole");
    }
}
