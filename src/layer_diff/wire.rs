//! The numbers and fields of a patch. Unlike the codec of messages, these are read from a stream, each with a limit.

use std::io::{ErrorKind, Read};

use super::types::{Error, MAX_PAGES};

/// LEB128.
pub fn put_number(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn number(input: &mut impl Read, max: usize) -> Result<usize, Error> {
    let mut number = 0;
    for shift in [0, 7, 14, 21] {
        let [byte] = array(input)?;
        number |= usize::from(byte & 0x7f) << shift;
        if number > max {
            break;
        } else if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(Error::Damaged("a number is too large"))
}

pub fn put_field(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len());
    out.extend_from_slice(bytes);
}

pub fn field(input: &mut impl Read, max_bytes: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; number(input, max_bytes)?];
    fill(input, &mut bytes).map(|()| bytes)
}

/// Writes ascending page numbers as their differences, which compress to almost nothing.
pub fn put_pages(out: &mut Vec<u8>, pages: &[usize]) {
    put_number(out, pages.len());
    pages.iter().zip([0].iter().chain(pages)).for_each(|(page, previous)| put_number(out, page - previous));
}

pub fn pages(input: &mut impl Read) -> Result<Vec<usize>, Error> {
    let mut page = 0;
    let mut next = |input: &mut _| {
        page += number(input, u32::MAX as usize / MAX_PAGES)?;
        Ok(page)
    };
    (0..number(input, MAX_PAGES)?).map(|_| next(input)).collect()
}

pub fn array<const N: usize>(input: &mut impl Read) -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    fill(input, &mut bytes).map(|()| bytes)
}

pub fn fill(input: &mut impl Read, bytes: &mut [u8]) -> Result<(), Error> {
    input.read_exact(bytes).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => Error::Damaged("it ends early"),
        _ => error.into(),
    })
}
