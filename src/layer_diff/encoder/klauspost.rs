//! Levels 5 and 6 of klauspost/compress, as they have been since 1.15.10: the latest position for each hash of four
//! bytes, and the latest two for each hash of seven.

use std::ops::Range;

use super::window::{BLOCK_BYTES, Window};
use crate::{
    layer_diff::deflate::{MAX_MATCH, WINDOW_BYTES},
    limits::KIB,
};

/// In pgzip each segment has an encoder of its own, which first sees this much of the one before.
const DICTIONARY_BYTES: usize = 16 * KIB;
/// The search stops this near the end of a block.
pub const MARGIN: usize = 11;

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Five,
    Six,
}

struct Finder<'a> {
    window: &'a Window,
    level: Level,
    short: Vec<u32>,
    long: Vec<[u32; 2]>,
    /// The first position that this encoder has seen.
    floor: usize,
    /// Of the block.
    end: usize,
}

pub fn run_pgzip(window: &Window, mut emit: impl FnMut(usize, usize, usize)) {
    let floor = window.start.saturating_sub(DICTIONARY_BYTES);
    let mut finder = Finder::new(window, Level::Five, floor);
    finder.block(floor..window.start, &mut emit);
    for start in (window.start..window.text.len()).step_by(BLOCK_BYTES) {
        finder.block(start..window.text.len().min(start + BLOCK_BYTES), &mut emit);
    }
}

pub fn run_level_6(window: &Window, mut emit: impl FnMut(usize, usize, usize)) {
    let mut finder = Finder::new(window, Level::Six, 0);
    window.blocks().for_each(|block| finder.block(block, &mut emit));
}

/// Cuts a match of any length into deflate's, so that the last piece is long enough to be a match too.
pub fn emit_pieces(
    Range { mut start, end }: Range<usize>,
    distance: usize,
    emit: &mut impl FnMut(usize, usize, usize),
) {
    while start < end {
        let left = end - start;
        let piece = if (MAX_MATCH + 1..=MAX_MATCH + 3).contains(&left) { MAX_MATCH - 3 } else { left.min(MAX_MATCH) };
        emit(start, piece, distance);
        start += piece;
    }
}

impl<'a> Finder<'a> {
    fn new(window: &'a Window, level: Level, floor: usize) -> Self {
        Self { window, level, short: vec![0; 1 << 15], long: vec![[0; 2]; 1 << 15], floor, end: 0 }
    }

    fn block(&mut self, block: Range<usize>, emit: &mut impl FnMut(usize, usize, usize)) {
        // Everything before `done` has been emitted.
        let (mut at, mut done, mut distance) = (block.start, block.start, 1);
        self.end = block.end;
        loop {
            let next = at + 1 + (at - done) / if self.level == Level::Five { 64 } else { 128 };
            if next + MARGIN > self.end {
                return;
            }
            let Some(found) = self.search(at, next, distance) else {
                at = next;
                continue;
            };
            let (from, start, length) = self.improve(found);
            let span = start - self.window.match_length_before(self.floor..from, done..start)..start + length;
            (done, distance) = (span.end, start - from);
            at = done.max(next + 1);
            self.insert_match(span.len(), next, at);
            emit_pieces(span, distance, emit);
        }
    }

    /// Where a match comes from, and where it starts. `distance` is that of the match before.
    fn search(&mut self, at: usize, next: usize, distance: usize) -> Option<(usize, usize)> {
        let (short, long) = (self.short[self.short_hash(at)], self.long[self.long_hash(at)]);
        self.insert(at, at);
        let (from, start) = match long.map(|from| self.length(from, at)) {
            [0, 0] => {
                let length = Some(self.length(short, at)).filter(|&length| length > 0)?;
                let repeat = (at + 1).saturating_sub(distance) as u32;
                let later = self.long[self.long_hash(next)];
                match (self.level, later.map(|from| self.length(from, next))) {
                    (Level::Six, _) if self.length(repeat, at + 1) > length => (repeat, at + 1),
                    (Level::Six, [latest, earlier]) if earlier > latest.max(length) => (later[1], next),
                    (_, [latest, _]) if latest > length => (later[0], next),
                    (_, [_, earlier]) if earlier > length => (later[1], next),
                    _ => (short, at),
                }
            }
            [latest, earlier] => (long[usize::from(earlier > latest)], at),
        };
        self.insert(next, next);
        Some((from as usize, start))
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

    /// Measures a match, and swaps it for a longer one that is found by the text at its end.
    fn improve(&self, (from, at): (usize, usize)) -> (usize, usize, usize) {
        let mut best @ (.., length) = (from, at, self.window.match_length(from, at, self.end));
        let tries = if self.level == Level::Six { 2 } else { usize::from(length < 30) };
        if at + length + MARGIN < self.end {
            for &end in &self.long[self.long_hash(at + length)][..tries] {
                let other = (end as usize + 2).saturating_sub(best.2);
                if self.reaches(other, at + 2) {
                    let other_length = self.window.match_length(other, at + 2, self.end);
                    best = if other_length > best.2 { (other, at + 2, other_length) } else { best };
                }
            }
        }
        best
    }

    /// The search goes on at `resume`, and had got as far as `next`.
    fn insert_match(&mut self, length: usize, next: usize, resume: usize) {
        match (self.level, resume + MARGIN < self.end) {
            (Level::Five, true) => {
                let start = resume - length;
                self.insert(start + 1, start + 1);
                self.insert(start + 3, start + 2);
                (start + 5..resume - 1).step_by(3).for_each(|at| self.insert(at + 1, at));
                self.insert(resume - 1, resume - 1);
            }
            (Level::Five, false) => {}
            (Level::Six, true) => (next + 1..resume - 1).step_by(2).for_each(|at| {
                self.insert(at, at);
                self.insert(at, at + 1);
            }),
            (Level::Six, false) => (next + 1..self.end - 8).step_by(2).for_each(|at| self.insert(at, at)),
        }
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
