//! Splits a deflate stream (RFC 1951) into its text and the choices that its encoder made, and joins them again.
//!
//! Inflaters drop those choices. preflate-rs keeps them, but refuses what pgzip writes, and some of what Go does.

mod bits;
mod format;
mod reader;
mod writer;

pub use format::{Block, MAX_BLOCKS, MAX_MATCH, Match, Tokens, WINDOW_BYTES};
pub use reader::Reader;
pub use writer::Writer;
