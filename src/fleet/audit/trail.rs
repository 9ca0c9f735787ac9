//! The latest audit entries, shared fairly among users. It has no lock or clock.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    fleet::{
        types::{AuditEntry, AuditQuery},
        writer::Changes,
    },
    store::Record,
};

const MAX_ENTRIES: usize = 10_000;
/// Entries are stored in pages of consecutive ids, so that a busy second writes few records. Evictions leave gaps.
const IDS_PER_PAGE: u64 = 50;
const DEFAULT_LIMIT: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct Page {
    entries: Vec<Arc<AuditEntry>>,
}

impl Record for Page {
    const TABLE: &str = "audit";
    const VERSION: u32 = 1;
}

#[derive(Default)]
pub struct Trail {
    entries: BTreeMap<u64, Arc<AuditEntry>>,
    /// The ids of each user's entries, oldest first. Callers without a name count as one user.
    ids_by_user: BTreeMap<Option<String>, VecDeque<u64>>,
    unsaved_pages: BTreeSet<u64>,
}

impl Trail {
    pub fn restore(pages: impl Iterator<Item = Page>) -> Self {
        let entries: BTreeMap<_, _> = pages.flat_map(|page| page.entries).map(|entry| (entry.id, entry)).collect();
        let mut trail = Self::default();
        entries.into_values().for_each(|entry| trail.append(entry));
        trail
    }

    /// Adds an entry whose id is 0 under the next id. Any other replaces its earlier state, unless that was evicted.
    pub fn put(&mut self, mut entry: AuditEntry) -> Arc<AuditEntry> {
        let is_new = entry.id == 0;
        if is_new {
            entry.id = self.entries.last_key_value().map_or(0, |(id, _)| *id) + 1;
        }
        let entry = Arc::new(entry);
        if is_new {
            self.append(entry.clone());
        } else if let Some(earlier) = self.entries.get_mut(&entry.id) {
            *earlier = entry.clone();
        }
        self.unsaved_pages.insert(entry.id / IDS_PER_PAGE);
        entry
    }

    fn append(&mut self, entry: Arc<AuditEntry>) {
        match self.ids_by_user.get_mut(&entry.user) {
            Some(ids) => ids.push_back(entry.id),
            None => drop(self.ids_by_user.insert(entry.user.clone(), [entry.id].into())),
        }
        self.entries.insert(entry.id, entry);
        if self.entries.len() > MAX_ENTRIES {
            self.evict();
        }
    }

    /// Drops the oldest entry of the user who has most, so that a flood of calls displaces only its own.
    fn evict(&mut self) -> Option<()> {
        let ids = self.ids_by_user.values_mut().max_by_key(|ids| (ids.len(), Reverse(ids.front().copied())))?;
        let evicted = self.entries.remove(&ids.pop_front()?)?;
        if ids.is_empty() {
            self.ids_by_user.remove(&evicted.user);
        }
        self.unsaved_pages.insert(evicted.id / IDS_PER_PAGE);
        Some(())
    }

    /// The latest entries that match, newest first.
    pub fn search(&self, query: &AuditQuery) -> Vec<Arc<AuditEntry>> {
        let matching = (self.entries.values().rev())
            .filter(|entry| query.user.is_none() || entry.user == query.user)
            .filter(|entry| query.cluster.as_ref().is_none_or(|name| entry.clusters.contains(name)));
        matching.take(query.limit.unwrap_or(DEFAULT_LIMIT)).cloned().collect()
    }

    pub fn take_changes(&mut self, changes: &mut Changes) {
        if !changes.store_works {
            return;
        }
        for number in std::mem::take(&mut self.unsaved_pages) {
            let ids = number * IDS_PER_PAGE..(number + 1) * IDS_PER_PAGE;
            let entries: Vec<_> = self.entries.range(ids).map(|(_, entry)| entry.clone()).collect();
            changes.set(number, (!entries.is_empty()).then_some(Page { entries }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_evicts_only_its_own_entries_and_an_evicted_one_stays_out() {
        let mut trail = Trail::default();
        let mut call = |user: &str| trail.put(AuditEntry { user: Some(user.into()), ..AuditEntry::default() });
        let (quiet, evicted) = (call("quiet"), call("first"));
        for user in ["first", "second"] {
            (0..25_000).for_each(|_| drop(call(user)));
        }
        for entry in [quiet, evicted] {
            trail.put(AuditEntry { outcome: Some("done".into()), ..AuditEntry::clone(&entry) });
        }
        assert_eq!(Vec::from_iter(trail.ids_by_user.values().map(VecDeque::len)), [4999, 1, 5000]);
        let kept = trail.search(&AuditQuery { limit: Some(usize::MAX), ..AuditQuery::default() });
        assert_eq!((kept.len(), kept[0].id), (10_000, 50_002));
        assert_eq!(Vec::from_iter(kept.iter().filter(|it| it.outcome.is_some()).map(|it| it.id)), [1]);
    }
}
