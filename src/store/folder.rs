//! Files whose names are not known beforehand, in a folder of their own within the data folder.

use std::{collections::BTreeMap, fs, io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    StoreError,
    data_dir::{blocking, create_folder, sync_parent, write_private},
    error::place_of,
    versioned,
};

/// The caller must not write one name twice at once, nor drop a write and then start another.
#[derive(Clone)]
pub enum Folder {
    /// It is made with its first file.
    Disk(PathBuf),
    Memory(Arc<Mutex<BTreeMap<String, Bytes>>>),
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

async fn on_disk<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&PathBuf) -> io::Result<T> + Send + 'static,
) -> Result<T, StoreError> {
    blocking(&path.clone(), move || work(&path).map_err(|error| StoreError::io(&path, &error))).await
}

impl Folder {
    pub async fn names(&self) -> Result<Vec<String>, StoreError> {
        let list = |folder: &PathBuf| {
            let entries = unless_absent(fs::read_dir(folder))?.into_iter().flatten();
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        };
        match self {
            Self::Disk(folder) => on_disk(folder.clone(), list).await,
            Self::Memory(files) => Ok(files.lock().keys().cloned().collect()),
        }
    }

    pub async fn read(&self, name: &str) -> Result<Option<Bytes>, StoreError> {
        match self {
            Self::Disk(folder) => {
                on_disk(folder.join(name), |path| unless_absent(fs::read(path).map(Bytes::from))).await
            }
            Self::Memory(files) => Ok(files.lock().get(name).cloned()),
        }
    }

    /// Durable on return. After an error or a crash, the old file or the new one is there, whole.
    pub async fn write(&self, name: &str, bytes: Bytes) -> Result<(), StoreError> {
        match self {
            Self::Disk(folder) => {
                on_disk(folder.clone(), |folder| create_folder(folder)).await?;
                let path = folder.join(name);
                blocking(folder, move || write_private(&path, &bytes)).await
            }
            Self::Memory(files) => {
                // A copy, as the buffer that a file was compressed into has room for several times its size.
                files.lock().insert(name.to_owned(), Bytes::copy_from_slice(&bytes));
                Ok(())
            }
        }
    }

    pub async fn remove(&self, name: &str) -> Result<(), StoreError> {
        let remove = |path: &PathBuf| unless_absent(fs::remove_file(path))?.map_or(Ok(()), |()| sync_parent(path));
        match self {
            Self::Disk(folder) => on_disk(folder.join(name), remove).await,
            Self::Memory(files) => {
                files.lock().remove(name);
                Ok(())
            }
        }
    }

    /// A value in the form of every stored document.
    pub fn encode(version: u32, value: &impl Serialize) -> Bytes {
        versioned::encode(version, value).into()
    }

    pub async fn load<T: DeserializeOwned>(&self, name: &str, version: u32) -> Result<Option<T>, StoreError> {
        let place = || if let Self::Disk(folder) = self { place_of(&folder.join(name)) } else { name.to_owned() };
        self.read(name).await?.map(|bytes| versioned::decode(version, &bytes, place)).transpose()
    }
}
