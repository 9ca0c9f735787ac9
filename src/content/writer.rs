//! Puts new content into the cache.

use super::{Cache, cache::MEMORY_BYTES, format::Encoder};
use crate::message::{
    Reason,
    content::{ContentRef, Secret},
};

pub struct Writer {
    cache: Cache,
    encoder: Encoder,
    /// Small content can be served from memory, so that it needs no room on the disk.
    fits_in_memory: bool,
}

impl Writer {
    /// For up to `size` bytes. Fails at once if the cache cannot hold that many.
    pub async fn new(cache: &Cache, secret: Secret, size: u64) -> Result<Self, Reason> {
        let fits_in_memory = size <= MEMORY_BYTES as u64 * 3 / 4;
        if !fits_in_memory {
            cache.check_room(size).await?;
        }
        Ok(Self { cache: cache.clone(), encoder: Encoder::new(secret), fits_in_memory })
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Reason> {
        for part in bytes.chunks(super::PIECE_BYTES) {
            self.encoder.write(part);
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<ContentRef, Reason> {
        let content = self.encoder.finish();
        self.flush().await.map(|()| content)
    }

    async fn flush(&mut self) -> Result<(), Reason> {
        for (digest, piece) in std::mem::take(&mut self.encoder.pieces) {
            match self.fits_in_memory {
                true => drop(self.cache.put(digest, piece).await),
                false => self.cache.store(digest, piece).await?,
            }
        }
        Ok(())
    }
}
