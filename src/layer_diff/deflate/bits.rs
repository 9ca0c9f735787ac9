//! Bits in deflate's order, the least significant first.

use std::io::{BufRead, ErrorKind};

use crate::layer_diff::types::Error;

#[derive(Default)]
pub struct BitReader {
    bits: u64,
    count: u32,
}

impl BitReader {
    /// At least 16 bits, with zeros past the end of the input.
    pub fn peek(&mut self, input: &mut impl BufRead) -> Result<u32, Error> {
        while self.count < 16 {
            let bytes = match input.fill_buf() {
                Ok([]) => break,
                Ok(bytes) => &bytes[..bytes.len().min(6)],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error.into()),
            };
            for &byte in bytes {
                self.bits |= u64::from(byte) << self.count;
                self.count += 8;
            }
            let used = bytes.len();
            input.consume(used);
        }
        Ok(self.bits as u32)
    }

    /// Takes up to 16 bits.
    pub fn take(&mut self, input: &mut impl BufRead, count: u32) -> Result<u32, Error> {
        let value = self.peek(input)? & ((1 << count) - 1);
        if count > self.count {
            return Err(Error::Damaged("it ends early"));
        }
        self.count -= count;
        self.bits >>= count;
        Ok(value)
    }

    pub fn align(&mut self, input: &mut impl BufRead) -> Result<(), Error> {
        match self.take(input, self.count % 8)? {
            0 => Ok(()),
            _ => Err(Error::Unsupported("its padding bits are not zero")),
        }
    }

    /// The whole bytes that were read ahead.
    pub fn into_unread(self) -> Vec<u8> {
        self.bits.to_le_bytes()[..self.count as usize / 8].to_vec()
    }
}

#[derive(Default)]
pub struct BitWriter {
    pub bytes: Vec<u8>,
    bits: u32,
    count: u32,
}

impl BitWriter {
    /// Puts up to 16 bits.
    pub fn put(&mut self, value: u32, count: u32) {
        self.bits |= value << self.count;
        self.count += count;
        while self.count >= 8 {
            self.bytes.push(self.bits as u8);
            self.bits >>= 8;
            self.count -= 8;
        }
    }

    pub fn align(&mut self) {
        self.put(0, (8 - self.count) % 8);
    }
}
