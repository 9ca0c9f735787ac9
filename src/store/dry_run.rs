//! Lets redb try its repair of a file without changing the file, so that one which is past repair stays as it is,
//! and one on a full disk can still be read.

use std::{fs::File, io, ops::Bound::Unbounded, os::unix::fs::FileExt, path::Path};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend, backends::FileBackend};

#[derive(Debug)]
pub struct DryRun {
    file: File,
    /// Holds a shared lock on the whole file, so that no writer changes it meanwhile.
    lock: FileBackend,
    file_len: u64,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    len: u64,
    /// Oldest first. A repair writes little but the header.
    writes: Vec<(u64, Vec<u8>)>,
}

impl DryRun {
    /// `None` while a writer has the file open.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = File::open(path)?;
        let lock = FileBackend::new(file.try_clone()?);
        if !lock.try_lock_shared_range(Unbounded, Unbounded).map_err(io::Error::other)? {
            return Ok(None);
        }
        let len = file.metadata()?.len();
        Ok(Some(Self { file, lock, file_len: len, changes: Mutex::new(Changes { len, writes: Vec::new() }) }))
    }
}

impl StorageBackend for DryRun {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.changes.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let (changes, end) = (self.changes.lock(), offset.saturating_add(out.len() as u64));
        if end > changes.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let (stored, grown) = out.split_at_mut(end.min(self.file_len).saturating_sub(offset) as usize);
        self.file.read_exact_at(stored, offset)?;
        grown.fill(0);
        for (start, bytes) in &changes.writes {
            let (from, to) = (offset.max(*start), end.min(start + bytes.len() as u64));
            if from < to {
                let within = |base: u64| (from - base) as usize..(to - base) as usize;
                out[within(offset)].copy_from_slice(&bytes[within(*start)]);
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.changes.lock().len = len;
        Ok(())
    }

    fn close(&self) -> Result<(), BackendError> {
        self.lock.close()
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.changes.lock().writes.push((offset, data.to_vec()));
        Ok(())
    }
}
