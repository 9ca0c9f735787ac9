//! Patches that turn one layer of an image into another, bit for bit.
//!
//! Two gzip files share almost no bytes, however alike their contents. So a patch holds the difference between the
//! uncompressed texts, and a recipe for compressing the target's text exactly as it was. Both sides work on one segment
//! of that text at a time, and keep the base's text on disk.
//!
//! ```text
//! patch   = version, field(gzip header, or nothing for a plain tar), segment..., gzip trailer
//! segment = field(zstd(page numbers, recipe)), field(zstd(text, with those pages of the base as its prefix))
//! ```
//!
//! A field is a length and that many bytes. The first segment that is not full is the last.

mod base;
mod deflate;
mod delta;
mod encoder;
mod gzip;
mod index;
mod recipe;
mod tar;
#[cfg(test)]
mod tests;
mod types;
mod wire;

use std::io::{BufReader, Read, Write};

use base::Base;
use index::Index;
use recipe::Recipes;
use types::SEGMENT_BYTES;
pub use types::{Error, Scratch};

/// Must change with anything that `rebuild` computes, including what the models in `encoder` predict.
const VERSION: u8 = 1;

/// Writes the patch from `base` to `target`, and gives up at the first segment that would pass `max_patch_bytes`, or
/// that takes either layer's uncompressed text past `max_text_bytes`.
pub fn diff(
    base: impl Read,
    target: impl Read,
    patch: impl Write,
    max_patch_bytes: u64,
    max_text_bytes: u64,
    scratch: &Scratch,
) -> Result<(), Error> {
    let mut patch = Limited { output: patch, room: max_patch_bytes, error: || Error::PatchTooLarge };
    let (format, mut target) = gzip::sniff(target)?;
    let header = match format {
        gzip::Format::Gzip => gzip::read_header(&mut target)?,
        gzip::Format::Zstd => return Err(Error::Unsupported("it is compressed with zstd")),
        gzip::Format::Plain => Vec::new(),
    };
    let mut bytes = vec![VERSION];
    wire::put_field(&mut bytes, &header);
    patch.write(&bytes)?;

    let base = Base::unpack(base, max_text_bytes, scratch)?;
    let (index, mut text_room) = (Index::new(&base)?, max_text_bytes);
    let mut gzip = (!header.is_empty()).then(|| (deflate::Reader::default(), Recipes::default()));
    loop {
        let (mut text, mut recipe, mut head) = (Vec::new(), Vec::new(), Vec::new());
        if let Some((reader, recipes)) = &mut gzip {
            let tokens;
            (text, tokens) = reader.read_segment(&mut target)?;
            recipe = recipes.encode(&text, &tokens);
        } else {
            target.by_ref().take(SEGMENT_BYTES as u64).read_to_end(&mut text)?;
        }
        text_room = text_room.checked_sub(text.len() as u64).ok_or(Error::Unsupported("it expands too far"))?;
        tar::mask(&mut text);
        let pages = index.pages_like(&text);
        wire::put_pages(&mut head, &pages);
        head.append(&mut recipe);
        bytes.clear();
        wire::put_field(&mut bytes, &delta::compress(&head, &[])?);
        wire::put_field(&mut bytes, &delta::compress(&text, &base.read_pages(&pages)?)?);
        patch.write(&bytes)?;
        if text.len() < SEGMENT_BYTES {
            break;
        }
    }
    if let Some((reader, _)) = gzip {
        patch.write(&gzip::read_trailer(reader.into_unread().as_slice().chain(target))?)?;
    }
    Ok(patch.output.flush()?)
}

/// Writes the target of a patch, and never more than `target_bytes`. The caller must still check its digest.
pub fn rebuild(
    base: impl Read,
    patch: impl Read,
    target: impl Write,
    target_bytes: u64,
    scratch: &Scratch,
) -> Result<(), Error> {
    let mut target = Limited { output: target, room: target_bytes, error: || Error::WrongSize };
    let mut patch = BufReader::new(patch);
    let [version] = wire::array(&mut patch)?;
    if version != VERSION {
        return Err(Error::Version(version));
    }
    let header = wire::field(&mut patch, gzip::MAX_HEADER_BYTES)?;
    target.write(&header)?;

    // Whoever made the patch has bounded the base.
    let base = Base::unpack(base, u64::MAX, scratch)?;
    let mut gzip = (!header.is_empty()).then(|| (deflate::Writer::default(), Recipes::default()));
    loop {
        let head = delta::read(&mut patch, &[], recipe::MAX_BYTES)?;
        let mut head = head.as_slice();
        let prefix = base.read_pages(&wire::pages(&mut head)?)?;
        let mut text = delta::read(&mut patch, &prefix, SEGMENT_BYTES)?;
        tar::unmask(&mut text);
        match &mut gzip {
            Some((writer, recipes)) => target.write(&writer.write_segment(&text, &recipes.decode(&text, head)?)?)?,
            None => target.write(&text)?,
        }
        if text.len() < SEGMENT_BYTES {
            break;
        }
    }
    if gzip.is_some() {
        target.write(&wire::array::<{ gzip::TRAILER_BYTES }>(&mut patch)?)?;
    }
    if target.room > 0 {
        return Err(Error::WrongSize);
    }
    Ok(target.output.flush()?)
}

struct Limited<W> {
    output: W,
    room: u64,
    error: fn() -> Error,
}

impl<W: Write> Limited<W> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or_else(self.error)?;
        Ok(self.output.write_all(bytes)?)
    }
}
