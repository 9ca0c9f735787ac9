//! Tells a layer's compression from its first bytes, and reads what gzip puts around a deflate stream (RFC 1952).

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::{types::Error, wire};
use crate::limits::KIB;

pub const MAX_HEADER_BYTES: usize = 128 * KIB;
pub const TRAILER_BYTES: usize = 8;

const HAS_CRC: u8 = 2;
const HAS_EXTRA: u8 = 4;
const HAS_NAME: u8 = 8;
const HAS_COMMENT: u8 = 16;

pub enum Format {
    Gzip,
    Zstd,
    Plain,
}

/// The format, and the whole layer again.
pub fn sniff(mut layer: impl Read) -> io::Result<(Format, BufReader<impl Read>)> {
    let mut magic = Vec::new();
    layer.by_ref().take(4).read_to_end(&mut magic)?;
    let format = match magic[..] {
        [0x1f, 0x8b, 8, _] => Format::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Format::Zstd,
        _ => Format::Plain,
    };
    Ok((format, BufReader::with_capacity(64 * KIB, Cursor::new(magic).chain(layer))))
}

pub fn read_header(layer: impl BufRead) -> Result<Vec<u8>, Error> {
    let layer = &mut layer.take(MAX_HEADER_BYTES as u64);
    let mut header = wire::array::<10>(layer)?.to_vec();
    let flags = header[3];
    if flags & HAS_EXTRA != 0 {
        let length = wire::array(layer)?;
        let mut extra = vec![0; u16::from_le_bytes(length).into()];
        wire::fill(layer, &mut extra)?;
        header.extend(length.into_iter().chain(extra));
    }
    for _ in 0..(flags & (HAS_NAME | HAS_COMMENT)).count_ones() {
        layer.read_until(0, &mut header)?;
    }
    if flags & HAS_CRC != 0 {
        header.extend(wire::array::<2>(layer)?);
    }
    if layer.limit() == 0 {
        return Err(Error::Unsupported("its gzip header is too long"));
    }
    Ok(header)
}

pub fn read_trailer(mut rest: impl Read) -> Result<[u8; TRAILER_BYTES], Error> {
    let trailer = wire::array(&mut rest)?;
    match io::copy(&mut rest.take(1), &mut io::sink())? {
        0 => Ok(trailer),
        _ => Err(Error::Unsupported("it goes on after its first gzip member")),
    }
}
