//! The base layer's text in a temporary file, so that a segment can refer to any part of it.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::fs::FileExt,
};

use super::{
    gzip::{self, Format},
    tar,
    types::{Error, PAGE_BYTES, SEGMENT_BYTES, Scratch},
};

/// 8 MiB, which zstd's levels up to 19 keep to. The window is held in memory.
const MAX_ZSTD_WINDOW_LOG: u32 = 23;

pub struct Base {
    file: File,
    bytes: u64,
}

impl Base {
    pub fn unpack(layer: impl Read, max_text_bytes: u64, scratch: &Scratch) -> Result<Self, Error> {
        let mut layer: Box<dyn Read> = match gzip::sniff(layer).map_err(Error::Base)? {
            (Format::Gzip, layer) => Box::new(flate2::bufread::MultiGzDecoder::new(layer)),
            (Format::Plain, layer) => Box::new(layer),
            (Format::Zstd, layer) => {
                let mut decoder = zstd::Decoder::with_buffer(layer).map_err(Error::Base)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG).map_err(Error::Base)?;
                Box::new(decoder)
            }
        };
        let mut file = tempfile::tempfile_in(&scratch.dir).map_err(Error::Scratch)?;
        let (mut text, mut bytes) = (Vec::new(), 0);
        loop {
            text.clear();
            bytes += layer.by_ref().take(SEGMENT_BYTES as u64).read_to_end(&mut text).map_err(Error::Base)? as u64;
            if bytes > max_text_bytes {
                return Err(Error::Unsupported("its base expands too far"));
            }
            if bytes > scratch.max_bytes {
                return Err(Error::ScratchFull(scratch.max_bytes));
            }
            tar::mask(&mut text);
            file.write_all(&text).map_err(Error::Scratch)?;
            if text.len() < SEGMENT_BYTES {
                return Ok(Self { file, bytes });
            }
        }
    }

    pub fn page_count(&self) -> usize {
        self.bytes.div_ceil(PAGE_BYTES as u64) as usize
    }

    pub fn read_pages(&self, pages: &[usize]) -> Result<Vec<u8>, Error> {
        let mut text = Vec::with_capacity(pages.len() * PAGE_BYTES);
        for &page in pages {
            let (offset, start) = (page as u64 * PAGE_BYTES as u64, text.len());
            let rest = self.bytes.checked_sub(offset).ok_or(Error::Damaged("it was made from a larger base"))?;
            text.resize(start + rest.min(PAGE_BYTES as u64) as usize, 0);
            self.file.read_exact_at(&mut text[start..], offset).map_err(Error::Scratch)?;
        }
        Ok(text)
    }
}
