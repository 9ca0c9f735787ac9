//! What the parts of the module share.

use std::{io, path::PathBuf};

use crate::limits::{KIB, MIB};

/// Of uncompressed text. pgzip starts afresh at the same interval, and its model relies on that.
pub const SEGMENT_BYTES: usize = MIB;
/// The unit in which a segment refers to the base.
pub const PAGE_BYTES: usize = 16 * KIB;
/// Of one segment.
pub const MAX_PAGES: usize = 3 * SEGMENT_BYTES / PAGE_BYTES;

/// Where the uncompressed base is kept, in one unnamed file, for the length of a call.
#[derive(Clone, Debug)]
pub struct Scratch {
    pub dir: PathBuf,
    pub max_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the layer cannot be rebuilt from a patch: {0}")]
    Unsupported(&'static str),
    #[error("the patch would be larger than its limit")]
    PatchTooLarge,
    #[error("the uncompressed base layer needs more than the {0} bytes of scratch space")]
    ScratchFull(u64),
    #[error("the patch has version {0}, which this release cannot read")]
    Version(u8),
    #[error("the patch gives a layer of another size than expected")]
    WrongSize,
    #[error("the layer or its patch is damaged: {0}")]
    Damaged(&'static str),
    #[error("cannot read the base layer: {0}")]
    Base(#[source] io::Error),
    #[error("cannot use the scratch directory: {0}")]
    Scratch(#[source] io::Error),
    #[error("cannot read or write the layer or its patch: {0}")]
    Io(#[from] io::Error),
}
