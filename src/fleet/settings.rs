//! The settings that admins have given to sites. They wait here for a site that is offline.
//!
//! A cluster's time zone and maintenance stay at the root, which alone acts on them. So any cluster can have them, also
//! an imported one or a site of an older release.

mod edit;
mod parents;
mod records;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::tz::TimeZone;
use tokio::{sync::Notify, time::timeout};

use self::{edit::Edit, records::SettingsRecord};
pub use self::{
    edit::{parse_maintenance, parse_time_zone},
    records::Records,
};
use super::{
    Caller, Dispatch, Refusal, Registry, Timestamp, Writer,
    subscription::Subscription,
    sync::{Desired, Syncer},
    types::{Cluster, HIDDEN, Setting, TIME_ZONE},
    writer::{Changes, Persistent},
};
use crate::{
    message::{ClusterName, Code},
    services::settings::{ApplySettings, PARENT, SettingsChanged, SiteSettings},
};

/// Maintenance ends by the wall clock, which may be set while a timer runs.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Settings {
    records: Arc<Records>,
    registry: Registry,
    writer: Writer,
    maintenance_changed: Arc<Notify>,
}

impl Settings {
    pub(super) fn start(records: Records, dispatch: &Dispatch, writer: Writer) -> Self {
        let (known, parents) = {
            let state = records.state.lock();
            (state.table.keys().cloned().collect(), state.named_parents())
        };
        let (records, registry) = (Arc::new(records), dispatch.registry().clone());
        let changes = registry.subscribe();
        for parent in parents {
            let address = parents::address_of(&registry, &parent);
            records.state.lock().set_address(&parent, address);
        }
        let syncer = Syncer::<ApplySettings>::start(records.clone(), dispatch, known);
        let settings = Self { records, registry, writer, maintenance_changed: Arc::default() };
        settings.registry.term().spawn(settings.clone().end_maintenance_when_due());
        settings.registry.term().spawn(settings.clone().follow_parents(changes, syncer.clone()));
        let records = settings.records.clone();
        dispatch.on_report::<SettingsChanged>(move |site, ()| {
            let mut state = records.state.lock();
            let record = state.table.get(&site).cloned().unwrap_or_default();
            if record.wanted.is_none() {
                // The site holds settings that this root does not know of, and is told that it has none.
                state.put(&site, Some(SettingsRecord { wanted: Some(Default::default()), ..record }));
            }
            drop(state);
            syncer.resend(&site);
        });
        settings
    }

    /// Sends a named parent's new address to the sites that were given that parent.
    async fn follow_parents(self, mut changes: Subscription, syncer: Syncer<ApplySettings>) {
        loop {
            for name in changes.next().await {
                if self.records.state.lock().is_named_parent(&name) {
                    let address = parents::address_of(&self.registry, &name);
                    let sites = self.records.state.lock().set_address(&name, address);
                    sites.iter().for_each(|site| syncer.wake(site));
                }
            }
        }
    }

    /// A key without a value is unset. `reason` is that of the maintenance which begins.
    pub async fn change(
        &self,
        sites: &[ClusterName],
        changes: &BTreeMap<String, Option<String>>,
        reason: Option<&str>,
    ) -> Result<(), Refusal> {
        let mut edit = Edit::parse(changes, reason).map_err(Refusal::invalid)?;
        if !edit.for_site.is_empty() && sites.iter().any(ClusterName::is_root) {
            return Err(Refusal::invalid("the root takes its settings from its flags; leave it out"));
        }
        let mut parent = None;
        if let Some(Some(value)) = edit.for_site.get_mut(PARENT) {
            *value = parents::resolve(&self.registry, value, sites)?;
            parent = value.parse::<ClusterName>().ok().map(|name| (parents::address_of(&self.registry, &name), name));
        }
        let mut others = Vec::new();
        for site in sites {
            let mut state = self.records.state.lock();
            let mut record = state.table.get(site).cloned().unwrap_or_default();
            edit.apply(site, &mut record);
            let is_empty = matches!(record, SettingsRecord { wanted: None, time_zone: None, maintenance: None, .. });
            state.put(site, (!is_empty).then_some(record));
            // Under the same lock, so that no order leaves without the address.
            others.extend(parent.iter().flat_map(|(address, name)| state.set_address(name, address.clone())));
        }
        // The parent is among them, in case its address has changed since it was read.
        others.extend(parent.map(|(_, name)| name));
        self.maintenance_changed.notify_one();
        // The syncer is among the subscribers.
        self.registry.subscribers().notify(&[sites, &others].concat());
        self.writer.commit_applied().await
    }

    /// Tells the subscribers when a cluster's maintenance has run out, so that rollouts take it up again.
    async fn end_maintenance_when_due(self) {
        loop {
            let (now, mut ended, mut next) = (Timestamp::now(), Vec::new(), None::<Timestamp>);
            {
                let records = &mut self.records.state.lock().table;
                for (site, until) in
                    records.iter().filter_map(|(site, it)| Some((site, it.maintenance.as_ref()?.until)))
                {
                    if until <= now {
                        ended.push(site.clone());
                    } else {
                        next = Some(next.map_or(until, |next| next.min(until)));
                    }
                }
                for site in &ended {
                    records.edit_lazily(site).into_iter().for_each(|record| record.maintenance = None);
                }
            }
            self.registry.subscribers().notify(&ended);
            let changed = self.maintenance_changed.notified();
            match next {
                Some(next) => _ = timeout(next.since(now).min(CLOCK_CHECK), changed).await,
                None => changed.await,
            }
        }
    }

    /// The cluster's time zone, and when its maintenance ends if it is in any.
    pub fn schedule(&self, site: &ClusterName) -> (TimeZone, Option<Timestamp>) {
        let state = self.records.state.lock();
        let Some(record) = state.table.get(site) else { return (TimeZone::UTC, None) };
        // jiff parses each zone once, and shares it.
        let zone = record.time_zone.as_ref().and_then(|name| TimeZone::get(name).ok());
        (zone.unwrap_or(TimeZone::UTC), record.maintenance().map(|it| it.until))
    }

    pub fn is_in_maintenance(&self, site: &ClusterName) -> bool {
        self.records.state.lock().table.get(site).is_some_and(|record| record.maintenance().is_some())
    }

    pub fn of(&self, site: &ClusterName) -> SiteSettings {
        self.records.wanted(site).map(|order| order.values.parse().0).unwrap_or_default()
    }

    pub(super) fn describe(&self, caller: &Caller, cluster: &mut Cluster) {
        let Some(record) = self.records.state.lock().table.get(&cluster.name).cloned() else { return };
        cluster.maintenance = record.maintenance().cloned();
        let parent_name = record.parent_name();
        if record.time_zone.is_some() {
            cluster
                .settings
                .insert(TIME_ZONE.to_owned(), Setting { value: record.time_zone, taken: true, error: None });
        }
        let wanted = record.wanted.unwrap_or_default();
        // A call that the site's going offline broke off is no refusal: it gets its settings when it returns.
        let fault = record.fault.filter(|reason| cluster.online || reason.code == Code::VERSION);
        let fault = fault.map(|reason| self.registry.explain(caller, &cluster.name, &reason));
        for key in wanted.0.keys().chain(record.taken.0.keys()) {
            let value = wanted.0.get(key);
            let taken = value == record.taken.0.get(key);
            let error = fault.as_ref().or(record.refused.get(key)).filter(|_| !taken).cloned();
            cluster.settings.insert(key.clone(), Setting { value: value.cloned(), taken, error });
        }
        // An address, or the reason for a failure, may tell of a cluster outside the caller's labels.
        if let Some(Setting { value, error, .. }) = cluster.settings.get_mut(PARENT).filter(|_| !caller.sees_all()) {
            let masked = parent_name.map_or_else(|| HIDDEN.to_owned(), |name| self.registry.masked(caller, &name));
            *value = value.is_some().then_some(masked);
            *error = error.is_some().then(|| "the site is not at that parent; an admin can see why".to_owned());
        }
    }
}

impl Persistent for Settings {
    fn take_changes(&self, changes: &mut Changes) {
        self.records.state.lock().table.take_changes(changes);
    }
}
