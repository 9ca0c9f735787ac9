//! The settings that admins have given to sites. They wait here for a site that is offline.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    Caller, Dispatch, Refusal, Registry, Writer,
    sync::{Desired, Syncer},
    types::{Cluster, Setting},
    writer::{Changes, Persistent, Table},
};
use crate::{
    message::{ClusterName, Reason},
    services::{ApplySettings, SettingValues, SiteSettings},
    store::{Record, Store, StoreError},
};

/// It outlasts its last setting, so that a site whose disk is restored is told that it has none.
#[derive(Clone, Default, Serialize, Deserialize)]
struct SettingsRecord {
    wanted: SettingValues,
    /// Those that the site last said were in force.
    taken: SettingValues,
    /// Why it refused others.
    refused: BTreeMap<String, String>,
    /// Why the last try to deliver them failed.
    #[serde(skip)]
    fault: Option<Reason>,
}

impl Record for SettingsRecord {
    const TABLE: &str = "settings";
    const VERSION: u32 = 1;
}

pub struct Records(Mutex<Table<ClusterName, SettingsRecord>>);

impl Records {
    pub(super) async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        Table::load(store).await.map(Mutex::new).map(Self)
    }
}

impl Desired<ApplySettings> for Records {
    fn wanted(&self, site: &ClusterName) -> Option<SettingValues> {
        self.0.lock().get(site).map(|record| record.wanted.clone())
    }

    fn handle_outcome(
        &self,
        site: &ClusterName,
        mut sent: SettingValues,
        outcome: Result<BTreeMap<String, String>, Reason>,
    ) {
        let mut records = self.0.lock();
        let Some(record) = records.edit_lazily(site) else { return };
        record.fault = outcome.as_ref().err().cloned();
        if let Ok(refused) = outcome {
            let refused = sent.0.keys().filter_map(|key| Some((key.clone(), crate::text::line(refused.get(key)?))));
            record.refused = refused.collect();
            sent.0.retain(|key, _| !record.refused.contains_key(key));
            record.taken = sent;
        }
    }

    fn forget(&self, site: &ClusterName) {
        self.0.lock().remove(site);
    }
}

pub struct Settings {
    records: Arc<Records>,
    syncer: Syncer<ApplySettings>,
    registry: Registry,
    writer: Writer,
}

impl Settings {
    pub(super) fn start(records: Records, dispatch: &Dispatch, writer: Writer) -> Self {
        let known = records.0.lock().keys().cloned().collect();
        let (records, registry) = (Arc::new(records), dispatch.registry().clone());
        Self { syncer: Syncer::start(records.clone(), dispatch, known), records, registry, writer }
    }

    /// A key without a value is unset.
    pub async fn change(
        &self,
        sites: &[ClusterName],
        changes: &BTreeMap<String, Option<String>>,
    ) -> Result<(), Refusal> {
        if sites.iter().any(ClusterName::is_root) {
            return Err(Refusal::invalid("the root takes its settings from its flags; leave it out"));
        }
        let mut checked = SiteSettings::default();
        changes.iter().try_for_each(|(key, value)| checked.set(key, value.as_deref())).map_err(Refusal::invalid)?;
        for site in sites {
            let mut records = self.records.0.lock();
            let mut record = records.get(site).cloned().unwrap_or_default();
            record.wanted.0.retain(|key, _| !changes.contains_key(key));
            record.wanted.0.extend(changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
            if records.contains_key(site) || !record.wanted.0.is_empty() {
                records.insert(site.clone(), record);
            }
        }
        let saved = self.writer.commit_applied().await;
        sites.iter().for_each(|site| self.syncer.wake(site));
        saved
    }

    pub fn of(&self, site: &ClusterName) -> SiteSettings {
        self.records.wanted(site).unwrap_or_default().parse().0
    }

    pub(super) fn describe(&self, caller: &Caller, cluster: &mut Cluster) {
        let Some(record) = self.records.0.lock().get(&cluster.name).cloned() else { return };
        let fault = record.fault.map(|reason| self.registry.explain(caller, &cluster.name, &reason));
        for key in record.wanted.0.keys().chain(record.taken.0.keys()) {
            let value = record.wanted.0.get(key);
            let taken = value == record.taken.0.get(key);
            let error = fault.as_ref().or(record.refused.get(key)).filter(|_| !taken).cloned();
            cluster.settings.insert(key.clone(), Setting { value: value.cloned(), taken, error });
        }
    }
}

impl Persistent for Settings {
    fn take_changes(&self, changes: &mut Changes) {
        self.records.0.lock().take_changes(changes);
    }
}
