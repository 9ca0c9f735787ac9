//! Reads the files that users write, as their editors and shells really save them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::message::limits::MIB;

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
    decode(&bytes).ok_or_else(|| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

pub fn decode(bytes: &[u8]) -> Option<String> {
    // Windows PowerShell writes UTF-16 for `>`.
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok(),
        _ => None,
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.to_owned(),
    };
    (!text.contains('\0')).then(|| text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let saved: [&[u8]; 5] =
            [b"a\nb", b"\xef\xbb\xbfa\r\nb", b"a\rb", b"\xff\xfea\0\r\0\n\0b\0", b"\xfe\xff\0a\0\n\0b"];
        for bytes in saved {
            assert_eq!(decode(bytes).as_deref(), Some("a\nb"), "{bytes:?}");
        }
        assert_eq!([b"caf\xe9", b"a\0b\0"].map(|bytes| decode(bytes)), [None, None]);
    }
}
