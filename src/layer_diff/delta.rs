//! Compresses a text with zstd, which may copy from a prefix that both sides have.

use std::io::{Read, Write};

use zstd::zstd_safe::{DCtx, compress_bound};

use super::{types::Error, wire};

const LEVEL: i32 = 7;
/// Reaches from the end of a segment to the start of the longest prefix.
const WINDOW_LOG: u32 = 22;

pub fn compress(text: &[u8], prefix: &[u8]) -> Result<Vec<u8>, Error> {
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), LEVEL, prefix)?;
    encoder.set_pledged_src_size(Some(text.len() as u64))?;
    encoder.window_log(WINDOW_LOG)?;
    // The ordinary search looks at only the latest few places where a string occurred.
    encoder.long_distance_matching(true)?;
    encoder.include_checksum(true)?;
    encoder.write_all(text)?;
    Ok(encoder.finish()?)
}

/// Reads a field of the patch, and decompresses it.
pub fn read(patch: &mut impl Read, prefix: &[u8], max_bytes: usize) -> Result<Vec<u8>, Error> {
    let frame = wire::field(patch, compress_bound(max_bytes))?;
    let (mut context, mut text) = (DCtx::create(), Vec::with_capacity(max_bytes));
    context
        .ref_prefix(prefix)
        .and_then(|_| context.decompress(&mut text, &frame))
        .map_err(|_| Error::Damaged("a segment fails its checksum, or was made from another base"))?;
    Ok(text)
}
