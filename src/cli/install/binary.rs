//! The builds that can be copied to a host, each for one architecture.

use std::{fs, path::Path};

use bytes::Bytes;

use crate::{
    binary::{self, Architecture, NotABuild},
    daemon::Usage,
    message::content::Digest,
};

pub struct Binary {
    pub bytes: Bytes,
    /// In hex, as `sha256sum` prints it.
    pub sha256: String,
    pub predates_upgrades: bool,
    architecture: Architecture,
}

impl Binary {
    pub fn read(path: &Path) -> Result<Self, Usage> {
        let refuse = |fault: &str| Usage(format!("--binary: {} {fault}", path.display()));
        let bytes = fs::read(path).map_err(|error| refuse(&format!("cannot be read: {error}")))?;
        let architecture =
            Architecture::of(&bytes).ok_or_else(|| refuse("is not a Linux program; give a build of this one"))?;
        let predates_upgrades = binary::describe(&bytes) == Err(NotABuild::Unmarked);
        Ok(Self { sha256: Digest::of(&bytes).to_string(), predates_upgrades, bytes: bytes.into(), architecture })
    }

    pub fn architecture(&self) -> &'static str {
        self.architecture.name()
    }

    pub fn runs_on(&self, machine: &str) -> bool {
        self.architecture.runs_on(machine)
    }
}
