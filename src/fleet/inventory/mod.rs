//! The last known contents and health of every cluster.
//!
//! A cluster's rows of one kind are replaced whole or not at all, so a listing never shows half of an update.

mod archive;
mod edge_reports;
mod gauges;
mod holding;
mod pulls;
pub mod quantity;
pub mod types;

use std::{collections::HashMap, sync::Weak};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::sync::CancellationToken;

pub(super) use self::gauges::Gauges;
use self::{
    archive::Archive,
    holding::{Holding, Shelf},
    types::{Coverage, Health, InventoryQuery, Row, Summary, Tally},
};
use super::{
    Caller, Fleet, Refusal, Timestamp,
    types::{Role, Targets},
};
use crate::{
    limits::MIB,
    message::{
        ClusterName, Code, Reason,
        inventory::{ApiState, Item, Resource, RowSet},
    },
    shim::inventory::Collector,
    store::Batch,
};

/// The rows of all clusters together.
const MAX_HELD_BYTES: usize = 1024 * MIB;

/// What the tasks of the inventory share.
pub(super) struct Inventory {
    /// Cancelled once what is stored has been read.
    loaded: CancellationToken,
    /// The clusters that have a task pulling them, and whether it is to pull again.
    wanted: Mutex<HashMap<ClusterName, bool>>,
    /// Of the clusters that this process watches itself.
    collectors: Mutex<HashMap<ClusterName, Weak<Collector>>>,
    reported: Mutex<HashMap<(ClusterName, Resource), edge_reports::Changes>>,
    pulls: Semaphore,
    reads: Semaphore,
    /// What the last write failed to save, and its size.
    unsaved: tokio::sync::Mutex<(Batch, usize)>,
}

impl Default for Inventory {
    fn default() -> Self {
        Self {
            loaded: CancellationToken::new(),
            wanted: Mutex::default(),
            collectors: Mutex::default(),
            reported: Mutex::default(),
            pulls: Semaphore::new(pulls::PULLS_AT_ONCE),
            reads: Semaphore::new(pulls::READS_AT_ONCE),
            unsaved: Default::default(),
        }
    }
}

#[derive(Default)]
pub struct Holdings {
    /// Boxed, as a table stands up to half empty, and is held twice while it grows.
    by_name: HashMap<ClusterName, Box<Holding>>,
    bytes: usize,
    archive: Archive,
}

impl Holdings {
    fn get(&self, name: &ClusterName) -> Option<&Holding> {
        self.by_name.get(name).map(Box::as_ref)
    }

    pub fn health(&self, name: &ClusterName, offline: Option<&Reason>) -> Health {
        match (offline, self.get(name).map(|holding| &holding.api)) {
            (Some(reason), _) if reason.code == Code::CUT_OFF => Health::CutOff,
            (Some(_), _) => Health::Offline,
            (None, Some(ApiState::Ready(_))) => Health::Healthy,
            (None, Some(ApiState::Down(_))) => Health::ApiDown,
            (None, _) => Health::Linked,
        }
    }

    pub fn version(&self, name: &ClusterName) -> Option<String> {
        self.get(name)?.version.clone()
    }

    pub fn api_error(&self, name: &ClusterName) -> Option<String> {
        if let ApiState::Down(cause) = &self.get(name)?.api { Some(cause.clone()) } else { None }
    }

    /// The root's own inventory is only for admins.
    fn seen_by(&self, caller: &Caller, name: &ClusterName) -> Option<&Holding> {
        self.get(name).filter(|_| !name.is_root() || caller.role == Role::Admin)
    }

    pub fn error(&self, caller: &Caller, name: &ClusterName) -> Option<String> {
        self.seen_by(caller, name)?.fault()
    }

    /// `offline` is when the cluster went offline.
    pub fn summary(&self, caller: &Caller, name: &ClusterName, offline: Option<Timestamp>) -> Option<Summary> {
        self.seen_by(caller, name).map(|holding| holding.summary(offline))
    }
}

/// One cluster's rows of one kind, as of one moment. It shares them with the root, and so costs little.
pub struct Excerpt {
    pub cluster: ClusterName,
    pub tally: Tally,
    resource: Resource,
    rows: RowSet,
}

impl Excerpt {
    /// By namespace and name.
    pub fn rows(&self, query: &InventoryQuery) -> Vec<Row> {
        let wanted = query.namespace.as_ref().filter(|_| self.resource != Resource::Nodes);
        let rows = self.rows.rows().filter(|row| !query.unhealthy || Item::is_unhealthy(row));
        let items = rows.filter_map(|row| Item::decode(self.resource, row).ok());
        let mut items: Vec<_> = items.filter(|item| wanted.is_none_or(|wanted| *wanted == item.namespace)).collect();
        items.sort_unstable_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        let row = |Item { problem, namespace, name, facts }| Row {
            cluster: self.cluster.clone(),
            namespace: (self.resource != Resource::Nodes).then_some(namespace),
            name,
            problem,
            stale: self.tally.stale,
            as_of: self.tally.as_of,
            facts,
        };
        items.into_iter().map(row).collect()
    }
}

impl Fleet {
    /// With no targets, all that the caller sees.
    pub async fn inventory(
        &self,
        caller: &Caller,
        resource: Resource,
        targets: &Targets,
    ) -> Result<Vec<Excerpt>, Refusal> {
        self.0.inventory.loaded.cancelled().await;
        let named = (*targets != Targets::default()).then(|| self.select(caller, targets)).transpose()?;
        let (state, missing) = (self.0.state.lock(), Shelf::default());
        let excerpt = |cluster: ClusterName| {
            let shelf = state.inventory.get(&cluster).map_or(&missing, |holding| &holding.shelves[resource as usize]);
            let offline =
                state.registry.get(&cluster).filter(|record| record.offline.is_some()).map(|record| record.since);
            Excerpt { tally: shelf.tally(offline), resource, rows: shelf.rows.clone(), cluster }
        };
        if let Some(named) = named {
            return Ok(named.into_iter().map(excerpt).collect());
        }
        // A root without Kubernetes is the usual kind, and not worth a note in every listing.
        let root = Some(excerpt(ClusterName::root()));
        let root = root.filter(|root| caller.role == Role::Admin && root.tally.state < Coverage::Off);
        let seen = state.registry.iter().filter(|(_, record)| caller.covers(&record.labels));
        Ok(root.into_iter().chain(seen.map(|(name, _)| excerpt(name.clone()))).collect())
    }

    /// Edits what is known of a cluster, which may grow by the bytes that `edit` is given, and tells whom it concerns.
    fn edit_holding<T>(&self, name: &ClusterName, edit: impl FnOnce(&mut Holding, usize) -> T) -> T {
        let mut state = self.0.state.lock();
        let is_online = state.registry.is_online(name);
        let Holdings { by_name, bytes, archive } = &mut state.inventory;
        let after = &mut **by_name.entry(name.clone()).or_default();
        let before = after.clone();
        let result = edit(after, MAX_HELD_BYTES.saturating_sub(*bytes));
        *bytes = *bytes + after.bytes() - before.bytes();

        // A return with nothing new is not written, or each change of leader would rewrite the whole fleet.
        let content = |shelf: &Shelf| (shelf.rows.digest(), shelf.state);
        let differs = |(old, new): (&Shelf, &Shelf)| content(old) != content(new) || (old.is_live && !new.is_live);
        let is_unsaved = before.version != after.version || before.shelves.iter().zip(&after.shelves).any(differs);
        let is_worth_saving = after.version.is_some() || after.bytes() > 0 || archive.has(name);
        if is_unsaved && is_worth_saving {
            archive.handle_change(name, !is_online, Instant::now());
        }
        let outline = |it: &Holding| (it.api.clone(), it.version.clone(), it.capacity.clone(), it.allocatable.clone());
        if outline(&before) != outline(after) {
            self.0.subscribers.tell(std::slice::from_ref(name));
        } else if before != *after {
            self.0.row_subscribers.tell(std::slice::from_ref(name));
        }
        result
    }

    fn lapse_inventory(&self, name: &ClusterName, lapse: impl FnOnce(&mut Holding)) {
        if self.0.state.lock().inventory.get(name).is_some() {
            self.edit_holding(name, |holding, _| lapse(holding));
        }
    }

    fn forget_inventory(&self, name: &ClusterName) {
        self.0.inventory.collectors.lock().remove(name);
        let Holdings { by_name, bytes, archive } = &mut self.0.state.lock().inventory;
        *bytes -= by_name.remove(name).map_or(0, |holding| holding.bytes());
        if archive.has(name) {
            archive.handle_change(name, true, Instant::now());
        }
    }
}
