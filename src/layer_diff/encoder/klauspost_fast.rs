//! Level 1 of klauspost/compress: one candidate for each hash of five bytes, tried at two positions in each step.

use super::{
    klauspost::{MARGIN, emit_pieces},
    window::{Checkpoint, Window},
};
use crate::layer_diff::deflate::WINDOW_BYTES;

/// Unlike the other models, this one may never fall into step from an empty table. So it starts from the window's
/// checkpoint, and returns the next.
pub fn run(window: &Window, mut emit: impl FnMut(usize, usize, usize)) -> Checkpoint {
    let mut checkpoint = window.checkpoint.clone().unwrap_or_else(|| Checkpoint { offset: 0, table: vec![0; 1 << 15] });
    let (first, mut table) = (checkpoint.offset, checkpoint.table.clone());
    // Positions in the table count from before the start of the stream, so that an empty entry is out of reach.
    let position = |at: usize| (window.offset + (at + 2 * WINDOW_BYTES) as u64) as u32;
    for block in window.blocks().filter(|block| window.offset + block.start as u64 >= first) {
        checkpoint = Checkpoint { offset: window.offset + block.start as u64, table: table.clone() };
        // Enters `entry` under the hash at `at`, and returns the position that it replaces if that makes a match.
        let mut probe = |at: usize, entry: usize, reach: usize| {
            let hash = (window.word(at) << 24).wrapping_mul(889_523_592_379) >> 49;
            let distance = position(at).wrapping_sub(std::mem::replace(&mut table[hash as usize], position(entry)));
            let from = at.checked_sub(distance as usize).filter(|from| (1..=reach).contains(&(at - from)));
            from.filter(|&from| window.word(from) as u32 == window.word(at) as u32)
        };
        // Everything before `done` has been emitted.
        let (mut at, mut done) = (block.start, block.start);
        loop {
            let mut next = at + 2 + (at - done) / 32;
            if next + MARGIN > block.end {
                break;
            }
            let (second, mut found) = (next, probe(at, at, WINDOW_BYTES - 1));
            if found.is_none() {
                (at, next) = (second, second + 1);
                found = probe(at, at, WINDOW_BYTES - 1);
            }
            if found.is_some() {
                probe(second, next, 0);
            }
            while let Some(from) = found.take() {
                let start = at - window.match_length_before(0..from, done..at);
                done = at + window.match_length(from, at, block.end);
                emit_pieces(start..done, at - from, &mut emit);
                at = done.max(next + 1);
                if at + MARGIN < block.end {
                    probe(at - 2, at - 2, 0);
                    found = probe(at, at, WINDOW_BYTES);
                }
            }
            at += 1;
        }
    }
    checkpoint
}
