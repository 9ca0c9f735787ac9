//! What one process keeps about itself: small JSON documents, each a file in the data folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Mutex;

use super::{
    DataDir, Folder, StoreError,
    data_dir::blocking,
    error::place_of,
    pod::{Found, PodSecret, file_name},
    versioned,
};

/// Stored as JSON in `NAME.json`. An older version is read by the same type, so a new field needs a default.
pub trait Document: Serialize + DeserializeOwned {
    /// Lower-case letters and `-`.
    const NAME: &str;
    const VERSION: u32;
    /// In a pod it is also kept in a Secret, and so survives rescheduling. Saving it then needs the API server, so
    /// this is for what is small and seldom changes.
    const FOLLOWS_POD: bool = false;
}

#[derive(Clone)]
pub struct SiteStore {
    path: PathBuf,
    /// Absent when only reading. The mutex is fair, so saves reach the disk in the order in which they began.
    dir: Option<Arc<Mutex<DataDir>>>,
    pod: Option<PodSecret>,
    is_forgetful: bool,
}

impl SiteStore {
    pub fn new(dir: DataDir) -> Self {
        Self { path: dir.path().to_owned(), dir: Some(Arc::new(Mutex::new(dir))), pod: None, is_forgetful: false }
    }

    /// Reads a folder that a running controller may have locked. It creates nothing, and cannot save.
    pub fn read_only(path: &Path) -> Self {
        Self { path: path.to_owned(), dir: None, pod: None, is_forgetful: false }
    }

    /// Holds nothing, whatever is saved: for a cluster that has no folder of its own.
    pub fn forgetful() -> Self {
        Self { is_forgetful: true, ..Self::read_only(Path::new("")) }
    }

    /// Also keeps the documents that follow a pod in a Secret of its namespace.
    pub fn in_pod(self, client: kube::Client, namespace: &str) -> Self {
        Self { pod: Some(PodSecret::new(client, namespace)), ..self }
    }

    pub fn is_in_pod(&self) -> bool {
        self.pod.is_some()
    }

    /// Whether this is a pod that has no file of the document, and may not read the Secret either.
    pub async fn is_out_of_reach<T: Document>(&self) -> bool {
        let Some(pod) = &self.pod else { return false };
        matches!(self.read(T::NAME).await, Ok(None)) && pod.is_forbidden().await
    }

    #[cfg(test)]
    pub fn temporary() -> Self {
        Self::new(DataDir::temporary())
    }

    /// A folder within the data folder. That of a forgetful store is in memory.
    pub fn folder(&self, name: &str) -> Folder {
        if self.is_forgetful { Folder::Memory(Arc::default()) } else { Folder::Disk(self.path.join(name)) }
    }

    /// The file that holds a document.
    pub fn path_of<T: Document>(&self) -> PathBuf {
        self.path.join(file_name(T::NAME))
    }

    pub async fn load<T: Document>(&self) -> Result<Option<T>, StoreError> {
        let decode = |(place, bytes): &Found| versioned::decode(T::VERSION, bytes, || place.clone());
        let file = self.read(T::NAME).await?;
        let local = file.as_ref().map(decode).transpose()?;
        let Some(pod) = self.pod.as_ref().filter(|_| T::FOLLOWS_POD) else { return Ok(local) };
        match (pod.read(T::NAME).await, file) {
            (Ok(Some(kept)), file) => {
                let document = decode(&kept)?;
                if self.dir.is_some() && file.is_none_or(|(_, bytes)| bytes != kept.1) {
                    self.write(T::NAME, kept.1).await?;
                }
                Ok(Some(document))
            }
            (Ok(None), Some((_, bytes))) if self.dir.is_some() => pod.write(T::NAME, bytes).await.map(|()| local),
            (Ok(None), _) => Ok(local),
            // The file is a copy of the Secret, and lets a site come back while its API server is down.
            (Err(error), Some(_)) if error.is_transient() => Ok(local),
            (Err(error), _) => Err(error),
        }
    }

    /// Durable on return. After an error or a crash, the old document or the new one is there, whole.
    pub async fn save<T: Document>(&self, document: &T) -> Result<(), StoreError> {
        let bytes = versioned::encode(T::VERSION, document);
        if let Some(pod) = self.pod.as_ref().filter(|_| T::FOLLOWS_POD && self.dir.is_some()) {
            pod.write(T::NAME, bytes.clone()).await?;
        }
        self.write(T::NAME, bytes).await
    }

    async fn read(&self, name: &str) -> Result<Option<Found>, StoreError> {
        if self.is_forgetful {
            return Ok(None);
        }
        let path = self.path.join(file_name(name));
        blocking(&self.path, move || match fs::read(&path) {
            Ok(bytes) => Ok(Some((place_of(&path), bytes))),
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
            Err(error) => Err(StoreError::io(&path, &error)),
        })
        .await
    }

    async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<(), StoreError> {
        if self.is_forgetful {
            return Ok(());
        }
        let Some(dir) = self.dir.clone() else {
            return Err(StoreError::Unavailable {
                place: place_of(&self.path),
                cause: "it is open only to read".into(),
            });
        };
        let (dir, name) = (dir.lock_owned().await, file_name(name));
        blocking(&self.path, move || dir.write(&name, &bytes)).await
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        count: u32,
    }

    impl Document for Note {
        const NAME: &str = "note";
        const VERSION: u32 = 1;
    }

    #[tokio::test]
    async fn only_an_absent_document_reads_as_none() {
        let store = SiteStore::temporary();
        let path = store.path_of::<Note>();
        assert_eq!(store.load::<Note>().await.unwrap(), None);
        store.save(&Note { count: 7 }).await.unwrap();
        assert_eq!(store.load().await.unwrap(), Some(Note { count: 7 }));
        assert_eq!(fs::read_to_string(&path).unwrap(), r#"{"version":1,"data":{"count":7}}"#);

        for (content, fault) in [
            ("", "empty"),
            (r#"{"version":1,"data":{"cou"#, "cut short"),
            ("\0\0\0\0", "not JSON"),
            (r#"{"version":1,"data":{"count":"SECRET"}}"#, "missing or wrong"),
            (r#"{"version":2,"shape":"SECRET"}"#, "version 2"),
        ] {
            fs::write(&path, content).unwrap();
            let error = store.load::<Note>().await.unwrap_err().to_string();
            assert!(error.contains(fault) && error.contains("note.json") && !error.contains("SECRET"), "{error}");
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
    }
}
