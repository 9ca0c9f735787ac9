//! The route changes that the parent has not been sent yet.
//!
//! Only the latest state of each name is kept, so a slow uplink costs memory in proportion to the subtree at most.
//! Parents are sent before their children. Attachments are sent before withdrawals, because a withdrawal covers a whole
//! subtree, which could include a cluster that has only moved. Withdrawals are sent from the top down too, so that the
//! root logs one outage and not one for each cluster behind it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::{
    limits::MAX_UP_PAYLOAD_BYTES,
    message::{ClusterName, Reason, codec, payload::Delta},
};

#[derive(Default)]
pub struct Export {
    attached: BTreeSet<(usize, ClusterName)>,
    gone: BTreeMap<(usize, ClusterName), Reason>,
    /// The depth under which each name is filed in `gone`.
    gone_from: BTreeMap<ClusterName, usize>,
}

impl Export {
    pub fn attached(&mut self, name: &ClusterName, old_depth: Option<usize>, depth: usize) {
        self.forget(name, old_depth);
        self.attached.insert((depth, name.clone()));
    }

    pub fn gone(&mut self, name: &ClusterName, old_depth: Option<usize>, reason: Reason) {
        self.forget(name, old_depth);
        let depth = old_depth.unwrap_or_default();
        self.gone.insert((depth, name.clone()), reason);
        self.gone_from.insert(name.clone(), depth);
    }

    fn forget(&mut self, name: &ClusterName, old_depth: Option<usize>) {
        if let Some(depth) = old_depth {
            self.attached.remove(&(depth, name.clone()));
        } else if let Some(depth) = self.gone_from.remove(name) {
            self.gone.remove(&(depth, name.clone()));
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
                (None, Some(((_, name), reason))) => Some(Delta::Gone(name.clone(), reason.clone())),
                (None, None) => return deltas,
            };
            bytes += codec::encode(&delta).len();
            // Any one delta fits, as it came in a message of the same size.
            if bytes > MAX_UP_PAYLOAD_BYTES && !deltas.is_empty() {
                return deltas;
            }
            if self.attached.pop_first().is_none()
                && let Some(((_, name), _)) = self.gone.pop_first()
            {
                self.gone_from.remove(&name);
            }
            deltas.extend(delta);
        }
    }
}
