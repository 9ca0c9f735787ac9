//! The answers that each link still owes. There are no timers here: the root times a request out, and cancels it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{channel::LinkId, message::ClusterName};

struct PendingRequest {
    uplink: LinkId,
    owed: BTreeMap<LinkId, Owed>,
}

/// What one link owes for one request. Most links lead to one cluster, for which a set would take ten times the memory
/// of a slice.
struct Owed {
    /// Sorted by name, each with whether it has yet to answer.
    asked: Box<[(ClusterName, bool)]>,
    left: usize,
}

impl Owed {
    /// Returns whether `name` still owed an answer.
    fn mark_answered(&mut self, name: &ClusterName) -> bool {
        let place = self.asked.binary_search_by(|(asked, _)| asked.cmp(name));
        let was_owed = place.is_ok_and(|place| std::mem::take(&mut self.asked[place].1));
        self.left -= usize::from(was_owed);
        was_owed
    }

    /// Frees the names that have answered. No limit counts them, so one slow cluster must not keep them all in memory.
    fn compact(&mut self) {
        if self.left <= self.asked.len() / 2 {
            self.asked = std::mem::take(&mut self.asked).into_iter().filter(|(_, is_owed)| *is_owed).collect();
        }
    }
}

#[derive(Default)]
pub struct Pending {
    requests: BTreeMap<u64, PendingRequest>,
    by_link: BTreeSet<(LinkId, u64)>,
    names: usize,
}

impl Pending {
    /// How many answers are owed in all.
    pub fn names(&self) -> usize {
        self.names
    }

    pub fn uplink_of(&self, id: u64) -> Option<LinkId> {
        self.requests.get(&id).map(|open| open.uplink)
    }

    pub fn insert(&mut self, id: u64, uplink: LinkId, link: LinkId, names: BTreeSet<ClusterName>) {
        self.names += names.len();
        self.by_link.insert((link, id));
        let owed = Owed { left: names.len(), asked: names.into_iter().map(|name| (name, true)).collect() };
        self.requests
            .entry(id)
            .or_insert_with(|| PendingRequest { uplink, owed: BTreeMap::new() })
            .owed
            .insert(link, owed);
    }

    /// Removes from `names` those that `link` owes no answer for, and returns the uplink that the rest go to.
    pub fn mark_answered(&mut self, id: u64, link: LinkId, names: &mut Vec<ClusterName>) -> Option<LinkId> {
        let open = self.requests.get_mut(&id)?;
        let (uplink, owed) = (open.uplink, open.owed.get_mut(&link)?);
        names.retain(|name| owed.mark_answered(name));
        self.names -= names.len();
        if owed.left == 0 {
            self.take(id, link);
        } else {
            owed.compact();
        }
        (!names.is_empty()).then_some(uplink)
    }

    /// Gives up on what one link owes for one request.
    pub fn take(&mut self, id: u64, link: LinkId) -> Option<(LinkId, impl Iterator<Item = ClusterName> + use<>)> {
        let open = self.requests.get_mut(&id)?;
        let (uplink, Owed { asked, left }) = (open.uplink, open.owed.remove(&link)?);
        if open.owed.is_empty() {
            self.requests.remove(&id);
        }
        self.by_link.remove(&(link, id));
        self.names -= left;
        Some((uplink, asked.into_iter().filter_map(|(name, is_owed)| is_owed.then_some(name))))
    }

    /// Forgets a request, and returns the links that still owed answers to it.
    pub fn cancel(&mut self, id: u64) -> Vec<LinkId> {
        let links: Vec<_> = self.requests.get(&id).into_iter().flat_map(|open| open.owed.keys().copied()).collect();
        for link in &links {
            self.take(id, *link);
        }
        links
    }

    pub fn sent_over(&self, link: LinkId) -> Vec<u64> {
        self.by_link.range((link, 0)..=(link, u64::MAX)).map(|(_, id)| *id).collect()
    }

    pub fn came_over(&self, uplink: LinkId) -> Vec<u64> {
        self.requests.iter().filter(|(_, open)| open.uplink == uplink).map(|(id, _)| *id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_held_shrinks_with_what_is_owed() {
        let (uplink, link, mut pending) = (LinkId(0), LinkId(1), Pending::default());
        let names = Vec::from_iter((0..100).map(|number| format!("shop-{number}").parse::<ClusterName>().unwrap()));
        pending.insert(7, uplink, link, names.iter().cloned().collect());
        for name in &names[1..] {
            let mut answered = vec![name.clone(), name.clone()];
            assert_eq!(pending.mark_answered(7, link, &mut answered), Some(uplink));
            assert_eq!(answered, std::slice::from_ref(name));
            assert_eq!(pending.mark_answered(7, link, &mut answered), None);
            assert!(pending.requests[&7].owed[&link].asked.len() < 2 * pending.names());
        }
        assert_eq!(Vec::from_iter(pending.take(7, link).unwrap().1), names[..1]);
        assert_eq!(pending.names(), 0);
    }
}
