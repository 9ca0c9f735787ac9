//! Puts new content into the cache.

use super::{
    Cache,
    cache::MEMORY_BYTES,
    format::{Encoder, PIECE_BYTES},
};
use crate::message::{
    Reason,
    content::{ContentRef, Secret},
};

/// Content of up to this size can be served from memory, so it needs no room on the disk.
const FITS_IN_MEMORY_BYTES: u64 = MEMORY_BYTES as u64 * 3 / 4;

pub struct Writer {
    cache: Cache,
    encoder: Encoder,
    /// The size that the cache is known to have room for.
    room: u64,
}

impl Writer {
    /// Fails at once if the cache cannot hold `expected_bytes`. If more come, it fails once those do not fit.
    pub async fn new(cache: &Cache, secret: Secret, expected_bytes: u64) -> Result<Self, Reason> {
        let mut writer = Self { cache: cache.clone(), encoder: Encoder::new(secret), room: FITS_IN_MEMORY_BYTES };
        writer.check_room(expected_bytes).await.map(|()| writer)
    }

    async fn check_room(&mut self, size: u64) -> Result<(), Reason> {
        if size > self.room {
            self.cache.check_room(size).await?;
            self.room = size;
        }
        Ok(())
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Reason> {
        for part in bytes.chunks(PIECE_BYTES) {
            self.encoder.write(part);
            self.store_pieces().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<ContentRef, Reason> {
        let content = self.encoder.finish();
        self.store_pieces().await.map(|()| content)
    }

    async fn store_pieces(&mut self) -> Result<(), Reason> {
        for (digest, piece) in std::mem::take(&mut self.encoder.pieces) {
            self.check_room(self.encoder.size).await?;
            match self.room == FITS_IN_MEMORY_BYTES {
                true => drop(self.cache.put(digest, piece).await),
                false => self.cache.store(digest, piece).await?,
            }
        }
        Ok(())
    }
}
