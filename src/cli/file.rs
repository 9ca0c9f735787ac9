//! Reads the files that users write, as their editors and shells really save them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::limits::MIB;

const MAX_TEXT_BYTES: usize = MIB;

/// All of `source`, or `None` if it has more than `limit` bytes.
pub fn read_up_to(source: impl Read, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= limit).then_some(bytes))
}

/// The text, without a byte order mark and with `\n` for every line end.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = read_up_to(File::open(path)?, MAX_TEXT_BYTES)?;
    let bytes = bytes.ok_or_else(|| io::Error::other("it is larger than 1 MiB; check that it is the right file"))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
