//! Keeps the last known inventory in the store, apart from the registry, whose writes must never wait behind it.
//!
//! A site that is online repairs whatever a crash loses here, so its changes are written ever more rarely while they
//! last. One that goes offline is written at once.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Holdings,
    holding::{Holding, Shelf, Source},
    types::Coverage,
};
use crate::{
    fleet::{Fleet, Timestamp},
    limits::{KIB, MIB},
    message::{
        ClusterName, codec,
        inventory::{Resource, RowSet},
    },
    store::{
        Batch, Record, StoreError,
        checksummed::{Format, add_checksum},
    },
};

const ROWS_TABLE: &str = "inventory-rows";
const ROWS_FORMAT: Format = Format { kind: "rows", version: 1 };
/// An eighth of etcd's default quota.
const MAX_STORED_BYTES: usize = 256 * MIB;
const BYTES_PER_SECOND: usize = 256 * KIB;
/// Counted for each cluster beside its rows.
const RECORD_BYTES: usize = 512;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(5);
const LAST_WRITE_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: Option<String>,
    /// For each [`Resource`].
    shelves: Vec<StoredShelf>,
}

#[derive(Serialize, Deserialize)]
struct StoredShelf {
    source: Source,
    state: Coverage,
    note: String,
    as_of: Option<Timestamp>,
}

impl Record for Stored {
    const TABLE: &str = "inventory";
    const VERSION: u32 = 1;
}

fn rows_key(name: &ClusterName, resource: Resource) -> String {
    format!("{name}/{resource}")
}

/// What the store has of one cluster.
#[derive(Default)]
struct Entry {
    /// The digest and size of each kind's rows.
    rows: [(u64, usize); 4],
    /// The last write, and the least pause before the next.
    written: Option<(Instant, Duration)>,
    due: Option<Instant>,
}

/// Decides what to write when.
#[derive(Default)]
pub struct Archive {
    entries: HashMap<ClusterName, Entry>,
    due: BTreeSet<(Instant, ClusterName)>,
    bytes: usize,
}

impl Archive {
    pub fn has(&self, name: &ClusterName) -> bool {
        self.entries.contains_key(name)
    }

    pub fn handle_change(&mut self, name: &ClusterName, is_urgent: bool, now: Instant) {
        let entry = self.entries.entry(name.clone()).or_default();
        entry.written.take_if(|(at, _)| now >= *at + 2 * LAST_PAUSE);
        let due = entry.written.filter(|_| !is_urgent).map_or(now, |(at, pause)| now.max(at + pause));
        if entry.due.is_none_or(|planned| due < planned) {
            if let Some(planned) = entry.due.replace(due) {
                self.due.remove(&(planned, name.clone()));
            }
            self.due.insert((due, name.clone()));
        }
    }

    /// About a second's worth of what is due by `until`, and its size.
    fn poll_batch(&mut self, holdings: &HashMap<ClusterName, Box<Holding>>, until: Instant) -> (Batch, usize) {
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while bytes < BYTES_PER_SECOND && self.due.first().is_some_and(|(due, _)| *due <= until) {
            let Some((name, mut entry)) = self.due.pop_first().and_then(|(_, name)| self.entries.remove_entry(&name))
            else {
                continue;
            };
            let (holding, mut shelves) = (holdings.get(&name), Vec::new());
            for (resource, stored) in Resource::ALL.into_iter().zip(&mut entry.rows) {
                let others = self.bytes - stored.1;
                let shelf = holding.map(|holding| &holding.shelves[resource as usize]);
                let shelf = shelf.filter(|shelf| others + shelf.rows.bytes() <= MAX_STORED_BYTES).cloned();
                let Shelf { rows, source, state, note, is_live, as_of } = shelf.unwrap_or_default();
                shelves.push(StoredShelf {
                    source,
                    state,
                    note,
                    as_of: if is_live { Some(Timestamp::now()) } else { as_of },
                });
                if rows.digest() == stored.0 {
                    continue;
                }
                (*stored, self.bytes) = ((rows.digest(), rows.bytes()), others + rows.bytes());
                bytes += rows.bytes();
                match rows.len() {
                    0 => batch.delete(ROWS_TABLE, rows_key(&name, resource)),
                    _ => batch.put(ROWS_TABLE, rows_key(&name, resource), encode(&rows)),
                };
            }
            bytes += RECORD_BYTES;
            let Some(holding) = holding else {
                batch.delete(Stored::TABLE, name.as_str());
                continue;
            };
            batch.save(name.as_str(), &Stored { version: holding.version.clone(), shelves });
            let pause = entry.written.map_or(FIRST_PAUSE, |(_, pause)| (pause * 2).min(LAST_PAUSE));
            self.entries.insert(name, Entry { written: Some((Instant::now(), pause)), due: None, ..entry });
        }
        (batch, bytes)
    }
}

fn encode(rows: &RowSet) -> Vec<u8> {
    let mut bytes = ROWS_FORMAT.start();
    codec::append(&rows.since(&[]), &mut bytes);
    add_checksum(bytes)
}

fn decode(bytes: Bytes, place: &str) -> Result<RowSet, StoreError> {
    let diff = codec::decode(&ROWS_FORMAT.open(bytes, place)?).ok();
    diff.and_then(|diff| RowSet::default().apply(diff).ok())
        .ok_or_else(|| StoreError::damaged(place, "its rows cannot be read"))
}

impl Fleet {
    /// Loads beside the start of the term, which a large inventory would otherwise hold up.
    pub(in crate::fleet) async fn keep_inventory(self) {
        while let Err(error) = self.load_inventory().await {
            if !error.is_transient() {
                tracing::warn!(%error, "cannot read the stored inventory; sites that are online send theirs again");
                break;
            }
            sleep(RETRY).await;
        }
        self.0.inventory.loaded.cancel();
        let mut is_failing = false;
        loop {
            let written = self.write_inventory(Instant::now()).await;
            match (&written, std::mem::replace(&mut is_failing, written.is_err())) {
                (Err(error), false) => tracing::warn!(%error, "cannot save the inventory"),
                (Ok(_), true) => tracing::info!("the inventory is saved again"),
                _ => {}
            }
            sleep(
                written.map_or(RETRY, |bytes| FIRST_PAUSE.mul_f64((bytes as f64 / BYTES_PER_SECOND as f64).max(1.0))),
            )
            .await;
        }
    }

    pub(in crate::fleet) async fn last_inventory_write(&self) {
        let all =
            async { while self.write_inventory(Instant::now() + LAST_PAUSE).await.is_ok_and(|bytes| bytes > 0) {} };
        if self.0.inventory.loaded.is_cancelled() {
            let _ = timeout(LAST_WRITE_DEADLINE, all).await;
        }
    }

    /// Says how many bytes it wrote.
    async fn write_inventory(&self, until: Instant) -> Result<usize, StoreError> {
        let mut unsaved = self.0.inventory.unsaved.lock().await;
        if unsaved.0.is_empty() {
            let holdings = &mut self.0.state.lock().inventory;
            *unsaved = holdings.archive.poll_batch(&holdings.by_name, until);
        }
        if unsaved.0.is_empty() || self.leads().is_err() {
            return Ok(0);
        }
        self.store().write(unsaved.0.clone()).await?;
        Ok(std::mem::take(&mut *unsaved).1)
    }

    async fn load_inventory(&self) -> Result<(), StoreError> {
        let (store, place) = (self.store(), self.store().place());
        let records = store.scan(Stored::TABLE, "").await?;
        let mut rows: HashMap<_, _> = store.scan(ROWS_TABLE, "").await?.into_iter().collect();
        let (mut unread, mut last_error) = (0, None);
        for (key, record) in records {
            let Ok(name) = key.parse::<ClusterName>() else { continue };
            let holding = Stored::from_stored(&place, &key, &record).and_then(|Stored { version, shelves }| {
                let mut holding = Holding { version, ..Holding::default() };
                for (resource, StoredShelf { source, state, note, as_of }) in Resource::ALL.into_iter().zip(shelves) {
                    holding.shelves[resource as usize] = Shelf { source, state, note, as_of, ..Shelf::default() };
                    if let Some((key, bytes)) = rows.remove_entry(&rows_key(&name, resource)) {
                        holding
                            .set_rows(resource, decode(bytes, &format!("the record {ROWS_TABLE}/{key} in {place}"))?);
                    }
                }
                Ok(holding)
            });
            match holding {
                Ok(holding) => self.restore_holding(&name, holding),
                Err(error) => (unread, last_error) = (unread + 1, Some(error)),
            }
            tokio::task::yield_now().await;
        }
        if let Some(error) = last_error {
            tracing::warn!(%error, clusters = unread, "passed over stored inventory; sites that are online send theirs again");
        }
        Ok(())
    }

    /// Nothing else makes a holding before the load has ended.
    fn restore_holding(&self, name: &ClusterName, stored: Holding) {
        let state = &mut *self.0.state.lock();
        let Holdings { by_name, bytes, archive } = &mut state.inventory;
        let rows = stored.shelves.each_ref().map(|shelf| (shelf.rows.digest(), shelf.rows.bytes()));
        archive.bytes += stored.bytes();
        archive.entries.entry(name.clone()).or_default().rows = rows;
        if !name.is_root() && state.registry.get(name).is_none() {
            return archive.handle_change(name, true, Instant::now());
        }
        *bytes += stored.bytes();
        by_name.insert(name.clone(), Box::new(stored));
        self.0.subscribers.tell(std::slice::from_ref(name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_cluster_that_changes_every_second_is_written_about_every_five_minutes_and_once_removed() {
        let (mut archive, name, mut writes) = (Archive::default(), "a".parse::<ClusterName>().unwrap(), 0);
        let mut holdings = HashMap::from([(name.clone(), Box::<Holding>::default())]);
        let mut poll = |archive: &mut Archive, second: u32| {
            holdings.get_mut(&name).unwrap().set_rows(Resource::Pods, RowSet::new([&second.to_le_bytes()[..]]));
            archive.handle_change(&name, second == 3600, Instant::now());
            archive.poll_batch(&holdings, Instant::now()).0
        };
        for second in 0..3600 {
            writes += usize::from(!poll(&mut archive, second).is_empty());
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(writes, 20);
        let urgent = poll(&mut archive, 3600);
        let stored = urgent.get(ROWS_TABLE, "a/pods").unwrap();
        assert!(stored.starts_with(b"clustercontroller rows 1\n") && urgent.get(ROWS_TABLE, "a/nodes").is_none());
        assert_eq!(decode(stored.clone(), "").unwrap(), holdings[&name].shelves[1].rows);

        archive.handle_change(&name, true, Instant::now());
        let mut deletes = Batch::default();
        deletes.delete(ROWS_TABLE, "a/pods").delete(Stored::TABLE, "a");
        assert!(archive.poll_batch(&HashMap::new(), Instant::now()).0 == deletes && archive.bytes == 0);
    }
}
