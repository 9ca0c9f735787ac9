//! Compresses what a link takes from a pipe, and expands what it has brought.
//!
//! Both happen only as bytes are read. So whatever waits for a slow link makes one block, and whatever waits for a slow
//! reader stays compressed, and holds back its sender.

use std::{
    io::IoSlice,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};

use super::{Direction, Pipe, Shared};
use crate::{
    compression::{Decoder, Encoder, Output},
    message::Reason,
};

enum Codec {
    Encoder(Encoder),
    Decoder(Decoder),
}

/// Stands between the bytes that were written in one direction and their reader.
pub(super) struct Filter {
    codec: Codec,
    output: Output,
}

impl Pipe {
    /// Keeps the stream from being compressed, if it has not been sent yet. It is for one that is likely to be
    /// encrypted already, or that mixes the data of several parties.
    pub fn skip_compression(&self) {
        self.shared.lock().skips_compression = true;
    }

    pub fn skips_compression(&self) -> bool {
        self.shared.lock().skips_compression
    }

    pub fn is_compressed(&self) -> bool {
        self.shared.lock().directions[1 - self.side].filter.is_some()
    }

    /// For the end that is about to be given to a link.
    pub fn compress_for_link(&self) {
        self.shared.lock().compress(self.side);
    }

    /// For the end that a link has given out, before anything is read from it or written to it.
    pub fn expand_from_link(&self) {
        self.shared.lock().compress(1 - self.side);
    }

    /// [`Pipe::poll_write_to`] for a compressed stream.
    pub(super) fn poll_write_expanded(
        &self,
        cx: &mut Context<'_>,
        write: impl FnOnce(&mut Context<'_>, &[IoSlice<'_>]) -> Poll<Result<usize, Reason>>,
    ) -> Poll<Result<bool, Reason>> {
        let Some(mut chunk) = ready!(self.poll_take(cx, usize::MAX))? else { return Poll::Ready(Ok(false)) };
        let outcome = write(cx, &[IoSlice::new(&chunk)]);
        chunk.advance(if let Poll::Ready(Ok(written)) = outcome { written } else { 0 });
        // The filter is gone if a reset has discarded the bytes meanwhile.
        if let Some(filter) = &mut self.shared.lock().directions[1 - self.side].filter {
            filter.output.bytes = chunk;
        }
        outcome.map_ok(|_| true)
    }
}

impl Shared {
    fn compress(&mut self, link: usize) {
        for (writer, codec) in
            [(link, Codec::Decoder(Decoder::default())), (1 - link, Codec::Encoder(Encoder::default()))]
        {
            let earlier = self.directions[writer].filter.replace(Box::new(Filter { codec, output: Output::default() }));
            assert!(earlier.is_none(), "a stream that came over a link needs a pipe of its own to leave over another");
        }
    }

    /// Readies the next bytes for `reader`. A block that cannot be expanded resets both ends, even finished ones.
    pub(super) fn run_filter(&mut self, reader: usize) {
        if let Err(reason) = self.directions[1 - reader].run_filter() {
            self.left = Some(reason);
            self.directions.iter_mut().for_each(|direction| direction.finished = false);
            self.discard_after_leaving(reader);
        }
    }
}

impl Direction {
    /// Afterwards, bytes are unread only if some can be taken.
    fn run_filter(&mut self) -> Result<(), Reason> {
        let Some(mut filter) = self.filter.take_if(|it| it.output.bytes.is_empty() && it.output.verbatim == 0) else {
            return Ok(());
        };
        let take = |max| if self.unread > 0 { self.take_written(max) } else { Bytes::new() };
        filter.output = match &mut filter.codec {
            Codec::Encoder(encoder) => encoder.encode(take),
            Codec::Decoder(decoder) => {
                let output = decoder.decode(take)?;
                if self.finished && self.unread == 0 {
                    decoder.check_end()?;
                }
                output
            }
        };
        self.filter = Some(filter);
        Ok(())
    }

    /// Whether `take` would give any bytes.
    pub(super) fn is_readable(&self) -> bool {
        match &self.filter {
            Some(filter) => !filter.output.bytes.is_empty() || (filter.output.verbatim > 0 && self.unread > 0),
            None => self.unread > 0,
        }
    }

    /// Up to `max` bytes for the reader.
    pub(super) fn take(&mut self, max: usize) -> Bytes {
        let Some(Filter { output, .. }) = self.filter.as_deref_mut() else { return self.take_written(max) };
        if !output.bytes.is_empty() {
            return output.bytes.split_to(max.min(output.bytes.len()));
        }
        let max = max.min(output.verbatim);
        let chunk = self.take_written(max);
        self.filter.iter_mut().for_each(|filter| filter.output.verbatim -= chunk.len());
        chunk
    }
}

#[cfg(test)]
mod tests;
