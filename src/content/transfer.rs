//! One reader's way through the pieces of some content: from the cache, and else through the fetcher.
//!
//! A transfer ends at its first error. Whatever had arrived is in the cache, so the next one resumes there.

use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{
    Content,
    format::{self, FAN_OUT, Layout, PLAIN_BYTES, TAG_BYTES},
    pins::Pin,
    schedule::MAX_OPEN_ASKS,
};
use crate::message::{
    Code, Reason,
    content::{ContentRef, Digest, PieceRef},
};

#[derive(Clone)]
pub struct Transfer {
    content: Content,
    /// Its place among the transfers that take turns at the fetcher.
    turn: Arc<Mutex<u64>>,
}

impl Transfer {
    pub fn new(content: &Content) -> Self {
        Self { content: content.clone(), turn: Arc::default() }
    }

    async fn fetch(&self, digest: Digest) -> Result<(), Reason> {
        match &self.content.fetcher {
            // It may have arrived while the disk was being searched for it.
            _ if self.content.cache.in_memory(&digest).is_some() => Ok(()),
            Some(fetcher) => {
                let arriving = fetcher.fetch(digest, &mut self.turn.lock());
                arriving.await
            }
            None => Err(Reason::new(Code::NOT_FOUND, "a piece has left the cache that the content comes from")),
        }
    }

    /// Has the piece in the cache, without holding it in memory.
    pub async fn prefetch(self, digest: Digest) -> Result<(), Reason> {
        if self.content.cache.keep(&[digest]).await { Ok(()) } else { self.fetch(digest).await }
    }

    pub async fn ciphertext(&self, digest: Digest) -> Result<Bytes, Reason> {
        loop {
            match self.content.cache.get(digest).await {
                Some(piece) => return Ok(piece),
                None => self.fetch(digest).await?,
            }
        }
    }

    async fn plaintext(&self, piece: &PieceRef, expected_bytes: usize) -> Result<Bytes, Reason> {
        format::decrypt(piece, &self.ciphertext(piece.digest).await?, expected_bytes)
    }

    /// The pieces that one piece of the lowest index lists: [`FAN_OUT`] of them, from `group * FAN_OUT` on.
    pub async fn group(&self, content: ContentRef, group: u64) -> Result<Vec<PieceRef>, Reason> {
        let (layout, mut pieces) = (Layout::of(content.size), vec![content.top]);
        for level in (1..=layout.depth()).rev() {
            let number = group / FAN_OUT.pow(level - 1);
            let piece = pieces[(number % FAN_OUT) as usize];
            self.clone().prefetch(piece.digest).await?;
            let index = self.plaintext(&piece, layout.piece_bytes(level, number)).await?;
            pieces = format::entries(&index).collect();
        }
        Ok(pieces)
    }

    /// Pins each piece of the content and of its index. It needs the index, but not the rest.
    pub async fn pin(&self, content: ContentRef) -> Result<Pin, Reason> {
        let (layout, mut pieces) = (Layout::of(content.size), vec![content.top]);
        let mut pin = Pin::new(self.content.cache.pins());
        for level in (0..=layout.depth()).rev() {
            for (number, piece) in std::mem::take(&mut pieces).into_iter().enumerate() {
                let length = layout.piece_bytes(level, number as u64);
                pin.add(piece.digest, length + TAG_BYTES);
                if level > 0 {
                    pieces.extend(format::entries(&self.plaintext(&piece, length).await?));
                }
            }
        }
        Ok(pin)
    }

    /// Each piece from the number `first` on, with its number, once it is in the cache.
    pub fn arrivals(self, content: ContentRef, first: u64) -> impl Stream<Item = Result<(u64, PieceRef), Reason>> {
        let (groups, transfer) = (first / FAN_OUT..Layout::of(content.size).pieces().div_ceil(FAN_OUT), self.clone());
        let numbered = stream::iter(groups).then(move |group| {
            let transfer = transfer.clone();
            async move {
                let pieces = (group * FAN_OUT..).zip(transfer.group(content, group).await?);
                Ok::<_, Reason>(stream::iter(pieces.filter(move |(number, _)| *number >= first).map(Ok)))
            }
        });
        let prefetch = move |(number, piece): (u64, PieceRef)| {
            let arriving = self.clone().prefetch(piece.digest);
            async move { arriving.await.map(|()| (number, piece)) }
        };
        numbered.try_flatten().map_ok(prefetch).try_buffered(MAX_OPEN_ASKS)
    }

    pub fn read(self, content: ContentRef, offset: u64) -> impl Stream<Item = Result<Bytes, Reason>> {
        self.clone().arrivals(content, offset / PLAIN_BYTES as u64).and_then(move |(number, piece)| {
            let transfer = self.clone();
            async move {
                let bytes = transfer.plaintext(&piece, Layout::of(content.size).piece_bytes(0, number)).await?;
                Ok(bytes.slice((offset.saturating_sub(number * PLAIN_BYTES as u64) as usize).min(bytes.len())..))
            }
        })
    }
}
