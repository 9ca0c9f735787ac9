//! The files of the checkout.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// At any depth.
pub fn files_below(folder: &str) -> Vec<PathBuf> {
    let (mut folders, mut files) = (vec![source(folder)], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() { folders.push(path) } else { files.push(path) }
        }
    }
    files
}
