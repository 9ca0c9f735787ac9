//! A segment's text, after some of what came before it.

use std::ops::Range;

use crate::limits::KIB;

/// The fast levels in Go take their text in blocks of this size, and no match crosses the end of one.
pub const BLOCK_BYTES: usize = 65535;
/// A model starts this far back with empty tables, and is mostly in step with the encoder by the segment's start.
const HISTORY_BYTES: usize = 192 * KIB;

#[derive(Default)]
pub struct Window {
    pub text: Vec<u8>,
    /// Where the segment starts in `text`.
    pub start: usize,
    /// Where `text` starts in the stream.
    pub offset: u64,
    /// Left by the model of the segment before, if it needs one.
    pub checkpoint: Option<Checkpoint>,
}

/// A hash table as it was at this offset in the stream.
#[derive(Clone)]
pub struct Checkpoint {
    pub offset: u64,
    pub table: Vec<u32>,
}

impl Window {
    pub fn push(&mut self, segment: &[u8]) {
        self.offset += self.text.drain(..self.text.len().saturating_sub(HISTORY_BYTES)).len() as u64;
        self.start = self.text.len();
        self.text.extend_from_slice(segment);
    }

    /// The blocks that start in `text`, counted from the start of the stream.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let first = (self.offset.next_multiple_of(BLOCK_BYTES as u64) - self.offset) as usize;
        (first..self.text.len()).step_by(BLOCK_BYTES).map(|start| start..self.text.len().min(start + BLOCK_BYTES))
    }

    /// The bytes at `at` as a little-endian number, with zeros past the end.
    pub fn word(&self, at: usize) -> u64 {
        match self.text[at..].first_chunk() {
            Some(&bytes) => u64::from_le_bytes(bytes),
            None => self.text[at..].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        }
    }

    /// How many bytes from `at` up to `end` are the same as those from the earlier position `from`.
    pub fn match_length(&self, from: usize, at: usize, end: usize) -> usize {
        let mut length = 0;
        while at + length < end {
            match self.word(from + length) ^ self.word(at + length) {
                0 => length += 8,
                difference => return (end - at).min(length + difference.trailing_zeros() as usize / 8),
            }
        }
        end - at
    }

    /// How many bytes are the same at the ends of both ranges.
    pub fn match_length_before(&self, earlier: Range<usize>, later: Range<usize>) -> usize {
        self.text[earlier].iter().rev().zip(self.text[later].iter().rev()).take_while(|(a, b)| a == b).count()
    }
}
