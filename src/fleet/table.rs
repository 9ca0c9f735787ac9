//! Records held in memory, which remember what the store has yet to be told.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    ops::Deref,
    str::FromStr,
};

use crate::{
    store::{Batch, Record, Store, StoreError},
    text,
};

/// Lazy changes in one batch, so that an enrolment never waits behind a whole fleet's reconnection.
const LAZY_PER_BATCH: usize = 512;

/// Reads go through `Deref`; every way to change a record marks it.
pub struct Table<K, V> {
    records: BTreeMap<K, V>,
    /// All go in the next batch, together.
    urgent: BTreeSet<K>,
    /// What a crash may lose without harm.
    lazy: BTreeSet<K>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { records: BTreeMap::new(), urgent: BTreeSet::new(), lazy: BTreeSet::new() }
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.records
    }
}

impl<K: Ord + Clone + Display + FromStr, V: Record> Table<K, V> {
    /// `adjust` changes each record in memory alone.
    pub async fn load(store: &dyn Store, mut adjust: impl FnMut(&mut V)) -> Result<Self, StoreError> {
        let mut records = Vec::new();
        for (key, mut record) in store.load_all::<V>("").await? {
            let damaged =
                |_| StoreError::damaged(store.place(), format!("{} has a key {}", V::TABLE, text::line(&key)));
            adjust(&mut record);
            records.push((key.parse().map_err(damaged)?, record));
        }
        // Built at once its nodes are full, where keys inserted in order would leave each half empty.
        Ok(Self { records: BTreeMap::from_iter(records), ..Self::default() })
    }

    pub fn insert(&mut self, key: K, record: V) {
        self.urgent.insert(key.clone());
        self.records.insert(key, record);
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (key, record) = self.records.remove_entry(key)?;
        self.urgent.insert(key);
        Some(record)
    }

    pub fn prune(&mut self, is_dead: impl Fn(&V) -> bool) {
        self.lazy.extend(self.records.extract_if(.., |_, record| is_dead(record)).map(|(key, _)| key));
    }

    pub fn edit(&mut self, key: &K) -> Option<&mut V> {
        self.records.get_mut(key).inspect(|_| _ = self.urgent.insert(key.clone()))
    }

    pub fn edit_lazily(&mut self, key: &K) -> Option<&mut V> {
        self.records.get_mut(key).inspect(|_| _ = self.lazy.insert(key.clone()))
    }

    pub fn has_backlog(&self) -> bool {
        !self.lazy.is_empty()
    }

    /// Moves every urgent change, and some of the lazy ones, into `batch`.
    pub fn drain(&mut self, batch: &mut Batch) {
        let mut keys = std::mem::take(&mut self.urgent);
        keys.extend(std::iter::from_fn(|| self.lazy.pop_first()).take(LAZY_PER_BATCH));
        for key in keys {
            match self.records.get(&key) {
                Some(record) => batch.save(key.to_string(), record),
                None => batch.delete(V::TABLE, key.to_string()),
            };
        }
    }
}
