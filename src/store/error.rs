//! What can go wrong with stored state. Each error names the file or object, and never quotes its content.

use std::{io, path::Path};

use crate::text;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{place} is in use by another clustercontroller; stop that one, or give this one its own --data-dir")]
    InUse { place: String },
    #[error("{place} is damaged ({fault}) and was left as it is; put back a good copy, or move it away to do without")]
    Damaged { place: String, fault: String },
    #[error(
        "{place} has format version {found}, which is newer than this release's {known}, and was left as it is; \
         run a newer clustercontroller"
    )]
    Newer { place: String, found: u32, known: u32 },
    #[error("cannot write {place}: the disk is full; free some space")]
    Full { place: String },
    /// Trying again may help.
    #[error("cannot use {place}: {cause}")]
    Unavailable { place: String, cause: String },
    #[error("another root has taken over {place}; ask the leader")]
    Fenced { place: String },
}

impl StoreError {
    /// Whether waiting may cure it, with the stored state as it is.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Full { .. } | Self::Unavailable { .. })
    }

    pub fn damaged(place: impl Into<String>, fault: impl Into<String>) -> Self {
        Self::Damaged { place: place.into(), fault: fault.into() }
    }

    pub(super) fn io(path: &Path, error: &io::Error) -> Self {
        let place = place_of(path);
        let remedy = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => return Self::Full { place },
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                "; run as its owner, or choose a place that this user can write"
            }
            _ => "",
        };
        Self::Unavailable { place, cause: format!("{error}{remedy}") }
    }
}

pub(super) fn place_of(path: &Path) -> String {
    text::line(&path.to_string_lossy())
}
