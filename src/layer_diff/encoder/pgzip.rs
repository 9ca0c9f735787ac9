//! klauspost/pgzip at its defaults, which is level 5 of klauspost/compress as it has been since 1.15.10: the latest
//! position for each hash of four bytes, and the latest two for each hash of seven.

use super::window::Window;
use crate::{
    layer_diff::deflate::{MAX_MATCH, WINDOW_BYTES},
    limits::KIB,
};

/// Each segment has an encoder of its own, which first sees this much of the one before.
const DICTIONARY_BYTES: usize = 16 * KIB;
const BLOCK_BYTES: usize = 65535;
/// The search stops this near the end of a block.
const MARGIN: usize = 11;

struct Finder<'a> {
    window: &'a Window,
    short: Vec<u32>,
    long: Vec<[u32; 2]>,
    /// The first position that this encoder has seen.
    floor: usize,
    /// Of the block.
    end: usize,
}

pub fn run(window: &Window, mut emit: impl FnMut(usize, usize, usize)) {
    let floor = window.start.saturating_sub(DICTIONARY_BYTES);
    let mut finder = Finder { window, short: vec![0; 1 << 15], long: vec![[0; 2]; 1 << 15], floor, end: window.start };
    finder.block(floor, &mut emit);
    for start in (window.start..window.text.len()).step_by(BLOCK_BYTES) {
        finder.end = window.text.len().min(start + BLOCK_BYTES);
        finder.block(start, &mut emit);
    }
}

impl Finder<'_> {
    /// Everything before `done` has been emitted.
    fn block(&mut self, mut done: usize, emit: &mut impl FnMut(usize, usize, usize)) {
        let (text, mut at) = (&self.window.text, done);
        loop {
            let next = at + 1 + (at - done) / 64;
            if next + MARGIN > self.end {
                return;
            }
            let Some(found) = self.search(at, next) else {
                at = next;
                continue;
            };
            let (mut from, mut start, mut length) = self.improve(found);
            while from > self.floor && start > done && text[from - 1] == text[start - 1] {
                (from, start, length) = (from - 1, start - 1, length + 1);
            }
            done = start + length;
            let distance = start - from;
            while start < done {
                // A long match is cut so that its last piece is long enough to be a match too.
                let left = done - start;
                let piece = if (MAX_MATCH + 1..=MAX_MATCH + 3).contains(&left) { MAX_MATCH - 3 } else { left };
                emit(start, piece.min(MAX_MATCH), distance);
                start += piece.min(MAX_MATCH);
            }
            at = done.max(next + 1);
            if at + MARGIN >= self.end {
                return;
            }
            self.insert_match(at - length, at);
        }
    }

    /// Where a match comes from, and whether it starts at `at` or at `next`.
    fn search(&mut self, at: usize, next: usize) -> Option<(usize, usize)> {
        let (short, long) = (self.short[self.short_hash(at)], self.long[self.long_hash(at)]);
        self.insert(at, at);
        let found = match long.map(|from| self.length(from, at)) {
            [0, 0] => {
                let length = Some(self.length(short, at)).filter(|&length| length > 0)?;
                let later = self.long[self.long_hash(next)].into_iter().find(|&from| self.length(from, next) > length);
                later.map_or((short, at), |from| (from, next))
            }
            [latest, earlier] => (long[usize::from(earlier > latest)], at),
        };
        self.insert(next, next);
        Some((found.0 as usize, found.1))
    }

    /// Zero for what is no match.
    fn length(&self, from: u32, at: usize) -> usize {
        let from = from as usize;
        let is_match = self.reaches(from, at) && self.window.word(from) as u32 == self.window.word(at) as u32;
        if is_match { self.window.match_length(from, at, self.end.min(at + MAX_MATCH)) } else { 0 }
    }

    fn reaches(&self, from: usize, at: usize) -> bool {
        (self.floor..at).contains(&from) && at - from < WINDOW_BYTES
    }

    /// Measures a match, and swaps a short one for a longer that is found by the text at its end.
    fn improve(&self, (from, at): (usize, usize)) -> (usize, usize, usize) {
        let length = self.window.match_length(from, at, self.end);
        if length < 30 && at + length + MARGIN < self.end {
            let other = (self.long[self.long_hash(at + length)][0] as usize + 2).saturating_sub(length);
            if self.reaches(other, at + 2) {
                let other_length = self.window.match_length(other, at + 2, self.end);
                if other_length > length {
                    return (other, at + 2, other_length);
                }
            }
        }
        (from, at, length)
    }

    fn insert_match(&mut self, start: usize, end: usize) {
        self.insert(start + 1, start + 1);
        self.insert(start + 3, start + 2);
        (start + 5..end - 1).step_by(3).for_each(|at| self.insert(at + 1, at));
        self.insert(end - 1, end - 1);
    }

    fn insert(&mut self, short: usize, long: usize) {
        let (short_hash, long_hash) = (self.short_hash(short), self.long_hash(long));
        self.short[short_hash] = short as u32;
        self.long[long_hash] = [long as u32, self.long[long_hash][0]];
    }

    fn short_hash(&self, at: usize) -> usize {
        ((self.window.word(at) as u32).wrapping_mul(2_654_435_761) >> 17) as usize
    }

    fn long_hash(&self, at: usize) -> usize {
        ((self.window.word(at) << 8).wrapping_mul(58_295_818_150_454_627) >> 49) as usize
    }
}
