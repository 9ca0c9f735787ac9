//! Deflates with the tokens that it is given. Whether a match is true of the text is left to the layer's digest.

use super::{
    bits::{BitReader, BitWriter},
    format::{Code, DISTANCES, END_OF_BLOCK, Header, LENGTHS, Tokens},
};
use crate::layer_diff::types::{Error, SEGMENT_BYTES};

const MISFIT: Error = Error::Damaged("a recipe does not fit its text");

#[derive(Default)]
pub struct Writer {
    bits: BitWriter,
    /// Of the current block, unless it is stored.
    codes: Option<[Code; 2]>,
    /// How much of the next segment the last match has covered.
    overhang: usize,
}

impl Writer {
    pub fn write_segment(&mut self, text: &[u8], tokens: &Tokens) -> Result<Vec<u8>, Error> {
        let (mut blocks, mut matches) = (tokens.blocks.iter().peekable(), tokens.matches.iter().peekable());
        let mut at = self.overhang;
        loop {
            while let Some(block) = blocks.next_if(|block| block.at == at) {
                self.end_block()?;
                self.start_block(&block.header)?;
            }
            let Some(&byte) = text.get(at) else { break };
            match (&self.codes, matches.next_if(|it| it.at as usize == at)) {
                (None, None) => self.bits.put(byte.into(), 8),
                (None, Some(_)) => return Err(MISFIT),
                (Some([literals, _]), None) => put_symbol(&mut self.bits, literals, byte.into())?,
                (Some([literals, distances]), Some(found)) => {
                    put_value(&mut self.bits, &literals[END_OF_BLOCK + 1..], &LENGTHS, found.length)?;
                    put_value(&mut self.bits, distances, &DISTANCES, found.distance)?;
                    at += usize::from(found.length) - 1;
                }
            }
            at += 1;
        }
        if blocks.next().is_some() || matches.next().is_some() {
            return Err(MISFIT);
        }
        self.overhang = at - text.len();
        if text.len() < SEGMENT_BYTES {
            self.end_block()?;
            self.bits.align();
        }
        Ok(std::mem::take(&mut self.bits.bytes))
    }

    fn start_block(&mut self, mut header: &[u8]) -> Result<(), Error> {
        let mut source = BitReader::default();
        let copy = |count| source.take(&mut header, count).inspect(|&bits| self.bits.put(bits, count));
        self.codes = Header::parse(copy)?.codes;
        if self.codes.is_none() {
            let length = source.take(&mut header, 16)?;
            self.bits.align();
            self.bits.put(length, 16);
            self.bits.put(length ^ 0xffff, 16);
        }
        Ok(())
    }

    fn end_block(&mut self) -> Result<(), Error> {
        self.codes.take().map_or(Ok(()), |[literals, _]| put_symbol(&mut self.bits, &literals, END_OF_BLOCK))
    }
}

fn put_symbol(out: &mut BitWriter, code: &[(u32, u32)], symbol: usize) -> Result<(), Error> {
    let Some(&(bits, count @ 1..)) = code.get(symbol) else { return Err(MISFIT) };
    out.put(bits, count);
    Ok(())
}

fn put_value(out: &mut BitWriter, code: &[(u32, u32)], ranges: &[(u16, u32)], value: u16) -> Result<(), Error> {
    let Some(symbol) = ranges.partition_point(|&(least, _)| least <= value).checked_sub(1) else { return Err(MISFIT) };
    let (least, extra_bits) = ranges[symbol];
    put_symbol(out, code, symbol)?;
    out.put((value - least).into(), extra_bits);
    Ok(())
}
