//! Compression with zstd. No two messages or streams share a context, and what is expanded has a bound.

mod frame;
mod patch;
mod stream;

use std::{fmt::Display, io::Read};

pub use self::{
    patch::{apply_patch, make_patch},
    stream::{Decoder, Encoder, Output},
};
use crate::{
    limits::KIB,
    message::{Code, Reason},
};

const LEVEL: i32 = 3;
/// The most history that a frame may ask its reader to keep: 2 MiB, which is what [`LEVEL`] uses.
const MAX_WINDOW_LOG: u32 = 21;
/// A shorter message or stream fits one packet anyway, and is not worth the time that a context takes to set up.
const MIN_BYTES: usize = KIB;
const SAMPLE_BYTES: usize = 4 * KIB;
const SAMPLE_EVERY_BYTES: usize = 128 * KIB;

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    compress_at(bytes, LEVEL)
}

/// At a higher level the frame may need a larger window than [`decompress`] allows. [`apply_patch`] reads it.
pub fn compress_at(bytes: &[u8], level: i32) -> Vec<u8> {
    zstd::bulk::compress(bytes, level).expect("the level is valid, and the buffer fits the worst case")
}

/// Stops as soon as the result is longer than `limit`.
pub fn decompress(frame: &[u8], limit: usize) -> Result<Vec<u8>, Reason> {
    let mut bytes = Vec::new();
    let read = zstd::Decoder::with_buffer(frame).and_then(|mut decoder| {
        decoder.window_log_max(MAX_WINDOW_LOG)?;
        decoder.take(limit as u64 + 1).read_to_end(&mut bytes)
    });
    match read {
        Ok(length) if length <= limit => Ok(bytes),
        Ok(_) => Err(too_large(limit)),
        Err(error) => Err(damaged(error)),
    }
}

/// A message's payload in compressed form, unless it is short or does not shrink. One that is longer than its reader's
/// `limit` is left alone too, so that the link refuses it as it would any other.
pub fn shrink_payload(payload: &[u8], limit: usize) -> Option<Vec<u8>> {
    ((MIN_BYTES..=limit).contains(&payload.len()) && may_shrink(payload)).then(|| frame::shrink(&[], payload)).flatten()
}

/// Judges a long payload by samples, so that little is spent on one that is compressed or encrypted already.
fn may_shrink(payload: &[u8]) -> bool {
    let mut samples = payload.chunks_exact(SAMPLE_EVERY_BYTES).map(|part| &part[SAMPLE_EVERY_BYTES - SAMPLE_BYTES..]);
    samples.len() < 2 || samples.any(|sample| frame::shrink(&[], sample).is_some())
}

pub fn expand_payload(frame: &[u8], limit: usize) -> Result<Vec<u8>, Reason> {
    frame::expand(&[], frame, limit)
}

fn too_large(limit: usize) -> Reason {
    Reason::new(Code::TOO_LARGE, format!("compressed data expands past its limit of {limit} bytes"))
}

fn damaged(cause: impl Display) -> Reason {
    Reason::new(Code::PROTOCOL, format!("compressed data is damaged: {cause}"))
}

#[cfg(test)]
mod tests;
