//! The registries that admins have added, and what waits for each mirror.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{client::RegistryClient, registry::RegistryRecord};
use crate::{
    fleet::{Registry, sync::Desired, writer::Table},
    message::{ClusterName, Code, Reason},
    oci::{ImageRef, Prefix, Repository},
    services::images::{CANCEL, MirrorOrder, SyncMirror, forbidden},
    store::{Record, Store, StoreError},
};

/// A site has one once it has pulled, or has been told to. Only those sites hear of changes to the registries.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MirrorRecord {
    /// The orders that the site has yet to store, each with its id.
    pub pulls: BTreeMap<ImageRef, u64>,
}

impl Record for MirrorRecord {
    const TABLE: &str = "mirrors";
    const VERSION: u32 = 1;
}

pub struct Tables {
    pub registries: Table<Prefix, RegistryRecord>,
    pub mirrors: Table<ClusterName, MirrorRecord>,
    /// Made at a registry's first use, and dropped when it changes.
    pub clients: BTreeMap<Prefix, Arc<RegistryClient>>,
}

impl Tables {
    pub fn client(&mut self, prefix: &Prefix) -> Option<Arc<RegistryClient>> {
        let record = self.registries.get(prefix)?;
        let new = || Arc::new(RegistryClient::new(prefix.clone(), record.clone()));
        Some(self.clients.entry(prefix.clone()).or_insert_with(new).clone())
    }
}

pub struct Records {
    pub tables: Mutex<Tables>,
    pub registry: Registry,
}

impl Records {
    pub async fn load(store: &dyn Store, registry: &Registry) -> Result<Self, StoreError> {
        let (registries, mirrors) = (Table::load(store).await?, Table::load(store).await?);
        let tables = Mutex::new(Tables { registries, mirrors, clients: BTreeMap::new() });
        Ok(Self { tables, registry: registry.clone() })
    }

    /// What the site may pull from. A prefix comes before those below it.
    pub fn allowed(&self, site: &ClusterName) -> Vec<Prefix> {
        let Some(labels) = self.registry.read().get(site).map(|record| record.labels.clone()) else {
            return Vec::new();
        };
        let tables = self.tables.lock();
        tables.registries.iter().filter(|(_, it)| it.admits(&labels)).map(|(prefix, _)| prefix.clone()).collect()
    }

    /// The client of the narrowest registry through which the site may pull the repository. Every call to a registry
    /// starts here, so no name from a site can lead anywhere else.
    pub fn client_for(&self, site: &ClusterName, repository: &Repository) -> Result<Arc<RegistryClient>, Reason> {
        let prefix = self.allowed(site).into_iter().rfind(|prefix| prefix.covers(repository));
        prefix.and_then(|prefix| self.tables.lock().client(&prefix)).ok_or_else(|| forbidden(site, repository))
    }
}

impl Desired<SyncMirror> for Records {
    fn wanted(&self, site: &ClusterName) -> Option<MirrorOrder> {
        let pulls = self.tables.lock().mirrors.get(site)?.pulls.clone().into_iter().collect();
        Some(MirrorOrder { registries: self.allowed(site), pulls })
    }

    fn handle_outcome(&self, site: &ClusterName, sent: MirrorOrder, outcome: Result<bool, Reason>) {
        let is_done = |id: u64| match &outcome {
            Ok(has_mirror) => *has_mirror || id == CANCEL,
            Err(reason) => reason.code == Code::VERSION && id == CANCEL,
        };
        let done = Vec::from_iter(sent.pulls.into_iter().filter(|(_, id)| is_done(*id)));
        if !done.is_empty()
            && let Some(mirror) = self.tables.lock().mirrors.edit(site)
        {
            mirror.pulls.retain(|image, id| !done.contains(&(image.clone(), *id)));
        }
    }

    fn forget(&self, site: &ClusterName) {
        self.tables.lock().mirrors.remove(site);
    }
}
