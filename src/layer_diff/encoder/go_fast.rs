//! Level 1 of Go's compress/flate up to 1.26: one candidate for each hash, and longer steps while nothing matches.

use std::ops::Range;

use super::window::Window;
use crate::layer_diff::deflate::{MAX_MATCH, WINDOW_BYTES};

/// No match starts this near the end of a block.
const MARGIN: usize = 15;

pub fn run(window: &Window, mut emit: impl FnMut(usize, usize, usize)) {
    let mut table = vec![0u32; 1 << 14];
    // Enters a position, and returns the one that it replaces if that makes a match.
    let mut probe = |at: usize| {
        let word = window.word(at) as u32;
        let from = std::mem::replace(&mut table[(word.wrapping_mul(0x1e35_a7bd) >> 18) as usize], at as u32) as usize;
        (from < at && at - from <= WINDOW_BYTES && window.word(from) as u32 == word).then_some(from)
    };
    for Range { start: mut at, end } in window.blocks() {
        let mut skip = 32;
        loop {
            let step = (skip / 32).max(1);
            if at + step + MARGIN > end {
                break;
            }
            let Some(from) = probe(at) else {
                (at, skip) = (at + step, skip + step);
                continue;
            };
            let length = window.match_length(from, at, end.min(at + MAX_MATCH));
            emit(at, length, at - from);
            at += length;
            if at + MARGIN < end {
                probe(at - 1);
            }
            // The position right after a match does not count as a miss.
            skip = 31;
        }
    }
}
