//! Compression with zstd. No two messages or streams share a context, and what is expanded has a bound.

use std::io::Read;

use crate::message::{Code, Reason};

const LEVEL: i32 = 3;
/// The most history that a frame may ask its reader to keep: 2 MiB, which is what [`LEVEL`] uses.
const MAX_WINDOW_LOG: u32 = 21;

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(bytes, LEVEL).expect("the level is valid, and the buffer fits the worst case")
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
        Ok(_) => Err(Reason::new(Code::TOO_LARGE, format!("compressed data expands past its limit of {limit} bytes"))),
        Err(error) => Err(Reason::new(Code::PROTOCOL, format!("compressed data is damaged: {error}"))),
    }
}
