//! The root's records in Secrets, as a log with one mutable head.
//!
//! Kubernetes has no transaction over several objects, so a write first creates whatever packs it needs, which nothing
//! refers to yet, and then replaces the head at the version last seen. That one step makes a batch atomic, orders the
//! batches, and fences a deposed leader, whose version is out of date. The view changes only after that step and with
//! no wait in between, so a write that fails or is dropped leaves it as it was.

mod secrets;
mod view;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::{
    secrets::{Secrets, parts_of, place},
    view::{Entry, Extent, Head, Name, Pack, Plan, Value, View, pack_values},
};
use super::{Batch, Store, StoreError, checksummed, records::Pending};
use crate::identity::random;

/// How often a step is tried while another process keeps changing the store under it.
const ATTEMPTS: usize = 20;
const SEGMENTS_AT_ONCE: usize = 8;

pub struct KubernetesStore {
    secrets: Secrets,
    view: Mutex<View>,
    /// Held by whoever may change the view. The mutex is fair, which orders the writes.
    turn: tokio::sync::Mutex<Turn>,
    /// This handle's mark in the head, while it is the writer.
    claim: watch::Sender<Option<u64>>,
}

#[derive(Default)]
struct Turn {
    /// Packs that may be unused. One of a write that got no answer may still come into use, until the head next moves.
    doubtful: Vec<Pack>,
}

fn new_id() -> u64 {
    u64::from_le_bytes(random())
}

fn contended() -> StoreError {
    StoreError::Unavailable { place: place(), cause: "another process keeps changing it; try again".into() }
}

impl KubernetesStore {
    /// Reads the index. Nothing is created until the first write.
    pub async fn open(client: Client) -> Result<Self, StoreError> {
        let store = Self {
            secrets: Secrets::new(client),
            view: Mutex::default(),
            turn: Default::default(),
            claim: watch::Sender::new(None),
        };
        store.refresh().await?;
        Ok(store)
    }

    async fn catch_up(&self, _turn: &mut Turn) -> Result<(), StoreError> {
        let mut failed: Option<(Option<String>, StoreError)> = None;
        for _ in 0..ATTEMPTS {
            let (version, outcome) = match self.secrets.read_head().await? {
                Some((head, version)) => (version.clone(), self.follow(head, version).await),
                None => (None, self.confirm_new().await),
            };
            // What is missing is damage only if the head has stayed as it was; else a writer was at work.
            match (outcome, failed.take()) {
                (Err(StoreError::Damaged { .. }), Some((before, error))) if before == version => return Err(error),
                (Err(error @ StoreError::Damaged { .. }), _) => failed = Some((version, error)),
                (outcome, _) => return outcome,
            }
        }
        Err(contended())
    }

    async fn confirm_new(&self) -> Result<(), StoreError> {
        let had_head = self.view.lock().version.is_some();
        if had_head || !self.secrets.list_parts().await?.is_empty() {
            return Err(StoreError::damaged(
                place(),
                "it was deleted, and the Secrets named after it are of no use alone",
            ));
        }
        Ok(())
    }

    async fn follow(&self, head: Head, version: Option<String>) -> Result<(), StoreError> {
        let (same_history, known) = {
            let view = self.view.lock();
            if view.version == version {
                return Ok(());
            }
            let same_history = head.writer == view.head.writer && head.serial >= view.head.serial;
            let grown = same_history && head.segments.starts_with(&view.head.segments);
            (same_history, grown.then_some(view.head.segments.len()))
        };
        if !same_history {
            self.claim.send_replace(None);
        }
        let unread = head.segments[known.unwrap_or(0)..].to_vec();
        let segments = stream::iter(unread).map(|pack| self.read_segment(pack)).buffered(SEGMENTS_AT_ONCE);
        let segments: Vec<_> = segments.try_collect().await?;

        let mut view = self.view.lock();
        if known.is_none() {
            *view = View::default();
        }
        view.apply(segments.into_iter().flatten().chain(head.tail.iter().cloned()));
        (view.head, view.version) = (head, version);
        Ok(())
    }

    async fn read_segment(&self, pack: Pack) -> Result<Vec<Entry>, StoreError> {
        checksummed::decode_each(&self.secrets.read_extent(Extent { pack, offset: 0, len: pack.len }).await?, &place())
    }

    /// Applies `changes` and sets the writer. False if the head had moved, in which case the view has caught up.
    async fn commit(&self, turn: &mut Turn, changes: &[Entry], writer: u64) -> Result<bool, StoreError> {
        let (plan, mut head, replaces) = {
            let view = self.view.lock();
            let head =
                Head { writer, serial: view.head.serial + 1, segments: view.head.segments.clone(), tail: vec![] };
            (view.plan(changes), head, view.version.clone())
        };
        let entries = match plan {
            Plan::Tail(entries) => {
                head.tail.clone_from(&entries);
                entries
            }
            Plan::Spill(entries) => self.write_segment(turn, entries, &mut head).await?,
            Plan::Compact { mut entries, sparse } => {
                let moving = entries.iter_mut().filter_map(|(_, value)| value.as_mut());
                let moving = moving.filter(|value| matches!(value, Value::Packed(at) if sparse.contains(&at.pack)));
                self.fetch(moving.collect()).await?;
                turn.doubtful.append(&mut head.segments);
                self.write_segment(turn, entries, &mut head).await?
            }
        };
        let Some(version) = self.secrets.write_head(&head, replaces).await? else {
            return self.catch_up(turn).await.map(|()| false);
        };
        let mut view = self.view.lock();
        turn.doubtful.extend(view.apply(entries));
        (view.head, view.version) = (head, Some(version));
        self.secrets.discard(turn.doubtful.drain(..).filter(|pack| !view.uses(pack.id)).flat_map(parts_of).collect());
        Ok(true)
    }

    /// Returns the entries as the segment has them, with their large values in a pack of their own.
    async fn write_segment(
        &self,
        turn: &mut Turn,
        mut entries: Vec<Entry>,
        head: &mut Head,
    ) -> Result<Vec<Entry>, StoreError> {
        let (values_id, index_id, mut index) = (new_id(), new_id(), Vec::new());
        let values = pack_values(&mut entries, values_id);
        checksummed::append_each(&entries, &mut index);
        let packs = [(values_id, &values), (index_id, &index)].map(|(id, bytes)| Pack { id, len: bytes.len() as u64 });
        turn.doubtful.extend(packs);
        let written = async {
            self.secrets.write_pack(values_id, &values).await?;
            self.secrets.write_pack(index_id, &index).await
        };
        // Under a quota, the parts that did get written would otherwise keep every later write from fitting.
        written.await.inspect_err(|_| self.secrets.discard(packs.into_iter().flat_map(parts_of).collect()))?;
        head.segments.push(packs[1]);
        Ok(entries)
    }

    /// Brings values into memory, in the order of their packs so that each part is read once.
    async fn fetch(&self, values: Vec<&mut Value>) -> Result<(), StoreError> {
        let mut packed = Vec::new();
        for value in values {
            if let Value::Packed(extent) = *value {
                packed.push((extent, value));
            }
        }
        packed.sort_by_key(|(extent, _)| *extent);
        for (extent, value) in packed {
            *value = Value::Inline(self.secrets.read_extent(extent).await?);
        }
        Ok(())
    }

    /// The records that `pick` takes from the view, as of one moment.
    async fn read(
        &self,
        pick: &(dyn Fn(&View) -> Vec<(Name, Value)> + Sync),
    ) -> Result<Vec<(Name, Bytes)>, StoreError> {
        for _ in 0..ATTEMPTS {
            let (mut records, version) = {
                let view = self.view.lock();
                (pick(&view), view.version.clone())
            };
            match self.fetch(records.iter_mut().map(|(_, value)| value).collect()).await {
                Ok(()) => {
                    let whole =
                        |(name, value)| if let Value::Inline(bytes) = value { Some((name, bytes)) } else { None };
                    return Ok(records.into_iter().filter_map(whole).collect());
                }
                // A write may have moved the value meanwhile, and deleted its pack.
                Err(error @ StoreError::Damaged { .. }) => {
                    self.refresh().await?;
                    if self.view.lock().version == version {
                        return Err(error);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Err(contended())
    }
}

fn owned((name, value): (&Name, &Value)) -> (Name, Value) {
    (name.clone(), value.clone())
}

impl Store for KubernetesStore {
    fn place(&self) -> String {
        place()
    }

    fn get<'a>(&'a self, table: &'a str, key: &'a str) -> Pending<'a, Option<Bytes>> {
        Box::pin(async move {
            let name = (table.to_owned(), key.to_owned());
            let mut found =
                self.read(&|view| view.records.get_key_value(&name).map(owned).into_iter().collect()).await?;
            Ok(found.pop().map(|(_, value)| value))
        })
    }

    fn scan<'a>(&'a self, table: &'a str, prefix: &'a str) -> Pending<'a, Vec<(String, Bytes)>> {
        Box::pin(async move {
            let found = self.read(&|view| view.range(table, prefix).map(owned).collect()).await?;
            Ok(found.into_iter().map(|((_, key), value)| (key, value)).collect())
        })
    }

    fn write(&self, batch: Batch) -> Pending<'_, ()> {
        let entry = |change: super::records::Change| ((change.table, change.key), change.value.map(Value::Inline));
        let changes: Vec<Entry> = batch.0.into_iter().map(entry).collect();
        Box::pin(async move {
            let mut turn = self.turn.lock().await;
            for _ in 0..ATTEMPTS {
                let writer = self.claim.borrow().ok_or_else(|| StoreError::Fenced { place: place() })?;
                if changes.is_empty() || self.commit(&mut turn, &changes, writer).await? {
                    return Ok(());
                }
            }
            Err(contended())
        })
    }

    fn create<'a>(&'a self, table: &'a str, key: &'a str, value: Bytes) -> Pending<'a, Bytes> {
        Box::pin(async move {
            let name = (table.to_owned(), key.to_owned());
            for _ in 0..ATTEMPTS {
                if let Some(first) = self.get(table, key).await? {
                    return Ok(first);
                }
                let mut turn = self.turn.lock().await;
                let writer = Some(self.view.lock())
                    .filter(|view| !view.records.contains_key(&name))
                    .map(|view| view.head.writer);
                if let Some(writer) = writer {
                    self.commit(&mut turn, &[(name.clone(), Some(Value::Inline(value.clone())))], writer).await?;
                }
            }
            Err(contended())
        })
    }

    fn refresh(&self) -> Pending<'_, ()> {
        Box::pin(async { self.catch_up(&mut *self.turn.lock().await).await })
    }

    fn claim(&self) -> Pending<'_, ()> {
        Box::pin(async {
            let (mut turn, writer) = (self.turn.lock().await, new_id());
            self.claim.send_replace(None);
            // Listed before the claim: a part that is this old and is unused after the claim can never come into
            // use, whereas a newer one may belong to the next leader.
            let mut parts = self.secrets.list_parts().await?;
            for _ in 0..ATTEMPTS {
                if self.commit(&mut turn, &[], writer).await? {
                    self.claim.send_replace(Some(writer));
                    let view = self.view.lock();
                    parts.retain(|(id, _)| !view.uses(*id));
                    self.secrets.discard(parts);
                    return Ok(());
                }
            }
            Err(contended())
        })
    }

    fn fenced(&self) -> future::BoxFuture<'_, ()> {
        Box::pin(async { drop(self.claim.subscribe().wait_for(Option::is_none).await) })
    }

    fn export(&self) -> Pending<'_, Batch> {
        Box::pin(async {
            let mut all = Batch::default();
            for ((table, key), value) in self.read(&|view| view.records.iter().map(owned).collect()).await? {
                all.put(&table, key, value);
            }
            Ok(all)
        })
    }
}
