//! Paths that the environment gives.

use std::path::PathBuf;

/// An empty variable counts as unset.
pub fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// An XDG base directory: that in the variable if it is absolute, or else `in_home`.
pub fn base_directory(name: &str, in_home: &str) -> Option<PathBuf> {
    path(name).filter(|path| path.is_absolute()).or_else(|| Some(std::env::home_dir()?.join(in_home)))
}
