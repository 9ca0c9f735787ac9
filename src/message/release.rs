//! The names and small values of the controller's own releases that the root, the sites and the operator API share.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{content::Digest, reason::printable};
use crate::text;

/// Twelve hexadecimal digits that follow from a release's builds, so the same files always get the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct ReleaseId([u8; 6]);

impl ReleaseId {
    pub fn of(builds: impl Iterator<Item = Digest>) -> Self {
        let mut builds = Vec::from_iter(builds.map(|digest| digest.0));
        builds.sort();
        let digest = Digest::of(builds.as_flattened());
        Self(std::array::from_fn(|at| digest.0[at]))
    }
}

impl FromStr for ReleaseId {
    type Err = String;

    fn from_str(id: &str) -> Result<Self, String> {
        let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(id.as_bytes()).ok();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or_else(|| {
            format!("\"{}\" is not a release's id; see `clustercontroller release list`", text::line(id))
        })
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::hex(&self.0))
    }
}

text::stored_as_text!(ReleaseId);

/// What a site's process says of itself when it attaches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// Of the file that it runs.
    pub binary: Digest,
    pub upgrades: Upgrades,
}

/// Whether a site takes releases from the root.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Upgrades {
    NotAccepted,
    InPod,
    Accepted {
        #[serde(deserialize_with = "printable")]
        architecture: String,
        /// Changes whenever the host's owner installs a binary.
        installed: u64,
    },
}
