//! The data folder: private to its user, locked while in use, and written so that a power cut leaves each file whole.

use std::{
    ffi::OsString,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{StoreError, error::place_of};

/// Clones share the lock, which ends with the last of them or with the process.
#[derive(Clone)]
pub struct DataDir(Arc<Inner>);

struct Inner {
    path: PathBuf,
    /// The locked file. The mutex keeps two writers of one name from sharing a temporary file.
    lock: Mutex<File>,
    #[cfg(test)]
    _temporary: Option<tempfile::TempDir>,
}

impl DataDir {
    /// Creates the folder if it is absent, and locks it.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let lock = create_folder(path)
            .and_then(|()| File::options().create(true).write(true).truncate(false).mode(0o600).open(path.join("lock")))
            .map_err(|error| match StoreError::io(path, &error) {
                StoreError::Unavailable { place, .. } => {
                    let cause = format!("{error}; give --data-dir a folder that this user can write");
                    StoreError::Unavailable { place, cause }
                }
                full => full,
            })?;
        match lock.try_lock() {
            Ok(()) => Ok(Self(Arc::new(Inner {
                path: path.to_owned(),
                lock: Mutex::new(lock),
                #[cfg(test)]
                _temporary: None,
            }))),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse { place: place_of(path) }),
            Err(TryLockError::Error(error)) => Err(StoreError::io(path, &error)),
        }
    }

    /// A folder that is deleted with its last clone.
    #[cfg(test)]
    pub fn temporary() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let lock = Mutex::new(tempfile::tempfile().unwrap());
        Self(Arc::new(Inner { path: folder.path().to_owned(), lock, _temporary: Some(folder) }))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Blocks, as does [`write_private`].
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
        let _turn = self.0.lock.lock();
        write_private(&self.path().join(name), bytes)
    }
}

pub(super) fn create_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    sync_parent(path)
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

/// Replaces a file with one of mode 0600. After a crash at any point it has the old content or the new, whole.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    replace(path, |mut file| file.write_all(bytes).map_err(|error| StoreError::io(path, &error)))
}

/// As [`write_private`], for a file that can be run. Its folder is made if it is absent.
pub fn write_program(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    let failed = |error| StoreError::io(path, &error);
    path.parent().map_or(Ok(()), create_folder).map_err(failed)?;
    replace(path, |mut file| {
        file.write_all(bytes).and_then(|()| file.set_permissions(PermissionsExt::from_mode(0o700))).map_err(failed)
    })
}

/// As [`write_private`], with the content written by `fill`.
pub(super) fn replace(path: &Path, fill: impl FnOnce(File) -> Result<(), StoreError>) -> Result<(), StoreError> {
    let draft = Draft::create(path)?;
    fill(draft.file()?)?;
    draft.publish()
}

/// A file that takes its name only once it is whole and on the disk.
pub(super) struct Draft {
    path: PathBuf,
    temporary: PathBuf,
    file: File,
}

impl Draft {
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        // One fixed name, so that crashes leave at most one behind.
        let mut temporary = OsString::from(path);
        temporary.push(".unfinished");
        let _ = fs::remove_file(&temporary);
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&temporary);
        let file = file.map_err(|error| StoreError::io(path, &error))?;
        Ok(Self { path: path.to_owned(), temporary: temporary.into(), file })
    }

    pub fn file(&self) -> Result<File, StoreError> {
        self.file.try_clone().map_err(|error| StoreError::io(&self.path, &error))
    }

    pub fn publish(self) -> Result<(), StoreError> {
        self.file
            .sync_all()
            .and_then(|()| fs::rename(&self.temporary, &self.path))
            .and_then(|()| sync_parent(&self.path))
            .map_err(|error| StoreError::io(&self.path, &error))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.temporary);
    }
}

/// Runs disk work off the runtime's thread. It runs to its end even if the future is dropped.
pub(super) async fn blocking<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(StoreError::io(path, &io::Error::other(error))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_is_private_and_has_one_user_at_a_time() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("a/b");
        let dir = DataDir::open(&path).unwrap();
        dir.write("key", b"secret").unwrap();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&path), mode(&path.join("key"))), (0o700, 0o600));
        assert!(matches!(DataDir::open(&path), Err(StoreError::InUse { .. })));
        let error = DataDir::open(&path.join("key")).err().unwrap().to_string();
        assert!(error.contains("a/b/key") && error.contains("--data-dir"), "{error}");
    }

    #[test]
    fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
        let dir = DataDir::temporary();
        let path = dir.path().join("key");
        dir.write("key", b"old").unwrap();
        let failed = replace(&path, |mut file| {
            file.write_all(b"half of the n").unwrap();
            Err(StoreError::io(&path, &io::ErrorKind::StorageFull.into()))
        });
        assert!(matches!(failed, Err(StoreError::Full { .. })));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}
