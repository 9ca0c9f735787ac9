//! One zstd frame that states its length, made only where that pays. Each has a short-lived context of its own.

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use super::{LEVEL, damaged, too_large};
use crate::message::Reason;

/// The frame for `content`, if it saves at least a sixteenth. It may refer to `history`, as if that came just before.
pub(super) fn shrink(history: &[u8], content: &[u8]) -> Option<Vec<u8>> {
    let (mut context, mut frame) = (CCtx::create(), Vec::with_capacity(zstd_safe::compress_bound(content.len())));
    context.set_parameter(CParameter::CompressionLevel(LEVEL)).ok()?;
    context.ref_prefix(history).ok()?;
    context.compress2(&mut frame, content).ok()?;
    (frame.len() < content.len() - content.len() / 16).then_some(frame)
}

/// Refuses a frame by the length that it states, before any memory is spent on it, and then holds it to that length.
pub(super) fn expand(history: &[u8], frame: &[u8], limit: usize) -> Result<Vec<u8>, Reason> {
    let length = zstd_safe::get_frame_content_size(frame).ok().flatten().ok_or_else(|| damaged("it has no length"))?;
    if length > limit as u64 {
        return Err(too_large(limit));
    }
    let (mut context, mut content) = (DCtx::create(), Vec::with_capacity(length as usize));
    let expanded = context.ref_prefix(history).and_then(|_| context.decompress(&mut content, frame));
    expanded.map(|_| content).map_err(|code| damaged(zstd_safe::get_error_name(code)))
}
