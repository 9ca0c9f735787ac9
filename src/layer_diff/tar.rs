//! Hides what a rebuild changes in every tar header, which would otherwise be most of a patch for small files.
//!
//! A modification time becomes its XOR with the one before, and a checksum its XOR with the right one. Both are then
//! mostly zero. This is reversible on any bytes, so the archive is not parsed, and need not be valid.

use std::ops::Range;

const BLOCK_BYTES: usize = 512;
const MTIME: Range<usize> = 136..148;
const CHECKSUM: Range<usize> = 148..156;
const MAGIC: Range<usize> = 257..262;

pub fn mask(text: &mut [u8]) {
    let mut previous = vec![0; MTIME.len()];
    for header in headers(text) {
        toggle_checksum(header);
        xor(&mut header[MTIME], &previous);
        xor(&mut previous, &header[MTIME]);
    }
}

pub fn unmask(text: &mut [u8]) {
    let mut previous = vec![0; MTIME.len()];
    for header in headers(text) {
        xor(&mut header[MTIME], &previous);
        previous.copy_from_slice(&header[MTIME]);
        toggle_checksum(header);
    }
}

fn headers(text: &mut [u8]) -> impl Iterator<Item = &mut [u8; BLOCK_BYTES]> {
    text.as_chunks_mut().0.iter_mut().filter(|block| &block[MAGIC] == b"ustar")
}

fn toggle_checksum(header: &mut [u8]) {
    let bytes = header[..CHECKSUM.start].iter().chain(b"        ").chain(&header[CHECKSUM.end..]);
    let sum: u32 = bytes.map(|&byte| u32::from(byte)).sum();
    xor(&mut header[CHECKSUM], format!("{sum:06o}\0 ").as_bytes());
}

fn xor(bytes: &mut [u8], mask: &[u8]) {
    bytes.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}
