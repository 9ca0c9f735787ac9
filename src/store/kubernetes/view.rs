//! What the Kubernetes store holds, as this process last saw it, and the plan for each write. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::limits::{KIB, MIB};

/// A larger value leaves memory when it leaves the head.
const MAX_INLINE_BYTES: usize = KIB;
/// Every write sends the whole head, and etcd keeps each version for minutes, so the head stays small.
const MAX_TAIL_BYTES: usize = 32 * KIB;
/// Bounds the head, and the reads of a start.
const MAX_SEGMENTS: usize = 256;
const MIN_SEGMENTS_TO_COMPACT: usize = 8;
/// A pack this small is merged with others, so that the number of Secrets follows the bytes stored.
const SMALL_PACK_BYTES: u64 = 128 * KIB as u64;
/// Bounds how long one compaction holds up writes, beyond rewriting the index.
const MAX_MOVED_BYTES: u64 = 8 * MIB as u64;

/// Bytes that never change, in one or more Secrets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pack {
    pub id: u64,
    pub len: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Extent {
    pub pack: Pack,
    pub offset: u64,
    pub len: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Value {
    Inline(Bytes),
    Packed(Extent),
}

/// A table and a key.
pub type Name = (String, String);
/// `None` deletes.
pub type Entry = (Name, Option<Value>);

/// The one object that changes. The store's content is the entries of each segment in turn, and then the tail.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Head {
    /// Who claimed the store last.
    pub writer: u64,
    /// Counts the writes, so that an etcd that was put back in time shows.
    pub serial: u64,
    pub segments: Vec<Pack>,
    pub tail: Vec<Entry>,
}

#[derive(Default)]
pub struct View {
    pub head: Head,
    /// The head's resource version. `None` while there is no head.
    pub version: Option<String>,
    pub records: BTreeMap<Name, Value>,
    /// How many bytes of each pack of values are still in use.
    live: BTreeMap<Pack, u64>,
}

pub enum Plan {
    /// The head takes these as its tail.
    Tail(Vec<Entry>),
    /// These become one more segment.
    Spill(Vec<Entry>),
    /// These become the only segment, with their values in `sparse` packs moved to a new one.
    Compact { entries: Vec<Entry>, sparse: BTreeSet<Pack> },
}

impl View {
    /// Returns the packs that this leaves unused.
    pub fn apply(&mut self, entries: impl IntoIterator<Item = Entry>) -> Vec<Pack> {
        let mut unused = Vec::new();
        for (name, value) in entries {
            if let Some(Value::Packed(extent)) = &value {
                *self.live.entry(extent.pack).or_default() += extent.len;
            }
            let old = match value {
                Some(value) => self.records.insert(name, value),
                None => self.records.remove(&name),
            };
            if let Some(Value::Packed(extent)) = old
                && let Some(live) = self.live.get_mut(&extent.pack)
            {
                *live -= extent.len;
                if *live == 0 {
                    self.live.remove(&extent.pack);
                    unused.push(extent.pack);
                }
            }
        }
        unused
    }

    pub fn uses(&self, id: u64) -> bool {
        self.head.segments.iter().any(|pack| pack.id == id)
            || self.live.range(Pack { id, len: 0 }..=Pack { id, len: u64::MAX }).next().is_some()
    }

    pub fn range<'a>(&'a self, table: &'a str, prefix: &'a str) -> impl Iterator<Item = (&'a Name, &'a Value)> {
        let from = (table.to_owned(), prefix.to_owned());
        self.records.range(from..).take_while(move |((within, key), _)| within == table && key.starts_with(prefix))
    }

    pub fn plan(&self, changes: &[Entry]) -> Plan {
        let latest: BTreeMap<_, _> = self.head.tail.iter().chain(changes).cloned().collect();
        let size = |(table, key): &Name, value: &Option<Value>| {
            table.len() + key.len() + if let Some(Value::Inline(bytes)) = value { bytes.len() + 8 } else { 8 }
        };
        if latest.iter().map(|(name, value)| size(name, value)).sum::<usize>() <= MAX_TAIL_BYTES {
            return Plan::Tail(latest.into_iter().collect());
        }
        if !self.wants_compaction() {
            return Plan::Spill(latest.into_iter().collect());
        }
        let kept = self.records.iter().filter(|(name, _)| !latest.contains_key(name));
        let mut entries: Vec<_> = kept.map(|(name, value)| (name.clone(), Some(value.clone()))).collect();
        entries.extend(latest);
        Plan::Compact { entries, sparse: self.sparse_packs() }
    }

    /// Once the later segments outweigh the first, so that rewriting costs a constant for each byte written.
    fn wants_compaction(&self) -> bool {
        let Some((first, later)) = self.head.segments.split_first() else { return false };
        let outweighed = later.iter().map(|pack| pack.len).sum::<u64>() >= first.len;
        later.len() >= MAX_SEGMENTS || (later.len() >= MIN_SEGMENTS_TO_COMPACT && outweighed)
    }

    fn sparse_packs(&self) -> BTreeSet<Pack> {
        let mut moved = 0;
        let sparse = self.live.iter().filter(|(pack, live)| pack.len < SMALL_PACK_BYTES || **live < pack.len / 2);
        let within_budget = sparse.take_while(|(_, live)| {
            let fits = moved < MAX_MOVED_BYTES;
            moved += **live;
            fits
        });
        within_budget.map(|(pack, _)| *pack).collect()
    }
}

/// Moves the large values out of `entries` into the pack `id`, and returns its bytes.
pub fn pack_values(entries: &mut [Entry], id: u64) -> Vec<u8> {
    let large = |value: &Option<Value>| match value {
        Some(Value::Inline(bytes)) if bytes.len() > MAX_INLINE_BYTES => Some(bytes.clone()),
        _ => None,
    };
    let len: usize = entries.iter().filter_map(|(_, value)| large(value)).map(|bytes| bytes.len()).sum();
    let (pack, mut packed) = (Pack { id, len: len as u64 }, Vec::with_capacity(len));
    for (_, value) in entries {
        if let Some(bytes) = large(value) {
            *value = Some(Value::Packed(Extent { pack, offset: packed.len() as u64, len: bytes.len() as u64 }));
            packed.extend_from_slice(&bytes);
        }
    }
    packed
}
