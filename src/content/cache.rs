//! The pieces that a process holds: on its disk, and the latest of them in memory too.
//!
//! Memory carries a piece from its arrival to its readers, so a process whose disk is full still passes content on.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tracing::{info, warn};

use super::{Metrics, pins::Pins};
use crate::{
    limits::MIB,
    message::{Reason, codec, content::Digest},
    store::checksummed::{self, Format},
};

/// Room for the largest body of a task, and for what a fetcher has asked for ahead.
pub const MEMORY_BYTES: usize = 12 * MIB;
/// Charged for each piece in memory beside its bytes.
const ENTRY_COST_BYTES: usize = 256;
const MEMO: Format = Format { kind: "memo", version: 1 };

/// Files by name, of which any may be damaged at any time, or evicted unless it is pinned. The simulator has its own.
pub trait Storage: Send + Sync {
    fn read(&self, name: Digest) -> BoxFuture<'static, Option<Bytes>>;
    fn write(&self, name: Digest, bytes: Bytes) -> BoxFuture<'static, Result<(), Reason>>;
    fn remove(&self, name: Digest) -> BoxFuture<'static, ()>;
    /// How many of `names` it has. With `is_use`, they are evicted last.
    fn count(&self, names: Vec<Digest>, is_use: bool) -> BoxFuture<'static, usize>;
    /// Whether it could hold this much, if it evicted all that is not pinned.
    fn check_room(&self, bytes: u64) -> BoxFuture<'static, Result<(), Reason>>;

    /// The files that it does not evict. Storage that evicts nothing need not keep them.
    fn pins(&self) -> Pins {
        Pins::default()
    }

    /// Evicts what is beyond its size, in the background.
    fn trim(&self) {}
}

#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    storage: Arc<dyn Storage>,
    memory: Mutex<Memory>,
    is_failing: AtomicBool,
    metrics: Metrics,
}

#[derive(Default)]
struct Memory {
    pieces: BTreeMap<Digest, Bytes>,
    oldest_first: VecDeque<Digest>,
    bytes: usize,
    is_in_use: bool,
}

impl Memory {
    fn insert(&mut self, digest: Digest, piece: Bytes) {
        self.is_in_use = true;
        let cost = |piece: &Bytes| piece.len() + ENTRY_COST_BYTES;
        if !self.pieces.contains_key(&digest) {
            self.bytes += cost(&piece);
            self.pieces.insert(digest, piece);
            self.oldest_first.push_back(digest);
        }
        while self.bytes > MEMORY_BYTES {
            self.bytes -= self.oldest_first.pop_front().and_then(|it| self.pieces.remove(&it)).as_ref().map_or(0, cost);
        }
    }
}

impl Cache {
    pub fn new(storage: Arc<dyn Storage>, metrics: Metrics) -> Self {
        Self(Arc::new(Shared { storage, memory: Mutex::default(), is_failing: false.into(), metrics }))
    }

    pub(super) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub(super) fn pins(&self) -> Pins {
        self.0.storage.pins()
    }

    /// Brings the files of an earlier run within today's size. Call it once what must stay has been pinned.
    pub fn trim(&self) {
        self.0.storage.trim();
    }

    pub(super) fn in_memory(&self, digest: &Digest) -> Option<Bytes> {
        let mut memory = self.0.memory.lock();
        memory.is_in_use = true;
        memory.pieces.get(digest).cloned()
    }

    /// Empties the memory, if nothing has used it since the last call.
    pub fn sweep(&self) {
        let mut memory = self.0.memory.lock();
        if !std::mem::take(&mut memory.is_in_use) {
            *memory = Memory::default();
        }
    }

    /// The piece, verified. A damaged one is removed, so that it is fetched again.
    pub(super) async fn get(&self, digest: Digest) -> Option<Bytes> {
        if let Some(piece) = self.in_memory(&digest) {
            return Some(piece);
        }
        let piece = self.0.storage.read(digest).await?;
        if Digest::of(&piece) == digest {
            return Some(piece);
        }
        // After a power cut there may be thousands.
        if (self.0.metrics.damaged_pieces.inc() + 1).is_power_of_two() {
            warn!(%digest, "a piece in the cache is damaged, and will be fetched again; if this goes on, check the disk");
        }
        self.0.storage.remove(digest).await;
        None
    }

    /// An error says why the piece is only in memory.
    pub(super) async fn put(&self, digest: Digest, piece: Bytes) -> Result<(), Reason> {
        self.0.memory.lock().insert(digest, piece.clone());
        self.store(digest, piece).await
    }

    /// Without a copy in memory, for what is much larger than that.
    pub(super) async fn store(&self, name: Digest, bytes: Bytes) -> Result<(), Reason> {
        let written = self.0.storage.write(name, bytes).await;
        match (self.0.is_failing.swap(written.is_err(), Relaxed), &written) {
            (false, Err(reason)) => warn!(%reason, "content is passed on, but not kept"),
            (true, Ok(())) => info!("content is kept again"),
            _ => {}
        }
        written
    }

    /// How many of `digests` are on the disk, without verifying them.
    pub(super) async fn count_stored(&self, digests: Vec<Digest>) -> usize {
        self.0.storage.count(digests, false).await
    }

    /// Whether it holds all of `digests`, which are then evicted last. Those that only memory has go to the disk, if they
    /// can.
    pub(super) async fn keep(&self, digests: &[Digest]) -> bool {
        if self.0.storage.count(digests.to_vec(), true).await == digests.len() {
            return true;
        }
        for digest in digests {
            if digests.len() == 1 || self.count_stored(vec![*digest]).await == 0 {
                let Some(piece) = self.in_memory(digest) else { return false };
                let _ = self.store(*digest, piece).await;
            }
        }
        true
    }

    pub async fn check_room(&self, bytes: u64) -> Result<(), Reason> {
        // The index and the tags add less than a thousandth.
        self.0.storage.check_room(bytes.saturating_add(bytes / 1000)).await
    }

    /// Keeps the result of slow work, until it is evicted like a piece. A memo does not have the digest that it is named
    /// by, so no child can ever be served one.
    pub async fn remember(&self, name: Digest, value: &(impl Serialize + Sync)) {
        let mut bytes = MEMO.start();
        codec::append(&(name, value), &mut bytes);
        let _ = self.store(name, checksummed::add_checksum(bytes).into()).await;
    }

    pub async fn recall<T: DeserializeOwned>(&self, name: Digest) -> Option<T> {
        let bytes = MEMO.open(self.0.storage.read(name).await?, "").ok()?;
        codec::decode::<(Digest, T)>(&bytes).ok().filter(|(named, _)| *named == name).map(|(_, value)| value)
    }
}
