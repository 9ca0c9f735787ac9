//! Reads the files that users write, as their editors and shells really save them.

use std::{
    collections::HashSet,
    fs::{DirEntry, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use crate::{identity::external, limits::MIB};

const MAX_TEXT_BYTES: usize = MIB;

/// All of `source`, or `None` if it has more than `limit` bytes.
pub fn read_up_to(source: impl Read, limit: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= limit).then_some(bytes))
}

/// The text, without a byte order mark and with `\n` for every line end.
pub fn read_text(path: &Path) -> io::Result<String> {
    read_text_up_to(File::open(path)?, MAX_TEXT_BYTES)
}

/// [`read_text`] from any source. It is UTF-8, or UTF-16 with a byte order mark, as PowerShell and Excel write that.
pub fn read_text_up_to(source: impl Read, limit: usize) -> io::Result<String> {
    let too_large = || format!("it is larger than {} MiB; check that it is the right file", limit / MIB);
    let bytes = read_up_to(source, limit)?.ok_or_else(|| io::Error::other(too_large()))?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    if is_damaged || text.contains('\0') {
        let line = text.split(['\0', char::REPLACEMENT_CHARACTER]).next().unwrap_or_default().split('\n').count();
        return Err(io::Error::other(format!("it is not UTF-8 text, from line {line}; save it as UTF-8")));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The PEM text of a `--ca-file`.
pub fn read_authorities(path: &Path) -> Result<String, String> {
    let text = read_text(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    external::check_authorities(&text).map(|()| text).map_err(|fault| format!("{} {fault}", path.display()))
}

/// Every file in a folder and below it, in the order of their names. Hidden ones, such as `.git`, are left out.
pub fn files_below(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut unread, mut seen) = (Vec::new(), vec![folder.to_owned()], HashSet::new());
    while let Some(path) = unread.pop() {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        if !path.is_dir() {
            files.push(path);
        // A link may lead back to a folder above it.
        } else if seen.insert(path.canonicalize().map_err(named)?) {
            let mut entries = path.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>).map_err(named)?;
            entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            entries.sort_by_cached_key(DirEntry::file_name);
            unread.extend(entries.iter().rev().map(DirEntry::path));
        }
    }
    Ok(files)
}
