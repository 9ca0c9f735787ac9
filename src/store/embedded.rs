//! The root's records in one redb file in the data folder.
//!
//! The folder's lock makes this process the only writer, so there is nobody to fence. Other processes may read.
//!
//! Reading never needs a write, so it works on a full disk. A file that was not closed, after a crash or a failed
//! write, is read through a repair that stays in memory.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{FutureExt, future};
use redb::{
    Builder, ConcurrencyMode, Database, DatabaseError, ReadOnlyDatabase, ReadTransaction, ReadableDatabase,
    ReadableTable, TableDefinition, backends::FileBackend,
};
use tokio::sync::Mutex;

use super::{
    Batch, DataDir, Store, StoreError,
    data_dir::{blocking, replace},
    dry_run::DryRun,
    error::place_of,
    records::Pending,
};
use crate::{limits::MIB, text};

const FILE: &str = "fleet.redb";
const VERSION: u32 = 1;
/// The root keeps what it often needs in its own memory, and redb's default is 1 GiB.
const CACHE_BYTES: usize = 4 * MIB;
/// How long a reader and the writer wait for each other, while one of them has a file that needs a repair.
const LOCK_DEADLINE: Duration = Duration::from_secs(60);
const LOCK_POLL: Duration = Duration::from_millis(20);
const FORMAT: TableDefinition<&str, u32> = TableDefinition::new("format");
const RECORDS: TableDefinition<(&str, &str), &[u8]> = TableDefinition::new("records");

pub struct EmbeddedStore {
    path: PathBuf,
    /// The mutex is fair, which orders the writes.
    file: Arc<Mutex<File>>,
}

struct File {
    path: PathBuf,
    /// Absent after an error: redb refuses all work after one, such as a full disk, until it is opened again.
    open: Option<Handle>,
    /// Absent when only reading. Dropped last, so that the folder stays locked until the file is closed.
    dir: Option<DataDir>,
}

enum Handle {
    Writer(Database),
    Reader(ReadOnlyDatabase),
    /// Only for reading. It keeps every writer out of the file.
    DryRun(Database),
}

#[derive(PartialEq)]
enum Access {
    Read,
    Write,
}

impl EmbeddedStore {
    pub fn exists_in(folder: &Path) -> bool {
        folder.join(FILE).symlink_metadata().is_ok()
    }

    /// Creates the file if it is absent.
    pub async fn open(dir: &DataDir) -> Result<Self, StoreError> {
        Self::start(dir.path(), Some(dir.clone())).await
    }

    /// Reads the file of a root in another process, whether or not that is running.
    pub async fn read_only(folder: &Path) -> Result<Self, StoreError> {
        // redb waits for ever for a root that was frozen in the middle of a commit.
        tokio::time::timeout(2 * LOCK_DEADLINE, Self::start(folder, None)).await.unwrap_or_else(|_| {
            let cause = "it stays locked; check that the root's process is not frozen".to_owned();
            Err(StoreError::Unavailable { place: place_of(&folder.join(FILE)), cause })
        })
    }

    #[cfg(test)]
    pub async fn temporary() -> Arc<dyn Store> {
        Arc::new(Self::open(&DataDir::temporary()).await.unwrap())
    }

    async fn start(folder: &Path, dir: Option<DataDir>) -> Result<Self, StoreError> {
        let path = folder.join(FILE);
        if dir.is_some() && !Self::exists_in(folder) {
            // Made under another name, so that a file of this name that is empty can only be damage.
            let new = path.clone();
            blocking(&path, move || replace(&new, |file| initialise(file).map_err(|error| failure(&new, error))))
                .await?;
        }
        let store = Self { file: Arc::new(Mutex::new(File { path: path.clone(), open: None, dir })), path };
        store.with(Access::Write, |_| Ok(())).await?;
        Ok(store)
    }

    fn with<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&Handle) -> Result<T, redb::Error> + Send + 'static,
    ) -> Pending<'_, T> {
        Box::pin(async move {
            let mut file = self.file.clone().lock_owned().await;
            blocking(&self.path, move || {
                let writable = access == Access::Write && file.dir.is_some();
                let open = file.open.take().filter(|handle| !writable || matches!(handle, Handle::Writer(_)));
                let handle = open.map_or_else(|| Handle::open(&file.path, writable), Ok)?;
                let done = work(&handle).map_err(|error| failure(&file.path, error))?;
                file.open = Some(handle);
                Ok(done)
            })
            .await
        })
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    // Without the check redb trusts the file, and may panic on a damaged one.
    builder.set_check_integrity_on_open(true);
    builder.set_cache_size(CACHE_BYTES).set_concurrency_mode(ConcurrencyMode::SingleWriter);
    builder
}

fn initialise(file: fs::File) -> Result<(), redb::Error> {
    let database = builder().create_with_backend(FileBackend::new(file))?;
    let transaction = database.begin_write()?;
    transaction.open_table(FORMAT)?.insert("version", VERSION)?;
    transaction.open_table(RECORDS)?;
    transaction.commit()?;
    Ok(database.close()?)
}

/// Blocks. A dry run's lock covers the whole file, so to redb it may also look like that of another redb release.
fn waiting_for_lock<T>(open: impl Fn() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let deadline = Instant::now() + LOCK_DEADLINE;
    loop {
        match open() {
            Err(StoreError::InUse { .. }) if Instant::now() < deadline => std::thread::sleep(LOCK_POLL),
            opened => return opened,
        }
    }
}

impl Handle {
    fn open(path: &Path, writable: bool) -> Result<Self, StoreError> {
        if fs::metadata(path).map_err(|error| StoreError::io(path, &error))?.len() == 0 {
            return Err(StoreError::damaged(place_of(path), "it is empty"));
        }
        let reader = waiting_for_lock(|| Self::open_to_read(path))?.checked(path)?;
        if !writable {
            return Ok(reader);
        }
        // Opening to write changes the file, so the reader had to judge it first.
        drop(reader);
        Self::Writer(waiting_for_lock(|| builder().open(path).map_err(|error| failure(path, error.into())))?)
            .checked(path)
    }

    fn open_to_read(path: &Path) -> Result<Self, StoreError> {
        let refusal = match builder().open_read_only(path) {
            Ok(reader) => return Ok(Self::Reader(reader)),
            Err(refusal) => refusal,
        };
        let opened = match DryRun::open(path).map_err(|error| StoreError::io(path, &error))? {
            Some(file) => builder().set_concurrency_mode(ConcurrencyMode::ExclusiveWriter).create_with_backend(file),
            // A writer has the file, and is still repairing it.
            None if matches!(refusal, DatabaseError::RepairAborted) => Err(DatabaseError::DatabaseAlreadyOpen),
            None => Err(refusal),
        };
        opened.map(Self::DryRun).map_err(|error| failure(path, error.into()))
    }

    fn checked(self, path: &Path) -> Result<Self, StoreError> {
        let version = || Ok(self.read()?.open_table(FORMAT)?.get("version")?.map(|version| version.value()));
        match version().map_err(|error| failure(path, error))? {
            Some(VERSION) => Ok(self),
            Some(found) if found > VERSION => Err(StoreError::Newer { place: place_of(path), found, known: VERSION }),
            _ => Err(StoreError::damaged(place_of(path), "it has no format version")),
        }
    }

    fn read(&self) -> Result<ReadTransaction, redb::Error> {
        Ok(match self {
            Self::Writer(database) | Self::DryRun(database) => database.begin_read()?,
            Self::Reader(database) => database.begin_read()?,
        })
    }

    fn get(&self, table: &str, key: &str) -> Result<Option<Bytes>, redb::Error> {
        let records = self.read()?.open_table(RECORDS)?;
        Ok(records.get((table, key))?.map(|value| Bytes::copy_from_slice(value.value())))
    }

    fn write(&self, batch: &Batch) -> Result<(), redb::Error> {
        let Self::Writer(database) = self else {
            return Err(redb::Error::Io(std::io::Error::other("it is open only to read")));
        };
        let transaction = database.begin_write()?;
        let mut records = transaction.open_table(RECORDS)?;
        for change in &batch.0 {
            let name = (&*change.table, &*change.key);
            match &change.value {
                Some(value) => records.insert(name, &value[..])?,
                None => records.remove(name)?,
            };
        }
        drop(records);
        Ok(transaction.commit()?)
    }
}

fn failure(path: &Path, error: redb::Error) -> StoreError {
    use std::io::ErrorKind::{InvalidData, UnexpectedEof};
    let place = place_of(path);
    match error {
        redb::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => StoreError::io(path, &error),
        redb::Error::DatabaseAlreadyOpen | redb::Error::LockProtocolMismatch => StoreError::InUse { place },
        redb::Error::Io(_)
        | redb::Error::Corrupted(_)
        | redb::Error::TableDoesNotExist(_)
        | redb::Error::TableTypeMismatch(_) => StoreError::damaged(place, text::line(&error.to_string())),
        error => StoreError::Unavailable { place, cause: text::causes(&error) },
    }
}

impl Store for EmbeddedStore {
    fn place(&self) -> String {
        place_of(&self.path)
    }

    fn get<'a>(&'a self, table: &'a str, key: &'a str) -> Pending<'a, Option<Bytes>> {
        let (table, key) = (table.to_owned(), key.to_owned());
        self.with(Access::Read, move |handle| handle.get(&table, &key))
    }

    fn scan<'a>(&'a self, table: &'a str, prefix: &'a str) -> Pending<'a, Vec<(String, Bytes)>> {
        let (table, prefix) = (table.to_owned(), prefix.to_owned());
        self.with(Access::Read, move |handle| {
            let (records, mut found) = (handle.read()?.open_table(RECORDS)?, Vec::new());
            for record in records.range((&*table, &*prefix)..)? {
                let (name, value) = record?;
                let (in_table, key) = name.value();
                if in_table != table || !key.starts_with(&prefix) {
                    break;
                }
                found.push((key.to_owned(), Bytes::copy_from_slice(value.value())));
            }
            Ok(found)
        })
    }

    fn write(&self, batch: Batch) -> Pending<'_, ()> {
        self.with(Access::Write, move |handle| if batch.is_empty() { Ok(()) } else { handle.write(&batch) })
    }

    fn create<'a>(&'a self, table: &'a str, key: &'a str, value: Bytes) -> Pending<'a, Bytes> {
        let (table, key) = (table.to_owned(), key.to_owned());
        self.with(Access::Write, move |handle| match handle.get(&table, &key)? {
            Some(first) => Ok(first),
            None => handle.write(Batch::default().put(&table, key, value.clone())).map(|()| value),
        })
    }

    fn refresh(&self) -> Pending<'_, ()> {
        future::ok(()).boxed()
    }

    fn claim(&self) -> Pending<'_, ()> {
        future::ok(()).boxed()
    }

    fn fenced(&self) -> future::BoxFuture<'_, ()> {
        future::pending().boxed()
    }

    fn export(&self) -> Pending<'_, Batch> {
        self.with(Access::Read, |handle| {
            let (records, mut all) = (handle.read()?.open_table(RECORDS)?, Batch::default());
            for record in records.iter()? {
                let (name, value) = record?;
                let (table, key) = name.value();
                all.put(table, key, Bytes::copy_from_slice(value.value()));
            }
            Ok(all)
        })
    }
}
