//! What a relay can see of a sealed message. The module `seal` makes and opens them.

use serde::{Deserialize, Serialize};

use super::ClusterName;

/// The X25519 public key of one process of a site, or of one term of the root. It travels only in what its owner signs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SealKey(pub [u8; 32]);

/// The start of a [`SealKey`]. It proves nothing, and only tells a message for another key from a forged one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SealKeyId([u8; 8]);

impl SealKey {
    pub fn id(&self) -> SealKeyId {
        SealKeyId(std::array::from_fn(|at| self.0[at]))
    }
}

/// Goes before the encrypted body of a sealed request or notice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WrappedKeys {
    pub root_key: SealKeyId,
    /// Unix seconds, by the root's clock.
    pub expires: u64,
    /// Sorted by name.
    pub targets: Vec<WrappedKey>,
}

/// The body's key, encrypted for one site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WrappedKey {
    pub name: ClusterName,
    pub site_key: SealKeyId,
    /// Counts the root's messages to this site.
    pub number: u64,
    pub ciphertext: [u8; WrappedKey::CIPHERTEXT_BYTES],
    pub tag: [u8; 16],
}

impl WrappedKey {
    /// The body's key, the true kind, and the flags for its stream and its compression.
    pub const CIPHERTEXT_BYTES: usize = 16 + 2 + 1;
    /// The most that one takes on the wire, beside its name.
    pub const MAX_BYTES: usize = 3 + 8 + 9 + Self::CIPHERTEXT_BYTES + 16;
}

impl WrappedKeys {
    pub fn get(&self, name: &ClusterName) -> Option<&WrappedKey> {
        self.targets.binary_search_by(|target| target.name.cmp(name)).ok().map(|at| &self.targets[at])
    }

    /// A copy with only the keys of `names`, which must be sorted.
    pub fn only<'a>(&self, names: impl IntoIterator<Item = &'a ClusterName>) -> Self {
        Self { targets: names.into_iter().filter_map(|name| self.get(name).cloned()).collect(), ..*self }
    }
}

/// Goes before the ciphertext of a sealed report.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportHead {
    pub root_key: SealKeyId,
    pub site_key: SealKeyId,
    /// Above the number of every message that the site has had from the root.
    pub received: u64,
    /// Counts the reports of the site's process.
    pub number: u64,
    /// Unix seconds, by the root's clock.
    pub expires: u64,
}
