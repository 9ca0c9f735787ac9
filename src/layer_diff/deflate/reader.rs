//! Inflates, and keeps the tokens. It refuses whatever the writer would not give back bit for bit.

use std::io::BufRead;

use super::{
    bits::{BitReader, BitWriter},
    format::{
        Block, Code, DISTANCES, END_OF_BLOCK, Header, LENGTHS, MAX_BLOCKS, MAX_MATCH, Match, Tokens, WINDOW_BYTES,
    },
};
use crate::layer_diff::types::{Error, SEGMENT_BYTES};

#[derive(Default)]
pub struct Reader {
    bits: BitReader,
    state: State,
    is_last_block: bool,
    /// The window, and from `start` on the text of the segment.
    text: Vec<u8>,
    start: usize,
}

#[derive(Default)]
enum State {
    #[default]
    BetweenBlocks,
    Stored(u32),
    Huffman([Table; 2]),
}

impl Reader {
    /// The text is shorter than `SEGMENT_BYTES` when the stream has ended.
    pub fn read_segment(&mut self, input: &mut impl BufRead) -> Result<(Vec<u8>, Tokens), Error> {
        let mut tokens = Tokens::default();
        while let at @ ..SEGMENT_BYTES = self.text.len() - self.start {
            match &mut self.state {
                State::BetweenBlocks if self.is_last_block => {
                    self.bits.align(input)?;
                    return Ok((self.text.split_off(self.start), tokens));
                }
                State::BetweenBlocks if tokens.blocks.len() == MAX_BLOCKS => {
                    return Err(Error::Unsupported("its deflate blocks are too small"));
                }
                State::BetweenBlocks => tokens.blocks.push(Block { at, header: self.start_block(input)? }),
                State::Stored(0) => self.state = State::BetweenBlocks,
                State::Stored(left) => {
                    *left -= 1;
                    self.text.push(self.bits.take(input, 8)? as u8);
                }
                State::Huffman([literals, distances]) => match literals.symbol(&mut self.bits, input)? {
                    literal @ ..END_OF_BLOCK => self.text.push(literal as u8),
                    END_OF_BLOCK => self.state = State::BetweenBlocks,
                    symbol => {
                        let range = LENGTHS.get(symbol - END_OF_BLOCK - 1);
                        let length = value(range, &mut self.bits, input)?;
                        if length == MAX_MATCH && range != LENGTHS.last() {
                            return Err(Error::Unsupported("it spells the longest match in an unusual way"));
                        }
                        let range = DISTANCES.get(distances.symbol(&mut self.bits, input)?);
                        let distance = value(range, &mut self.bits, input)?;
                        self.copy(length, distance)?;
                        tokens.matches.push(Match::new(at, length, distance));
                    }
                },
            }
        }
        let text = self.text[self.start..][..SEGMENT_BYTES].to_vec();
        self.text.drain(..self.start + SEGMENT_BYTES - WINDOW_BYTES);
        self.start = WINDOW_BYTES;
        Ok((text, tokens))
    }

    /// What was read past the end of the stream.
    pub fn into_unread(self) -> Vec<u8> {
        self.bits.into_unread()
    }

    fn start_block(&mut self, input: &mut impl BufRead) -> Result<Vec<u8>, Error> {
        let mut copy = BitWriter::default();
        let header = Header::parse(|count| self.bits.take(input, count).inspect(|&bits| copy.put(bits, count)))?;
        self.is_last_block = header.is_last;
        self.state = if let Some(codes) = header.codes {
            State::Huffman(codes.map(Table::new))
        } else {
            self.bits.align(input)?;
            let length = self.bits.take(input, 16)?;
            if self.bits.take(input, 16)? != length ^ 0xffff {
                return Err(Error::Damaged("a stored block has two lengths"));
            }
            copy.put(length, 16);
            State::Stored(length)
        };
        copy.align();
        Ok(copy.bytes)
    }

    fn copy(&mut self, length: usize, distance: usize) -> Result<(), Error> {
        let Some(from) = self.text.len().checked_sub(distance) else {
            return Err(Error::Damaged("a match starts before the text"));
        };
        let end = self.text.len() + length;
        while self.text.len() < end {
            self.text.extend_from_within(from..self.text.len().min(from + end - self.text.len()));
        }
        Ok(())
    }
}

fn value(range: Option<&(u16, u32)>, bits: &mut BitReader, input: &mut impl BufRead) -> Result<usize, Error> {
    let Some(&(least, extra_bits)) = range else { return Err(Error::Damaged("a match has a reserved symbol")) };
    Ok(usize::from(least) + bits.take(input, extra_bits)? as usize)
}

/// For any bits that come next, the symbol that they start with and the length of its code.
struct Table(Vec<(u16, u8)>);

impl Table {
    fn new(code: Code) -> Self {
        let mut table = vec![(0, 0); 1 << code.iter().map(|&(_, count)| count).max().unwrap_or(0)];
        for (symbol, &(bits, count)) in code.iter().enumerate().filter(|(_, word)| word.1 > 0) {
            table[bits as usize..].iter_mut().step_by(1 << count).for_each(|it| *it = (symbol as u16, count as u8));
        }
        Self(table)
    }

    fn symbol(&self, bits: &mut BitReader, input: &mut impl BufRead) -> Result<usize, Error> {
        match self.0[bits.peek(input)? as usize & (self.0.len() - 1)] {
            (_, 0) => Err(Error::Damaged("a code stands for no symbol")),
            (symbol, count) => bits.take(input, count.into()).map(|_| symbol.into()),
        }
    }
}
