//! What the root tells every cluster about who is trusted.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Certificate;
use crate::message::{ClusterName, KeyId};

/// Signed by the last of its own `authorities`. Its time travels apart, so that the lists are sent only on a change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrustBundle {
    /// Only grows, also across a restore from a backup.
    pub serial: u64,
    /// Oldest first, each signed by the one before.
    pub authorities: Vec<Certificate>,
    /// How many of the oldest authorities are retired: their certificates are good only for renewal.
    pub retired: u32,
    /// The keys of removed and replaced clusters. One may be left out once its last certificate has expired.
    pub removed: BTreeSet<KeyId>,
    /// The holders of the relay role.
    pub relays: BTreeSet<ClusterName>,
}
