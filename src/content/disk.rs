//! The cache's folder: one file for each piece, within a size, of which the least recently used go first,
//! and those that are pinned never.
//!
//! A file's modification time is when it was last used, so nothing about the files is kept in memory. Nothing is synced:
//! whoever reads a file verifies it, and what a power cut has damaged is fetched again.

use std::{
    collections::BinaryHeap,
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use bytesize::ByteSize;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::{
    cache::Storage,
    format::PIECE_BYTES,
    pins::{Pins, blocks},
};
use crate::{
    identity::unix_now,
    layer_diff::Scratch,
    message::{Code, Reason, content::Digest},
};

/// Each takes a thread while it lasts.
const OPERATIONS_AT_ONCE: usize = 4;
/// How many of the oldest files one listing of the folder remembers: 1 GiB of pieces.
const EVICTION_CANDIDATES: usize = 16_384;
const UNFINISHED: &str = "unfinished";

#[derive(Clone)]
pub struct Disk(Arc<Shared>);

struct Shared {
    data_dir: PathBuf,
    folder: PathBuf,
    limit: u64,
    /// The latest time of use, in microseconds. It only grows, whatever happens to the date.
    clock: AtomicU64,
    /// `None` until the folder has been listed. Its lock gives writers their turns.
    usage: Mutex<Option<Usage>>,
    pins: Pins,
    operations: Semaphore,
    used_gauge: Gauge,
}

#[derive(Default)]
struct Usage {
    bytes: u64,
    /// Of those that were not pinned. The oldest is last.
    oldest: Vec<(SystemTime, Digest)>,
}

fn failed(error: io::Error) -> Reason {
    Reason::new(Code::STORAGE, format!("the cache cannot be written: {error}; check the disk of the data folder"))
}

/// What is free on the disk of `path` beyond its last tenth, which is negative once others have taken part of that.
fn spare_bytes(path: &Path) -> io::Result<i64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok((disk.f_bavail as i64 - (disk.f_blocks / 10) as i64).saturating_mul(disk.f_frsize as i64))
}

/// Room in `dir` to compare layers, which leaves `reserved_bytes` for the result, and the disk's last tenth.
pub fn scratch(dir: &Path, reserved_bytes: u64) -> Scratch {
    let spare = u64::try_from(spare_bytes(dir).unwrap_or(0)).unwrap_or(0);
    Scratch { dir: dir.to_owned(), max_bytes: spare.saturating_sub(reserved_bytes) }
}

impl Disk {
    /// The folder is made with the first piece.
    pub fn open(data_dir: &Path, limit: u64, used_gauge: Gauge) -> Self {
        Self(Arc::new(Shared {
            data_dir: data_dir.to_owned(),
            folder: data_dir.join("cache"),
            limit,
            clock: 0.into(),
            usage: Mutex::default(),
            pins: Pins::default(),
            operations: Semaphore::new(OPERATIONS_AT_ONCE),
            used_gauge,
        }))
    }

    /// `None` if the process is stopping.
    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> T + Send + 'static,
    ) -> BoxFuture<'static, Option<T>> {
        let disk = self.0.clone();
        // In a task of its own, so that a caller that is not polled for a while holds no turn.
        let task = tokio::spawn(async move {
            let (_turn, disk) = (disk.operations.acquire().await, disk.clone());
            tokio::task::spawn_blocking(move || work(&disk)).await.ok()
        });
        AbortOnDropHandle::new(task).map(|done| done.ok().flatten()).boxed()
    }
}

impl Storage for Disk {
    fn read(&self, name: Digest) -> BoxFuture<'static, Option<Bytes>> {
        self.blocking(move |disk| disk.read(name).ok()).map(Option::flatten).boxed()
    }

    fn write(&self, name: Digest, bytes: Bytes) -> BoxFuture<'static, Result<(), Reason>> {
        let written = self.blocking(move |disk| disk.with_usage(|usage| disk.write(usage, name, &bytes)));
        written.map(|written| written.unwrap_or_else(|| Err(failed(io::ErrorKind::Interrupted.into())))).boxed()
    }

    fn remove(&self, name: Digest) -> BoxFuture<'static, ()> {
        self.blocking(move |disk| disk.with_usage(|usage| disk.remove(usage, name).map_err(failed))).map(drop).boxed()
    }

    fn count(&self, names: Vec<Digest>, is_use: bool) -> BoxFuture<'static, usize> {
        let has = move |disk: &Shared, name| match is_use {
            true => disk.open(name).is_ok(),
            false => disk.path(name).exists(),
        };
        let counted = self.blocking(move |disk| names.into_iter().filter(|name| has(disk, *name)).count());
        counted.map(Option::unwrap_or_default).boxed()
    }

    fn check_room(&self, bytes: u64) -> BoxFuture<'static, Result<(), Reason>> {
        let checked = self.blocking(move |disk| disk.with_usage(|usage| disk.most_beside_pins(usage, bytes).map(drop)));
        checked.map(|checked| checked.unwrap_or(Ok(()))).boxed()
    }

    fn pins(&self) -> Pins {
        self.0.pins.clone()
    }

    fn trim(&self) {
        if self.0.folder.exists() {
            tokio::spawn(self.blocking(|disk| {
                if let Err(reason) = disk.with_usage(|usage| disk.evict(usage, disk.limit)) {
                    tracing::warn!(%reason, "the cache stays larger than --cache-size");
                }
            }));
        }
    }
}

impl Shared {
    fn path(&self, name: Digest) -> PathBuf {
        self.folder.join(name.to_string())
    }

    fn mark_used(&self, file: &File) {
        self.clock.fetch_max(unix_now().as_micros() as u64, Relaxed);
        // On a disk that has become read-only, the file can still be served.
        let _ = file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_micros(self.clock.fetch_add(1, Relaxed)));
    }

    fn open(&self, name: Digest) -> io::Result<File> {
        File::open(self.path(name)).inspect(|file| self.mark_used(file))
    }

    fn read(&self, name: Digest) -> io::Result<Bytes> {
        let (file, longest) = (self.open(name)?, PIECE_BYTES as u64 + 1);
        let mut bytes = Vec::with_capacity(file.metadata()?.len().min(longest) as usize);
        file.take(longest).read_to_end(&mut bytes).map(|_| bytes.into())
    }

    fn with_usage<T>(&self, work: impl FnOnce(&mut Usage) -> Result<T, Reason>) -> Result<T, Reason> {
        let mut known = self.usage.lock();
        let usage = match &mut *known {
            Some(usage) if self.folder.exists() => usage,
            unknown => unknown.insert(self.list().map_err(failed)?),
        };
        let result = work(usage);
        self.used_gauge.set(usage.bytes as i64);
        result
    }

    fn list(&self) -> io::Result<Usage> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let (mut bytes, mut oldest) = (0, BinaryHeap::new());
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name().to_str().and_then(Digest::from_hex);
            // With most of the cache pinned the folder is listed often, so those files are not looked at.
            if let Some(pinned) = name.and_then(|name| self.pins.lock().bytes_of(&name)) {
                bytes += pinned;
                continue;
            }
            let Some((name, file)) = name.zip(entry.metadata().ok().filter(fs::Metadata::is_file)) else { continue };
            let used = file.modified()?;
            let since_epoch = used.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            self.clock.fetch_max((since_epoch.as_micros() as u64).saturating_add(1), Relaxed);
            bytes += blocks(file.len());
            oldest.push((used, name));
            if oldest.len() > EVICTION_CANDIDATES {
                oldest.pop();
            }
        }
        let mut oldest = oldest.into_sorted_vec();
        oldest.reverse();
        Ok(Usage { bytes, oldest })
    }

    /// How much of the cache can stay if `bytes` more are to fit.
    fn most_to_keep(&self, usage: &Usage, bytes: u64) -> Result<u64, Reason> {
        let on_disk = usage.bytes.saturating_add_signed(spare_bytes(&self.data_dir).map_err(failed)?);
        self.limit.min(on_disk).checked_sub(bytes).ok_or_else(|| self.no_room(bytes))
    }

    /// The same, if those bytes must leave the room of all that is pinned.
    fn most_beside_pins(&self, usage: &Usage, bytes: u64) -> Result<u64, Reason> {
        let most = self.most_to_keep(usage, bytes)?;
        let pinned = self.pins.lock().bytes();
        if most >= pinned { Ok(most) } else { Err(self.no_room(bytes)) }
    }

    fn no_room(&self, bytes: u64) -> Reason {
        let (pinned, size) = (self.pins.lock().bytes(), |bytes| ByteSize(bytes).display().iec());
        let text = match (self.limit < bytes.saturating_add(pinned), pinned) {
            (true, 0) => format!("the cache holds {} at most; raise --cache-size", size(self.limit)),
            (true, _) => format!(
                "the cache holds {} at most, and the images of apps take {}; raise --cache-size",
                size(self.limit),
                size(pinned)
            ),
            (false, _) => {
                "the disk of the data folder is full, but for the tenth that the cache leaves; free some".into()
            }
        };
        Reason::new(Code::STORAGE, text)
    }

    fn write(&self, usage: &mut Usage, name: Digest, bytes: &[u8]) -> Result<(), Reason> {
        let (size, is_pinned) = (blocks(bytes.len() as u64), self.pins.lock().bytes_of(&name).is_some());
        let most = if is_pinned { self.most_to_keep(usage, size) } else { self.most_beside_pins(usage, size) };
        self.evict(usage, most?)?;
        let unfinished = self.folder.join(UNFINISHED);
        let written = File::options().create(true).write(true).truncate(true).mode(0o600).open(&unfinished);
        let written = written.and_then(|mut file| file.write_all(bytes).map(|()| self.mark_used(&file)));
        let replaced = fs::metadata(self.path(name)).map_or(0, |file| blocks(file.len()));
        written.and_then(|()| fs::rename(&unfinished, self.path(name))).map_err(failed)?;
        usage.bytes = (usage.bytes + size).saturating_sub(replaced);
        Ok(())
    }

    fn evict(&self, usage: &mut Usage, most: u64) -> Result<(), Reason> {
        while usage.bytes > most {
            match usage.oldest.pop() {
                None => {
                    *usage = self.list().map_err(failed)?;
                    if usage.oldest.is_empty() && usage.bytes > most {
                        return Err(self.no_room(PIECE_BYTES as u64));
                    }
                }
                Some((listed, name)) => {
                    let used = fs::metadata(self.path(name)).and_then(|file| file.modified());
                    // Held until the file is gone, so that whoever pins it and then finds it there can count on it.
                    let pins = self.pins.lock();
                    if used.is_ok_and(|used| used == listed) && pins.bytes_of(&name).is_none() {
                        self.remove(usage, name).map_err(failed)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn remove(&self, usage: &mut Usage, name: Digest) -> io::Result<()> {
        let size = blocks(fs::metadata(self.path(name))?.len());
        fs::remove_file(self.path(name)).map(|()| usage.bytes = usage.bytes.saturating_sub(size))
    }
}
