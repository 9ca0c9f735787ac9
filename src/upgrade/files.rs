//! The folder `upgrade` in a site's data folder: the releases from the root, and which of them to run.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    binary::{self, SigningKey},
    limits::MIB,
    message::{content::Digest, release::ReleaseId},
    store::{self, DataDir, Folder, StoreError},
    text,
};

const KEPT: &str = "kept.json";
/// The installed binary reads this file, however old it is, so its version never changes.
const KEPT_VERSION: u32 = 1;
/// A byte for each start of the kept release since it last got going. The installed binary reads this too.
const STARTS: &str = "starts";
pub const MAX_FAILED_STARTS: usize = 3;
/// Without these a site cannot reach its root, or would not know that a trial has failed.
const ESSENTIAL: [&str; 3] = ["identity.json", "parents.json", "upgrade/state.json"];
/// What a release must leave free, for the site's other files.
const SPARE_BYTES: u64 = 4 * MIB as u64;

/// The binary that has last passed a trial.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    /// The stamp of the binary that was installed then. One that is installed later wins.
    pub installed: u64,
    pub binary: Digest,
    /// `None` for the installed binary.
    pub release: Option<ReleaseId>,
    pub signature: Option<String>,
}

#[derive(Clone)]
pub struct Files {
    pub data_dir: PathBuf,
}

impl Files {
    fn path(&self) -> PathBuf {
        self.data_dir.join("upgrade")
    }

    pub fn folder(&self) -> Folder {
        Folder::Disk(self.path())
    }

    pub fn program(&self, digest: Digest) -> PathBuf {
        self.path().join(digest.to_string())
    }

    pub async fn kept(&self) -> Result<Option<Kept>, StoreError> {
        self.folder().load(KEPT, KEPT_VERSION).await
    }

    pub async fn keep(&self, kept: &Kept) -> Result<(), StoreError> {
        self.folder().write(KEPT, Folder::encode(KEPT_VERSION, kept)).await
    }

    pub async fn keep_none(&self) -> Result<(), StoreError> {
        self.folder().remove(KEPT).await
    }

    /// Blocks. `None` if the file is missing or damaged.
    pub fn read(&self, digest: Digest) -> Option<Vec<u8>> {
        fs::read(self.program(digest)).ok().filter(|bytes| Digest::of(bytes) == digest)
    }

    /// Blocks. Whatever can write to the data folder could have put the file there, so it is checked at each start.
    pub fn verify(&self, kept: &Kept, keys: &[SigningKey]) -> Result<(), String> {
        let bytes = self.read(kept.binary).ok_or("its file is missing or damaged")?;
        binary::verify(&bytes, kept.signature.as_deref(), keys).map_err(|error| error.to_string())
    }

    pub fn check_room(&self, bytes: u64) -> Result<(), String> {
        let free = rustix::fs::statvfs(&self.data_dir).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        let needed = bytes.saturating_add(SPARE_BYTES);
        match free {
            Ok(free) if free < needed => {
                let (place, [needed, free]) = (self.data_dir.display(), [needed, free].map(bytesize::ByteSize));
                Err(format!(
                    "the disk of {place} is too full: the release needs {needed}, and {free} is free; free some space"
                ))
            }
            _ => Ok(()),
        }
    }

    /// Blocks.
    pub fn write(&self, digest: Digest, bytes: &[u8]) -> Result<(), StoreError> {
        store::write_program(&self.program(digest), bytes)
    }

    /// Deletes every other release, and what a crash has left of one.
    pub async fn retain(&self, needed: impl Fn(Digest) -> bool) -> Result<(), StoreError> {
        for name in self.folder().names().await? {
            if Digest::from_hex(name.trim_end_matches(".unfinished")).is_some_and(|digest| !needed(digest)) {
                self.folder().remove(&name).await?;
            }
        }
        Ok(())
    }

    /// Before a trial, in case the new release deletes them, or leaves them in a form that this one cannot read.
    pub async fn copy_essentials(&self) -> Result<(), StoreError> {
        for name in ESSENTIAL {
            if let Some(bytes) = Folder::Disk(self.data_dir.clone()).read(name).await? {
                self.folder().write(&copy_of(name), bytes).await?;
            }
        }
        Ok(())
    }

    /// Puts back those that `is_lost` names by their paths. Returns whether there were any.
    pub async fn restore_essentials(&self, is_lost: impl Fn(&Path) -> bool) -> Result<bool, StoreError> {
        let mut has_restored = false;
        for name in ESSENTIAL.into_iter().filter(|name| is_lost(&self.data_dir.join(name))) {
            if let Some(bytes) = self.folder().read(&copy_of(name)).await? {
                Folder::Disk(self.data_dir.clone()).write(name, bytes).await?;
                has_restored = true;
            }
        }
        Ok(has_restored)
    }

    pub async fn drop_essentials(&self) -> Result<(), StoreError> {
        for name in ESSENTIAL {
            self.folder().remove(&copy_of(name)).await?;
        }
        Ok(())
    }

    /// Counts a start of the kept release, and returns false if it has died in too many. The count then begins anew, as
    /// the installed binary may fail too, for a cause that will be mended.
    pub async fn count_start(&self) -> bool {
        // Another controller has the folder, so this start is about to be refused.
        let Ok(_lock) = DataDir::open(&self.data_dir) else { return true };
        let failed = self.folder().read(STARTS).await.ok().flatten().map_or(0, |marks| marks.len());
        let next = if failed < MAX_FAILED_STARTS { failed + 1 } else { 0 };
        // A full disk must not keep the site from starting.
        let _ = self.folder().write(STARTS, vec![b'.'; next].into()).await;
        next > 0
    }

    pub async fn clear_starts(&self) -> Result<(), StoreError> {
        self.folder().remove(STARTS).await
    }
}

fn copy_of(name: &str) -> String {
    format!("{}.before-trial", name.trim_start_matches("upgrade/"))
}

pub fn cannot_start(program: &Path, error: &std::io::Error) -> String {
    let remedy = match error.kind() {
        std::io::ErrorKind::PermissionDenied => "; see that its disk is not mounted with noexec",
        _ => "",
    };
    text::line(&format!("cannot start {}: {error}{remedy}", program.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_release_0_2_0_keeps_is_read() {
        let (folder, digest) = (tempfile::tempdir().unwrap(), "ab".repeat(32));
        let files = Files { data_dir: folder.path().to_owned() };
        let data = format!(r#"{{"installed":9,"binary":"{digest}","release":"0123456789ab","signature":"s"}}"#);
        let text = format!(r#"{{"version":1,"data":{data}}}"#);
        files.folder().write("kept.json", text.clone().into()).await.unwrap();
        files.keep(&files.kept().await.unwrap().unwrap()).await.unwrap();
        assert_eq!(fs::read_to_string(folder.path().join("upgrade/kept.json")).unwrap(), text);
    }
}
