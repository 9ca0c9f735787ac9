//! The root's state: values by table and key, with the same guarantees in redb and in Kubernetes.

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{StoreError, versioned};
use crate::text;

pub type Pending<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// A value may be of any size that fits in memory. Large ones stay out of memory until they are asked for.
///
/// Reads see every write of this handle that has returned, and another process's only after `refresh` or `claim`.
pub trait Store: Send + Sync {
    /// Where the state is, for messages.
    fn place(&self) -> String;

    fn get<'a>(&'a self, table: &'a str, key: &'a str) -> Pending<'a, Option<Bytes>>;

    /// The keys that start with `prefix`, in byte order, with their values.
    fn scan<'a>(&'a self, table: &'a str, prefix: &'a str) -> Pending<'a, Vec<(String, Bytes)>>;

    /// Applies the whole batch or none of it, durably. Batches apply in the order in which they were first polled.
    ///
    /// After an error or a dropped future the batch may still apply, but never after a later one. A write costs a
    /// sync or a round trip whatever its size, so callers put many changes in one.
    fn write(&self, batch: Batch) -> Pending<'_, ()>;

    /// Stores `value` unless the key has one, and returns what the key then holds. It needs no claim, so that of
    /// several racing roots all get the first one's value.
    fn create<'a>(&'a self, table: &'a str, key: &'a str, value: Bytes) -> Pending<'a, Bytes>;

    /// Catches up with other processes.
    fn refresh(&self) -> Pending<'_, ()>;

    /// Catches up and becomes the only writer: every write of an earlier claimant fails from now on, as `Fenced`.
    fn claim(&self) -> Pending<'_, ()>;

    /// Ends once a write or a `refresh` has shown that this handle's claim is lost.
    fn fenced(&self) -> BoxFuture<'_, ()>;

    /// Every record as of one moment, by table and key, as a batch that would write them.
    fn export(&self) -> Pending<'_, Batch>;
}

/// A value stored as JSON with its version. An older version is read by the same type, so a new field needs a default.
pub trait Record: Serialize + DeserializeOwned {
    const TABLE: &str;
    const VERSION: u32;

    fn to_stored(&self) -> Bytes {
        versioned::encode(Self::VERSION, self).into()
    }

    /// `place` is that of the store or backup.
    fn from_stored(place: &str, key: &str, bytes: &[u8]) -> Result<Self, StoreError> {
        let place = || format!("the record {}/{} in {place}", Self::TABLE, text::line(key));
        versioned::decode(Self::VERSION, bytes, place)
    }
}

impl dyn Store + '_ {
    pub async fn load<T: Record>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.get(T::TABLE, key).await?.map(|bytes| T::from_stored(&self.place(), key, &bytes)).transpose()
    }

    /// The records whose keys start with `prefix`, in byte order.
    pub async fn load_all<T: Record>(&self, prefix: &str) -> Result<Vec<(String, T)>, StoreError> {
        let (place, found) = (self.place(), self.scan(T::TABLE, prefix).await?);
        found.into_iter().map(|(key, bytes)| T::from_stored(&place, &key, &bytes).map(|record| (key, record))).collect()
    }

    pub async fn load_or_create<T: Record>(&self, key: &str, record: &T) -> Result<T, StoreError> {
        let stored = self.create(T::TABLE, key, record.to_stored()).await?;
        T::from_stored(&self.place(), key, &stored)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub table: String,
    pub key: String,
    /// `None` deletes.
    pub value: Option<Bytes>,
}

/// Changes that apply together, in order. It has no `Debug`, as values may be secrets.
#[derive(Clone, Default, PartialEq)]
pub struct Batch(pub(super) Vec<Change>);

impl Batch {
    pub fn put(&mut self, table: &str, key: impl Into<String>, value: impl Into<Bytes>) -> &mut Self {
        self.0.push(Change { table: table.to_owned(), key: key.into(), value: Some(value.into()) });
        self
    }

    pub fn save<T: Record>(&mut self, key: impl Into<String>, record: &T) -> &mut Self {
        self.put(T::TABLE, key, record.to_stored())
    }

    pub fn delete(&mut self, table: &str, key: impl Into<String>) -> &mut Self {
        self.0.push(Change { table: table.to_owned(), key: key.into(), value: None });
        self
    }

    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    /// What the batch leaves at a key.
    pub fn get(&self, table: &str, key: &str) -> Option<&Bytes> {
        self.0.iter().rfind(|change| change.table == table && change.key == key)?.value.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
