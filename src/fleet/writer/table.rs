//! Records held in memory, and the changes to them that have yet to be saved.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    ops::Deref,
    str::FromStr,
};

use bytes::Bytes;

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

impl<K, V> From<BTreeMap<K, V>> for Table<K, V> {
    fn from(records: BTreeMap<K, V>) -> Self {
        Self { records, ..Self::default() }
    }
}

impl<K, V> Deref for Table<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &BTreeMap<K, V> {
        &self.records
    }
}

impl<K: Ord + Clone + Display + FromStr, V: Record + Clone + Send + 'static> Table<K, V> {
    pub async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        let mut records = Vec::new();
        for (key, record) in store.load_all::<V>("").await? {
            let damaged =
                |_| StoreError::damaged(store.place(), format!("{} has a key {}", V::TABLE, text::line(&key)));

            records.push((key.parse().map_err(damaged)?, record));
        }
        // A map that is built at once has full nodes. Inserting keys in order would leave each half empty.
        Ok(BTreeMap::from_iter(records).into())
    }

    pub fn into_records(self) -> BTreeMap<K, V> {
        self.records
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

    pub fn remove_if(&mut self, is_removed: impl Fn(&V) -> bool) {
        self.urgent.extend(self.records.extract_if(.., |_, record| is_removed(record)).map(|(key, _)| key));
    }

    /// As `remove_if`, for records that do no harm if a crash brings them back.
    pub fn prune(&mut self, is_dead: impl Fn(&V) -> bool) {
        self.lazy.extend(self.records.extract_if(.., |_, record| is_dead(record)).map(|(key, _)| key));
    }

    pub fn edit(&mut self, key: &K) -> Option<&mut V> {
        self.records.get_mut(key).inspect(|_| _ = self.urgent.insert(key.clone()))
    }

    pub fn edit_lazily(&mut self, key: &K) -> Option<&mut V> {
        self.records.get_mut(key).inspect(|_| _ = self.lazy.insert(key.clone()))
    }

    /// Hands over every urgent change, and some of the lazy ones.
    pub fn take_changes(&mut self, changes: &mut Changes) {
        if changes.store_works {
            let mut keys = std::mem::take(&mut self.urgent);
            keys.extend(std::iter::from_fn(|| self.lazy.pop_first()).take(LAZY_PER_BATCH));
            keys.iter().for_each(|key| changes.set(key, self.records.get(key).cloned()));
            changes.has_more |= !self.lazy.is_empty();
        }
    }
}

/// Copies of the records for one write. They are encoded later, when no part's lock is held.
#[derive(Default)]
pub struct Changes {
    /// While this is false, a part keeps its changes for a later write.
    pub store_works: bool,
    pub(super) has_more: bool,
    pub(super) records: Vec<Encode>,
    pub(super) after_write: Vec<Box<dyn FnOnce() + Send>>,
}

type Encode = Box<dyn FnOnce(&mut Batch) + Send>;

impl Changes {
    /// `None` deletes.
    pub fn set<V: Record + Send + 'static>(&mut self, key: impl Display, record: Option<V>) {
        let key = key.to_string();
        self.records.push(Box::new(move |batch| match record {
            Some(record) => _ = batch.save(key, &record),
            None => _ = batch.delete(V::TABLE, key),
        }));
    }

    /// The same for a value that is bytes.
    pub fn set_bytes(&mut self, table: &'static str, key: String, bytes: Option<Bytes>) {
        self.records.push(Box::new(move |batch| match bytes {
            Some(bytes) => _ = batch.put(table, key, bytes),
            None => _ = batch.delete(table, key),
        }));
    }

    /// Runs `action` once the write has been tried, whether or not it succeeded.
    pub fn after_write(&mut self, action: impl FnOnce() + Send + 'static) {
        self.after_write.push(Box::new(action));
    }
}
