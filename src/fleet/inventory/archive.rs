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
    Inventory, State,
    cluster::{ClusterInventory, ResourceRows, Source},
    types::Coverage,
};
use crate::{
    fleet::Timestamp,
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
    #[serde(rename = "shelves")]
    resources: Vec<StoredRows>,
}

#[derive(Serialize, Deserialize)]
struct StoredRows {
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
    fn poll_batch(&mut self, clusters: &HashMap<ClusterName, Box<ClusterInventory>>, until: Instant) -> (Batch, usize) {
        let (mut batch, mut bytes) = (Batch::default(), 0);
        while bytes < BYTES_PER_SECOND && self.due.first().is_some_and(|(due, _)| *due <= until) {
            let Some((name, mut entry)) = self.due.pop_first().and_then(|(_, name)| self.entries.remove_entry(&name))
            else {
                continue;
            };
            let (cluster, mut resources) = (clusters.get(&name), Vec::new());
            for (resource, stored) in Resource::ALL.into_iter().zip(&mut entry.rows) {
                let others = self.bytes - stored.1;
                let held = cluster.map(|cluster| &cluster.resources[resource as usize]);
                let held = held.filter(|held| others + held.rows.bytes() <= MAX_STORED_BYTES).cloned();
                let ResourceRows { rows, source, state, note, is_live, as_of } = held.unwrap_or_default();
                resources.push(StoredRows {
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
            let Some(cluster) = cluster else {
                batch.delete(Stored::TABLE, name.as_str());
                continue;
            };
            batch.save(name.as_str(), &Stored { version: cluster.version.clone(), resources });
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

impl Inventory {
    /// Loads beside the start of the term, which a large inventory would otherwise hold up.
    pub(super) async fn keep_stored(self) {
        while let Err(error) = self.load().await {
            if !error.is_transient() {
                tracing::warn!(%error, "cannot read the stored inventory; sites that are online send theirs again");
                break;
            }
            sleep(RETRY).await;
        }
        self.loaded.cancel();
        let mut is_failing = false;
        loop {
            let written = self.write(Instant::now()).await;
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

    pub(in crate::fleet) async fn flush(&self) {
        let all = async { while self.write(Instant::now() + LAST_PAUSE).await.is_ok_and(|bytes| bytes > 0) {} };
        if self.loaded.is_cancelled() {
            let _ = timeout(LAST_WRITE_DEADLINE, all).await;
        }
    }

    /// Says how many bytes it wrote.
    async fn write(&self, until: Instant) -> Result<usize, StoreError> {
        let mut unsaved = self.unsaved.lock().await;
        if unsaved.0.is_empty() {
            let state = &mut *self.state.lock();
            *unsaved = state.archive.poll_batch(&state.by_name, until);
        }
        if unsaved.0.is_empty() || self.registry.term().leads().is_err() {
            return Ok(0);
        }
        self.store.write(unsaved.0.clone()).await?;
        Ok(std::mem::take(&mut *unsaved).1)
    }

    async fn load(&self) -> Result<(), StoreError> {
        let (store, place) = (&self.store, self.store.place());
        let records = store.scan(Stored::TABLE, "").await?;
        let mut rows: HashMap<_, _> = store.scan(ROWS_TABLE, "").await?.into_iter().collect();
        let (mut unread, mut last_error) = (0, None);
        for (key, record) in records {
            let Ok(name) = key.parse::<ClusterName>() else { continue };
            let cluster = Stored::from_stored(&place, &key, &record).and_then(|Stored { version, resources }| {
                let mut cluster = ClusterInventory { version, ..ClusterInventory::default() };
                for (resource, StoredRows { source, state, note, as_of }) in Resource::ALL.into_iter().zip(resources) {
                    cluster.resources[resource as usize] =
                        ResourceRows { source, state, note, as_of, ..ResourceRows::default() };
                    if let Some((key, bytes)) = rows.remove_entry(&rows_key(&name, resource)) {
                        cluster
                            .set_rows(resource, decode(bytes, &format!("the record {ROWS_TABLE}/{key} in {place}"))?);
                    }
                }
                Ok(cluster)
            });
            match cluster {
                Ok(cluster) => self.restore(&name, cluster),
                Err(error) => (unread, last_error) = (unread + 1, Some(error)),
            }
            tokio::task::yield_now().await;
        }
        if let Some(error) = last_error {
            tracing::warn!(%error, clusters = unread, "passed over stored inventory; sites that are online send theirs again");
        }
        Ok(())
    }

    /// Nothing else makes a cluster before the load has ended.
    fn restore(&self, name: &ClusterName, stored: ClusterInventory) {
        let is_known = self.registry.backend(name).is_some();
        let State { by_name, bytes, archive } = &mut *self.state.lock();
        let rows = stored.resources.each_ref().map(|held| (held.rows.digest(), held.rows.bytes()));
        archive.bytes += stored.bytes();
        archive.entries.entry(name.clone()).or_default().rows = rows;
        if !is_known {
            return archive.handle_change(name, true, Instant::now());
        }
        *bytes += stored.bytes();
        by_name.insert(name.clone(), Box::new(stored));
        self.registry.subscribers().notify(std::slice::from_ref(name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_cluster_that_changes_every_second_is_written_about_every_five_minutes_and_once_removed() {
        let (mut archive, name, mut writes) = (Archive::default(), "a".parse::<ClusterName>().unwrap(), 0);
        let mut clusters = HashMap::from([(name.clone(), Box::<ClusterInventory>::default())]);
        let mut poll = |archive: &mut Archive, second: u32| {
            clusters.get_mut(&name).unwrap().set_rows(Resource::Pods, RowSet::new([&second.to_le_bytes()[..]]));
            archive.handle_change(&name, second == 3600, Instant::now());
            archive.poll_batch(&clusters, Instant::now()).0
        };
        for second in 0..3600 {
            writes += usize::from(!poll(&mut archive, second).is_empty());
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(writes, 20);
        let urgent = poll(&mut archive, 3600);
        let stored = urgent.get(ROWS_TABLE, "a/pods").unwrap();
        assert!(stored.starts_with(b"clustercontroller rows 1\n") && urgent.get(ROWS_TABLE, "a/nodes").is_none());
        assert_eq!(decode(stored.clone(), "").unwrap(), clusters[&name].resources[1].rows);

        archive.handle_change(&name, true, Instant::now());
        let mut deletes = Batch::default();
        deletes.delete(ROWS_TABLE, "a/pods").delete(Stored::TABLE, "a");
        assert!(archive.poll_batch(&HashMap::new(), Instant::now()).0 == deletes && archive.bytes == 0);
    }
}
