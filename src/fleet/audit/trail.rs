//! The latest audit entries, shared fairly among users. It has no lock or clock.
//!
//! Entries are kept as JSON, many in one buffer. As structs, their strings would lie scattered among the buffers of the
//! calls that made them, and keep the allocator from returning that memory after a burst.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::store::Record;

const MAX_ENTRIES: usize = 10_000;
/// Entries are stored in pages of consecutive ids, so that a busy second writes few records. Evictions leave gaps.
const IDS_PER_PAGE: u64 = 50;

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub entries: Vec<Box<RawValue>>,
}

impl Record for Page {
    const TABLE: &str = "audit";
    const VERSION: u32 = 1;
}

/// A page in memory: the JSON of its entries end to end, and the id and length of each.
#[derive(Clone, Default)]
pub struct PackedPage {
    json: String,
    lengths: Vec<(u64, usize)>,
}

impl PackedPage {
    /// Oldest first.
    pub fn entries(&self) -> Vec<&str> {
        let mut rest = self.json.as_str();
        let split = |(_, length): &(u64, usize)| {
            let entry;
            (entry, rest) = rest.split_at(*length);
            entry
        };
        self.lengths.iter().map(split).filter(|entry| !entry.is_empty()).collect()
    }

    /// Does nothing if the page lacks `id`. `None` removes it.
    fn replace(&mut self, id: u64, json: Option<&str>) {
        let Some(index) = self.lengths.iter().position(|(known, _)| *known == id) else { return };
        let start: usize = self.lengths[..index].iter().map(|(_, length)| length).sum();
        self.json.replace_range(start..start + self.lengths[index].1, json.unwrap_or_default());
        match json {
            Some(json) => self.lengths[index].1 = json.len(),
            None => drop(self.lengths.remove(index)),
        }
    }
}

#[derive(Default)]
pub struct Trail {
    pages: BTreeMap<u64, PackedPage>,
    /// The ids of each user's entries, oldest first. Callers without a name count as one user.
    ids_by_user: BTreeMap<Option<String>, VecDeque<u64>>,
    count: usize,
    last_id: u64,
    unsaved_pages: BTreeSet<u64>,
}

impl Trail {
    /// Takes stored entries, in the order of their ids.
    pub fn restore<'a>(entries: impl Iterator<Item = (u64, Option<String>, &'a str)>) -> Self {
        let mut trail = Self::default();
        for (id, user, json) in entries {
            trail.last_id = id;
            trail.insert(&user);
            trail.set(id, json);
        }
        Self { unsaved_pages: BTreeSet::new(), ..trail }
    }

    /// Makes room for a new entry, and returns its id.
    pub fn add(&mut self, user: &Option<String>) -> u64 {
        self.last_id += 1;
        self.insert(user);
        self.last_id
    }

    /// Sets or replaces the content of an entry, unless that was evicted.
    pub fn set(&mut self, id: u64, json: &str) {
        self.pages.entry(id / IDS_PER_PAGE).and_modify(|page| page.replace(id, Some(json)));
        self.unsaved_pages.insert(id / IDS_PER_PAGE);
    }

    fn insert(&mut self, user: &Option<String>) {
        match self.ids_by_user.get_mut(user) {
            Some(ids) => ids.push_back(self.last_id),
            None => drop(self.ids_by_user.insert(user.clone(), [self.last_id].into())),
        }
        self.pages.entry(self.last_id / IDS_PER_PAGE).or_default().lengths.push((self.last_id, 0));
        self.count += 1;
        if self.count > MAX_ENTRIES {
            self.evict();
        }
    }

    /// Drops the oldest entry of the user who has most, so that a flood of calls displaces only its own.
    fn evict(&mut self) -> Option<()> {
        let ids = self.ids_by_user.values_mut().max_by_key(|ids| (ids.len(), Reverse(ids.front().copied())))?;
        let id = ids.pop_front()?;
        if ids.is_empty() {
            self.ids_by_user.retain(|_, ids| !ids.is_empty());
        }
        self.count -= 1;
        self.unsaved_pages.insert(id / IDS_PER_PAGE);
        let page = self.pages.get_mut(&(id / IDS_PER_PAGE))?;
        page.replace(id, None);
        page.lengths.is_empty().then(|| drop(self.pages.remove(&(id / IDS_PER_PAGE))))
    }

    pub fn pages(&self) -> Vec<PackedPage> {
        self.pages.values().cloned().collect()
    }

    /// The pages to save. One that is `None` is to be deleted.
    pub fn take_unsaved(&mut self) -> Vec<(u64, Option<PackedPage>)> {
        let take = |number| {
            let page = self.pages.get_mut(&number);
            (
                number,
                page.map(|page| {
                    page.json.shrink_to_fit();
                    page.clone()
                }),
            )
        };
        std::mem::take(&mut self.unsaved_pages).into_iter().map(take).collect()
    }
}

impl From<PackedPage> for Page {
    fn from(page: PackedPage) -> Self {
        Self { entries: page.entries().into_iter().flat_map(|json| RawValue::from_string(json.to_owned())).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_evicts_only_its_own_entries_and_an_evicted_one_stays_out() {
        let mut trail = Trail::default();
        let mut call = |user: &str| {
            let id = trail.add(&Some(user.into()));
            trail.set(id, &id.to_string());
            id
        };
        let (quiet, evicted) = (call("quiet"), call("first"));
        for user in ["first", "second"] {
            (0..25_000).for_each(|_| _ = call(user));
        }
        [quiet, evicted].into_iter().for_each(|id| trail.set(id, "completed"));
        assert_eq!(Vec::from_iter(trail.ids_by_user.values().map(VecDeque::len)), [4999, 1, 5000]);
        let kept = Vec::from_iter(trail.pages.values().flat_map(PackedPage::entries));
        assert_eq!((kept.len(), &kept[..2], kept[9999]), (10_000, &["completed", "20004"][..], "50002"));
    }
}
