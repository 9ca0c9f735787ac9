//! Deflate's tokens, block headers and Huffman codes.

use crate::{layer_diff::types::Error, limits::KIB};

pub const WINDOW_BYTES: usize = 32 * KIB;
pub const MAX_MATCH: usize = 258;
/// In one segment. Encoders write a few dozen, but a block may be empty, so nothing else bounds their number.
pub const MAX_BLOCKS: usize = 4096;
pub const END_OF_BLOCK: usize = 256;
const MAX_CODE_BITS: u32 = 15;
const CODE_LENGTH_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

/// For each symbol after `END_OF_BLOCK`, its least length and its number of extra bits.
pub const LENGTHS: [(u16, u32); 29] = {
    let mut ranges = ranges(3, 4);
    ranges[28] = (MAX_MATCH as u16, 0);
    ranges
};
pub const DISTANCES: [(u16, u32); 30] = ranges(1, 2);

const fn ranges<const N: usize>(mut least: u16, symbols_per_bit: usize) -> [(u16, u32); N] {
    let (mut ranges, mut symbol) = ([(0, 0); N], 0);
    while symbol < N {
        ranges[symbol] = (least, (symbol / symbols_per_bit).saturating_sub(1) as u32);
        least += 1 << ranges[symbol].1;
        symbol += 1;
    }
    ranges
}

/// What starts in one segment, in order. Any text that no match covers is literals.
#[derive(Default)]
pub struct Tokens {
    pub blocks: Vec<Block>,
    pub matches: Vec<Match>,
}

pub struct Block {
    pub at: usize,
    /// The header's own bits. A stored block's length follows its type directly.
    pub header: Vec<u8>,
}

/// It may run on into the next segment.
#[derive(Clone, Copy, PartialEq)]
pub struct Match {
    pub at: u32,
    pub length: u16,
    pub distance: u16,
}

impl Match {
    pub fn new(at: usize, length: usize, distance: usize) -> Self {
        Self { at: at as u32, length: length as u16, distance: distance as u16 }
    }
}

/// Each symbol's bits in the order of the stream, and their number, which is zero if it has no code.
pub type Code = Vec<(u32, u32)>;

pub struct Header {
    pub is_last: bool,
    /// For literals and lengths, and for distances. A stored block has none.
    pub codes: Option<[Code; 2]>,
}

impl Header {
    /// `take` gives the next so many bits.
    pub fn parse(mut take: impl FnMut(u32) -> Result<u32, Error>) -> Result<Self, Error> {
        let is_last = take(1)? == 1;
        let codes = match take(2)? {
            0 => None,
            1 => Some([canonical(&[&[8; 144][..], &[9; 112], &[7; 24], &[8; 8]].concat())?, canonical(&[5; 30])?]),
            2 => Some(dynamic_codes(take)?),
            _ => return Err(Error::Damaged("a block has an unknown type")),
        };
        Ok(Self { is_last, codes })
    }
}

fn dynamic_codes(mut take: impl FnMut(u32) -> Result<u32, Error>) -> Result<[Code; 2], Error> {
    let (literals, distances) = (take(5)? as usize + 257, take(5)? as usize + 1);
    let mut lengths = [0; 19];
    for &symbol in &CODE_LENGTH_ORDER[..take(4)? as usize + 4] {
        lengths[symbol] = take(3)?;
    }
    let (code, mut lengths) = (canonical(&lengths)?, Vec::new());
    while lengths.len() < literals + distances {
        let (mut bits, mut count) = (0, 0);
        let symbol = loop {
            (bits, count) = (bits | take(1)? << count, count + 1);
            match code.iter().position(|&word| word == (bits, count)) {
                Some(symbol) => break symbol as u32,
                None if count == MAX_CODE_BITS => return Err(Error::Damaged("a code stands for no symbol")),
                None => {}
            }
        };
        let (length, times) = match symbol {
            16 => (lengths.last().copied().unwrap_or(0), 3 + take(2)?),
            17 => (0, 3 + take(3)?),
            18 => (0, 11 + take(7)?),
            _ => (symbol, 1),
        };
        lengths.resize(lengths.len() + times as usize, length);
    }
    Ok([canonical(&lengths[..literals])?, canonical(&lengths[literals..][..distances])?])
}

fn canonical(lengths: &[u32]) -> Result<Code, Error> {
    let (mut code, mut next) = (vec![(0, 0); lengths.len()], 0u32);
    for count in 1..=MAX_CODE_BITS {
        next <<= 1;
        for (word, _) in code.iter_mut().zip(lengths).filter(|&(_, &length)| length == count) {
            *word = (next.reverse_bits() >> (32 - count), count);
            next += 1;
        }
        if next > 1 << count {
            return Err(Error::Damaged("a block has more codes than fit"));
        }
    }
    Ok(code)
}
