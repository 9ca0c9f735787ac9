//! Whatever is large travels as content: in encrypted pieces that are named by their SHA-256, and that each process
//! fetches from its parent and keeps in its cache.
//!
//! So a piece crosses each link once, and a transfer resumes wherever it was broken off. Only [`disk`] and a [`Source`]
//! touch a file or a clock, so the simulator runs all the rest. `docs/protocol.md` gives the format.

mod blocking;
mod cache;
mod disk;
mod fetcher;
mod format;
mod metrics;
mod pins;
mod schedule;
mod serve;
#[cfg(test)]
mod tests;
mod transfer;
mod writer;

use std::{convert::Infallible, future::ready, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

#[cfg(any(test, feature = "bench"))]
pub use self::cache::Storage;
pub use self::{
    cache::Cache, disk::scratch, fetcher::Source, format::PIECE_BYTES, metrics::Metrics, pins::Pin, writer::Writer,
};
use self::{
    disk::Disk,
    fetcher::Fetcher,
    format::{FAN_OUT, Layout, PLAIN_BYTES},
    transfer::Transfer,
};
use crate::{
    admission::Budget,
    compression,
    limits::MIB,
    message::{
        Code, Reason,
        content::{ContentRef, Digest, Secret},
    },
};

/// The cache's memory is given back once it has gone unused for between one and two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// A process's cache, and the way to what that lacks.
#[derive(Clone)]
pub struct Content {
    cache: Cache,
    /// `None` where content begins.
    fetcher: Option<Fetcher>,
    /// Pieces that wait for a child's link.
    unsent: Budget,
}

impl Content {
    /// With its cache in `data_dir`, and no source. Needs a tokio runtime, and a call of [`Cache::trim`].
    pub fn open(data_dir: &Path, cache_bytes: u64, metrics: Metrics) -> Self {
        let cache = Cache::new(Arc::new(Disk::open(data_dir, cache_bytes, metrics.cache_bytes.clone())), metrics);
        let swept = cache.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                swept.sweep();
            }
        });
        Self::new(cache)
    }

    pub fn new(cache: Cache) -> Self {
        Self { cache, fetcher: None, unsent: Budget::bytes("content on its way to children", 32 * MIB) }
    }

    /// The same cache, which `source` fills for as long as the future is polled.
    pub fn with_source<S: Source>(&self, source: S) -> (Self, impl Future<Output = Infallible> + use<S>) {
        let fetcher = Fetcher::default();
        (Self { fetcher: Some(fetcher.clone()), ..self.clone() }, fetcher.run(self.cache.clone(), source))
    }

    /// The same cache, and nothing more.
    pub fn local(&self) -> Self {
        Self { fetcher: None, ..self.clone() }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Limits what is fetched, for this process and for those below it together.
    pub fn set_rate(&self, bytes_per_second: Option<u64>) {
        self.fetcher.iter().for_each(|fetcher| fetcher.set_rate(bytes_per_second));
    }

    /// An error is `NO_PATH` if trying again may do, and `NOT_FOUND` if the content must first be published again.
    pub fn read(&self, content: ContentRef, offset: u64) -> BoxStream<'static, Result<Bytes, Reason>> {
        Transfer::new(self).read(content, offset).boxed()
    }

    /// Brings all of the content into the cache.
    pub async fn prefetch(&self, content: ContentRef) -> Result<(), Reason> {
        Transfer::new(self).arrivals(content, 0).boxed().try_for_each(|_| ready(Ok(()))).await
    }

    /// Keeps the cache from evicting the content, also the pieces that come later. Its index is fetched for that.
    pub async fn pin(&self, content: ContentRef) -> Result<Pin, Reason> {
        Transfer::new(self).pin(content).await
    }

    pub fn is_pinned(&self, content: ContentRef) -> bool {
        self.cache.pins().lock().bytes_of(&content.top.digest).is_some()
    }

    /// How much of the content is on the disk.
    pub async fn held_bytes(&self, content: ContentRef) -> u64 {
        let stored = |group: Result<_, _>| self.cache.count_stored(group.unwrap_or_default());
        let held = self.groups(content).then(stored).fold(0, |sum, count| ready(sum + count as u64)).await;
        if held == Layout::of(content.size).pieces() { content.size } else { held * PLAIN_BYTES as u64 }
    }

    /// Whether all of the content is in the cache, from which it is then evicted last.
    pub async fn keep(&self, content: ContentRef) -> bool {
        let mut groups = self.groups(content);
        while let Some(group) = groups.next().await {
            let Ok(digests) = group else { return false };
            if !self.cache.keep(&digests).await {
                return false;
            }
        }
        true
    }

    /// The digests of the content's pieces, as far as the cache has its index.
    fn groups(&self, content: ContentRef) -> BoxStream<'static, Result<Vec<Digest>, Reason>> {
        let (transfer, groups) = (Transfer::new(&self.local()), Layout::of(content.size).pieces().div_ceil(FAN_OUT));
        let digests = move |group| {
            let transfer = transfer.clone();
            async move { Ok(transfer.group(content, group).await?.iter().map(|piece| piece.digest).collect()) }
        };
        futures::stream::iter(0..groups).then(digests).boxed()
    }

    /// Makes content of a value that fits in memory, as it is.
    pub async fn write(&self, secret: Secret, bytes: &[u8]) -> Result<ContentRef, Reason> {
        let mut writer = Writer::new(&self.cache, secret, bytes.len() as u64).await?;
        writer.write(bytes).await?;
        writer.finish().await
    }

    /// The same, compressed.
    pub async fn publish(&self, secret: Secret, bytes: &[u8]) -> Result<ContentRef, Reason> {
        self.write(secret, &compression::compress(bytes)).await
    }

    /// The reverse of [`Content::publish`], for a value of up to `limit` bytes.
    pub async fn load(&self, content: ContentRef, limit: usize) -> Result<Bytes, Reason> {
        // What does not shrink grows by far less than this.
        if content.size > (limit + limit / 64 + PIECE_BYTES) as u64 {
            return Err(Reason::new(Code::TOO_LARGE, format!("the content is past its limit of {limit} bytes")));
        }
        let (mut compressed, mut pieces) = (Vec::with_capacity(content.size as usize), self.read(content, 0));
        while let Some(piece) = pieces.try_next().await? {
            compressed.extend_from_slice(&piece);
        }
        compression::decompress(&compressed, limit).map(Bytes::from)
    }
}
