//! A statement sent as its difference from an earlier one, so that a removal costs each link a few bytes however long
//! the lists are.
//!
//! It has no signature of its own. The receiver rebuilds the very bytes that the root signed, and checks those.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Statement, key::Signed};
use crate::message::{ClusterName, KeyId, codec};

/// What a set gains and loses.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit<T>(pub Vec<T>, pub Vec<T>);

impl<T: Ord + Clone> Edit<T> {
    fn between(old: &BTreeSet<T>, new: &BTreeSet<T>) -> Self {
        Self(new.difference(old).cloned().collect(), old.difference(new).cloned().collect())
    }

    fn apply(&self, set: &mut BTreeSet<T>) {
        set.extend(self.0.iter().cloned());
        self.1.iter().for_each(|lost| _ = set.remove(lost));
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Amendment {
    pub serial: u64,
    pub removed: Edit<KeyId>,
    pub relays: Edit<ClusterName>,
    /// The root's, over the whole new statement.
    pub signature: Bytes,
}

impl Amendment {
    /// What turns one signed statement into another. `None` if more than the lists has changed.
    pub fn between(old: &Bytes, new: &Bytes) -> Option<Self> {
        let signed: Signed = codec::decode(new).ok()?;
        let (before, after): (Statement, Statement) =
            (codec::decode::<Signed>(old).ok()?.read().ok()?, signed.read().ok()?);
        let amendment = Self {
            serial: after.serial,
            removed: Edit::between(&before.removed, &after.removed),
            relays: Edit::between(&before.relays, &after.relays),
            signature: signed.signature,
        };
        (amendment.apply(old)? == new).then_some(amendment)
    }

    /// The signed statement that follows from `old`, still to be checked.
    pub(super) fn apply(&self, old: &Bytes) -> Option<Bytes> {
        let old: Signed = codec::decode(old).ok()?;
        let (mut statement, known) = codec::decode_prefix::<Statement>(&old.body).ok()?;
        statement.serial = self.serial;
        self.removed.apply(&mut statement.removed);
        self.relays.apply(&mut statement.relays);
        // A later release's extensions are signed too.
        let body = [&codec::encode(&statement)[..], &old.body[known..]].concat().into();
        Some(codec::encode(&Signed { body, signature: self.signature.clone() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::{Authority, Trust, testing::statement};

    #[test]
    fn it_is_short_whatever_the_lists_hold_and_cannot_be_bent() {
        let authority = Authority::generate();
        let listing = |serial, keys: std::ops::Range<u128>, relay: &str| {
            let (removed, relays) =
                (keys.map(|key| KeyId(key.to_le_bytes())).collect(), [relay.parse().unwrap()].into());
            authority.sign_statement(&Statement { removed, relays, ..statement(&authority, serial) })
        };
        let (old, new) = (listing(1, 0..1000, "a"), listing(2, 1..1001, "b"));
        let amendment = || Amendment::between(&old, &new).unwrap();
        assert!(codec::encode(&amendment()).len() < 128);

        let trust = Trust::new(authority.lineage().to_vec());
        assert!(!trust.amend_statement(&amendment()), "there is nothing to amend");
        trust.install_statement(old.clone()).unwrap();
        assert!(!trust.amend_statement(&Amendment { removed: Edit(vec![], vec![]), ..amendment() }));
        assert_eq!(trust.serial(), 1);
        for _ in 0..2 {
            assert!(trust.amend_statement(&amendment()));
            assert_eq!(trust.signed_statement().as_ref(), Some(&new));
        }

        let next = authority.rotate();
        assert!(Amendment::between(&new, &next.sign_statement(&statement(&next, 3))).is_none());
    }
}
