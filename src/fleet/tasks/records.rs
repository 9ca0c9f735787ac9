//! How tasks lie in the store. Requests and answers are raw values in tables of their own, read only when wanted; the
//! version of the record that each belongs to covers it.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{
    queue::{Changes, Slot, Spec, Task},
    types,
};
use crate::{
    limits::KIB,
    message::{ClusterName, codec, payload::Request, task::TaskId},
    store::{Batch, Record, Store, StoreError, backup::RESTORED},
};

const REQUESTS: &str = "task-requests";
const ANSWERS: &str = "task-answers";

impl Record for Spec {
    const TABLE: &str = "tasks";
    const VERSION: u32 = 1;
}

impl Record for Slot {
    const TABLE: &str = "task-results";
    const VERSION: u32 = 1;
}

fn key(id: &TaskId, cluster: &ClusterName) -> String {
    format!("{id}/{cluster}")
}

fn damaged(store: &dyn Store, table: &str, key: &str, fault: &str) -> StoreError {
    StoreError::damaged(format!("the record {table}/{} in {}", crate::text::line(key), store.place()), fault)
}

/// Every task, and whether they come from a backup.
pub async fn load(store: &dyn Store) -> Result<(Vec<Task>, bool), StoreError> {
    let mut specs = store.load_all::<Spec>("").await?;
    // A larger request would be a call to the Kubernetes store, and a root must not wait for thousands to take the
    // lead.
    for (_, spec) in specs.iter_mut().filter(|(_, spec)| spec.query.is_none() && spec.request_bytes <= KIB) {
        spec.query = request(store, &spec.id).await.ok().map(|request| types::Task::query_of(&request.uri));
    }
    let mut tasks: BTreeMap<_, _> = specs.into_iter().map(|(id, spec)| (id, Task::new(spec))).collect();
    for (key, slot) in store.load_all::<Slot>("").await? {
        let placed = key.split_once('/').and_then(|(id, cluster)| tasks.get_mut(id)?.set(&cluster.parse().ok()?, slot));
        placed.ok_or_else(|| damaged(store, Slot::TABLE, &key, "it belongs to no task"))?;
    }
    Ok((tasks.into_values().collect(), store.get(RESTORED.0, RESTORED.1).await?.is_some()))
}

pub async fn request(store: &dyn Store, id: &TaskId) -> Result<Request, StoreError> {
    let request = store.get(REQUESTS, id.as_str()).await?.and_then(|bytes| codec::decode(&bytes).ok());
    request.ok_or_else(|| damaged(store, REQUESTS, id.as_str(), "it is missing or holds no request"))
}

pub async fn answer(store: &dyn Store, id: &TaskId, cluster: &ClusterName) -> Result<Bytes, StoreError> {
    Ok(store.get(ANSWERS, &key(id, cluster)).await?.unwrap_or_default())
}

pub fn batch(changes: &Changes) -> Batch {
    let mut batch = Batch::default();
    for (id, clusters) in &changes.forgotten {
        batch.delete(Spec::TABLE, id.as_str()).delete(REQUESTS, id.as_str());
        for cluster in clusters {
            batch.delete(Slot::TABLE, key(id, cluster)).delete(ANSWERS, key(id, cluster));
        }
    }
    for (id, (spec, request)) in &changes.added {
        batch.save(id.as_str(), spec).put(REQUESTS, id.as_str(), request.clone());
    }
    for (id, slots) in &changes.slots {
        for (cluster, (slot, body)) in slots {
            batch.save(key(id, cluster), slot);
            if !body.is_empty() {
                batch.put(ANSWERS, key(id, cluster), body.clone());
            } else if slot.attempt > 1 {
                batch.delete(ANSWERS, key(id, cluster));
            }
        }
    }
    if changes.restored {
        batch.delete(RESTORED.0, RESTORED.1);
    }
    batch
}
