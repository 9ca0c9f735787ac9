//! One direction of a compressed stream: blocks, each of which holds what was waiting when the link had room.
//!
//! A zstd context takes hundreds of KiB, and a site may have a thousand quiet watches. So a stream keeps only the end
//! of its content between blocks, and each block is a frame that may refer to that.
//!
//! A block starts with its type in one byte, and a length in three big-endian bytes.

use bytes::Bytes;

use super::{MIN_BYTES, damaged, frame};
use crate::{
    limits::{KIB, MAX_PIECE_BYTES, MIB},
    message::Reason,
};

/// Content as it is, which joins the history.
const STORED: u8 = 0;
const COMPRESSED: u8 = 1;
/// Content as it is, which passes uncopied and stays out of the history. The stream may end within it.
const VERBATIM: u8 = 2;

const HEADER_BYTES: usize = 4;
/// Holds the last two or three events of a watch of pods.
const HISTORY_BYTES: usize = 16 * KIB;
/// The most that a block expands to, and so what a slow reader has waiting beside its window.
const MAX_CONTENT_BYTES: usize = 128 * KIB;
/// Nothing of a block can be read until all has come, which must not take long on a slow link.
const MAX_BLOCK_BYTES: usize = MAX_PIECE_BYTES;
/// A frame's own bytes outweigh what a shorter block could save.
const MIN_COMPRESSED_BYTES: usize = 64;
/// After this much that did not shrink, the encoder tries only now and then.
const BACKOFF_AFTER_BYTES: usize = 4 * KIB;
const MAX_BACKOFF_BYTES: usize = 2 * MIB;

/// What the reader gets next: `bytes`, and then up to `verbatim` bytes of the input as they are.
#[derive(Default)]
pub struct Output {
    pub bytes: Bytes,
    pub verbatim: usize,
}

/// Appends input to `buffer` until that has `length` bytes, and returns whether it has.
fn fill(buffer: &mut Vec<u8>, length: usize, take: &mut impl FnMut(usize) -> Bytes) -> bool {
    while buffer.len() < length {
        match take(length - buffer.len()) {
            chunk if chunk.is_empty() => return false,
            chunk => buffer.extend_from_slice(&chunk),
        }
    }
    true
}

fn last(bytes: &[u8], count: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(count)..]
}

#[derive(Default)]
struct History(Vec<u8>);

impl History {
    fn push(&mut self, content: &[u8]) {
        let content = last(content, HISTORY_BYTES);
        self.0.drain(..(self.0.len() + content.len()).saturating_sub(HISTORY_BYTES));
        self.0.reserve_exact(content.len());
        self.0.extend_from_slice(content);
    }
}

fn write_block(kind: u8, length: usize, bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(u32::from(kind) << 24 | length as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

#[derive(Default)]
pub struct Encoder {
    history: History,
    /// How much content would fill most of a block, if it shrinks as the last did.
    fitting_bytes: usize,
    /// Grows with each try that fails, and sets how much passes untried before the next.
    unshrunk_bytes: usize,
}

impl Encoder {
    /// `take` gives up to that many bytes of content, and none if none are waiting. Nothing is held back for later.
    pub fn encode(&mut self, mut take: impl FnMut(usize) -> Bytes) -> Output {
        let (mut content, mut out, unshrunk_before) = (Vec::new(), Vec::new(), self.unshrunk_bytes);
        fill(&mut content, self.fitting_bytes.clamp(MAX_BLOCK_BYTES, MAX_CONTENT_BYTES), &mut take);
        if content.len() <= MAX_BLOCK_BYTES || !self.write_compressed(&content, &mut out) {
            content.chunks(MAX_BLOCK_BYTES).for_each(|part| self.write_part(part, &mut out));
        }
        let mut verbatim = 0;
        if self.unshrunk_bytes > unshrunk_before.max(BACKOFF_AFTER_BYTES) {
            verbatim = (4 * self.unshrunk_bytes).min(MAX_BACKOFF_BYTES);
            (self.fitting_bytes, self.unshrunk_bytes) = (0, verbatim);
            write_block(VERBATIM, verbatim, &[], &mut out);
        }
        Output { bytes: out.into(), verbatim }
    }

    /// For content that fits a block as it is.
    fn write_part(&mut self, content: &[u8], out: &mut Vec<u8>) {
        let is_worth_trying =
            content.len() >= MIN_COMPRESSED_BYTES && self.history.0.len() + content.len() >= MIN_BYTES;
        if !(is_worth_trying && self.write_compressed(content, out)) {
            self.unshrunk_bytes += if is_worth_trying { content.len() } else { 0 };
            self.history.push(content);
            write_block(STORED, content.len(), content, out);
        }
    }

    fn write_compressed(&mut self, content: &[u8], out: &mut Vec<u8>) -> bool {
        // Indexing the history is most of the work for a line of a log, which resembles the last few lines anyway.
        let history = last(&self.history.0, 32 * content.len());
        let Some(frame) = frame::shrink(history, content).filter(|frame| frame.len() <= MAX_BLOCK_BYTES) else {
            return false;
        };
        (self.fitting_bytes, self.unshrunk_bytes) = (content.len() * (MAX_BLOCK_BYTES * 3 / 4) / frame.len(), 0);
        self.history.push(content);
        write_block(COMPRESSED, frame.len(), &frame, out);
        true
    }
}

#[derive(Default)]
pub struct Decoder {
    history: History,
    /// The start of a block whose rest has yet to come.
    partial: Vec<u8>,
}

impl Decoder {
    /// Takes input up to the end of one block. The output is empty only if the input has run out before that.
    pub fn decode(&mut self, mut take: impl FnMut(usize) -> Bytes) -> Result<Output, Reason> {
        if !fill(&mut self.partial, HEADER_BYTES, &mut take) {
            return Ok(Output::default());
        }
        let length = self.partial[1..HEADER_BYTES].iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        let kind = match (self.partial[0], length) {
            (VERBATIM, 1..) => {
                self.partial.clear();
                return Ok(Output { bytes: Bytes::new(), verbatim: length });
            }
            (kind @ (STORED | COMPRESSED), 1..=MAX_BLOCK_BYTES) => kind,
            (kind, _) => return Err(damaged(format_args!("no block has type {kind} and {length} bytes"))),
        };
        self.partial.reserve_exact(HEADER_BYTES + length - self.partial.len());
        if !fill(&mut self.partial, HEADER_BYTES + length, &mut take) {
            return Ok(Output::default());
        }
        let mut bytes = Bytes::from(std::mem::take(&mut self.partial)).split_off(HEADER_BYTES);
        if kind == COMPRESSED {
            bytes = frame::expand(&self.history.0, &bytes, MAX_CONTENT_BYTES)?.into();
        }
        self.history.push(&bytes);
        if bytes.is_empty() { Err(damaged("a block is empty")) } else { Ok(Output { bytes, verbatim: 0 }) }
    }

    /// For when the input has ended cleanly.
    pub fn check_end(&self) -> Result<(), Reason> {
        if self.partial.is_empty() { Ok(()) } else { Err(damaged("it ends inside a block")) }
    }
}
