//! The changes of route that the parent has not been told yet.
//!
//! Only a name's latest state is kept, so a slow link up costs no more memory than the subtree has names. Parents go
//! before their children, and every attachment before any withdrawal, which would take along a cluster that has only
//! moved.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::message::{ClusterName, Reason, codec, limits::MAX_UP_PAYLOAD_BYTES, payload::Delta};

#[derive(Default)]
pub struct Export {
    attached: BTreeSet<(usize, ClusterName)>,
    gone: BTreeMap<ClusterName, Reason>,
}

impl Export {
    pub fn attached(&mut self, name: &ClusterName, old_depth: Option<usize>, depth: usize) {
        self.forget(name, old_depth);
        self.attached.insert((depth, name.clone()));
    }

    pub fn gone(&mut self, name: &ClusterName, old_depth: Option<usize>, reason: Reason) {
        self.forget(name, old_depth);
        self.gone.insert(name.clone(), reason);
    }

    fn forget(&mut self, name: &ClusterName, old_depth: Option<usize>) {
        match old_depth {
            Some(depth) => drop(self.attached.remove(&(depth, name.clone()))),
            None => drop(self.gone.remove(name)),
        }
    }

    pub fn has_attachments(&self) -> bool {
        !self.attached.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.attached.is_empty() && self.gone.is_empty()
    }

    pub fn take(&mut self, signed: impl Fn(&ClusterName) -> Option<Bytes>) -> Vec<Delta> {
        let (mut deltas, mut bytes) = (Vec::new(), 0);
        loop {
            let delta = match (self.attached.first(), self.gone.first_key_value()) {
                (Some((_, name)), _) => signed(name).map(Delta::Attached),
                (None, Some((name, reason))) => Some(Delta::Gone(name.clone(), reason.clone())),
                (None, None) => return deltas,
            };
            bytes += codec::encode(&delta).len();
            // Any one delta fits, as it came in a message of the same size.
            if bytes > MAX_UP_PAYLOAD_BYTES && !deltas.is_empty() {
                return deltas;
            }
            if self.attached.pop_first().is_none() {
                self.gone.pop_first();
            }
            deltas.extend(delta);
        }
    }
}
