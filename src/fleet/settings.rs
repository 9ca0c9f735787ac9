//! The settings that admins have given to sites. They wait here for a site that is offline.
//!
//! A cluster's time zone and maintenance stay at the root, which alone acts on them. So any cluster can have them, also
//! an imported one or a site of an older release.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::tz::TimeZone;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::timeout};

use super::{
    Caller, Dispatch, Refusal, Registry, Span, Timestamp, Writer,
    sync::{Desired, Syncer},
    types::{Cluster, MAINTENANCE, Maintenance, Setting, TIME_ZONE},
    writer::{Changes, Persistent, Table},
};
use crate::{
    message::{ClusterName, Reason},
    services::{ApplySettings, SettingValues, SiteSettings},
    store::{Record, Store, StoreError},
    text,
};

const LONGEST_MAINTENANCE: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_REASON_CHARS: usize = 200;
/// Maintenance ends by the wall clock, which may be set while a timer runs.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// The name as the IANA database spells it.
pub fn parse_time_zone(name: &str) -> Result<String, String> {
    let zone = TimeZone::get(name.trim()).ok();
    zone.as_ref().and_then(TimeZone::iana_name).map(str::to_owned).ok_or_else(|| {
        format!("\"{}\" is not a time zone; give an IANA name such as Europe/Berlin or UTC", text::line(name))
    })
}

/// How long maintenance lasts. `None` for `off`.
pub fn parse_maintenance(value: &str) -> Result<Option<Duration>, String> {
    match Span::try_from(value.to_owned()) {
        _ if value == "off" => Ok(None),
        Ok(Span(duration)) if !duration.is_zero() && duration <= LONGEST_MAINTENANCE => Ok(Some(duration)),
        Ok(_) => Err("maintenance lasts more than no time and at most 366d; end it with off".to_owned()),
        Err(error) => Err(format!("{error}, nor off")),
    }
}

/// A request's changes, checked. The outer `None` of a field leaves it as it is.
#[derive(Default)]
struct Edit {
    for_site: BTreeMap<String, Option<String>>,
    time_zone: Option<Option<String>>,
    maintenance: Option<Option<Maintenance>>,
}

impl Edit {
    fn parse(changes: &BTreeMap<String, Option<String>>, reason: Option<&str>) -> Result<Self, String> {
        let mut edit = Self::default();
        for (key, value) in changes {
            match key.as_str() {
                TIME_ZONE => edit.time_zone = Some(value.as_deref().map(parse_time_zone).transpose()?),
                MAINTENANCE => {
                    let until =
                        parse_maintenance(value.as_deref().unwrap_or("off"))?.map(|it| Timestamp::now().plus(it));
                    edit.maintenance = Some(until.map(|until| Maintenance { until, reason: reason.map(text::line) }));
                }
                _ => {
                    SiteSettings::default().set(key, value.as_deref())?;
                    edit.for_site.insert(key.clone(), value.clone());
                }
            }
        }
        match reason {
            Some(_) if !matches!(edit.maintenance, Some(Some(_))) => {
                Err("a reason belongs to maintenance that begins; give its duration too".to_owned())
            }
            Some(reason) if reason.chars().count() > MAX_REASON_CHARS => {
                Err(format!("the reason is longer than {MAX_REASON_CHARS} characters; shorten it"))
            }
            _ => Ok(edit),
        }
    }

    fn apply(&self, record: &mut SettingsRecord) {
        for (key, value) in &self.for_site {
            match (value, &mut record.wanted) {
                (Some(value), wanted) => _ = wanted.get_or_insert_default().0.insert(key.clone(), value.clone()),
                (None, Some(wanted)) => _ = wanted.0.remove(key),
                (None, None) => {}
            }
        }
        if let Some(time_zone) = &self.time_zone {
            record.time_zone.clone_from(time_zone);
        }
        if let Some(maintenance) = &self.maintenance {
            record.maintenance.clone_from(maintenance);
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct SettingsRecord {
    /// What the site is sent. It outlasts its last setting, so that a site with a restored disk hears it has none.
    wanted: Option<SettingValues>,
    /// Those that the site last said were in force.
    taken: SettingValues,
    /// Why it refused others.
    refused: BTreeMap<String, String>,
    /// Why the last try to deliver them failed.
    #[serde(skip)]
    fault: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    time_zone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    maintenance: Option<Maintenance>,
}

impl SettingsRecord {
    fn maintenance(&self) -> Option<&Maintenance> {
        self.maintenance.as_ref().filter(|it| it.until > Timestamp::now())
    }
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
        self.0.lock().get(site)?.wanted.clone()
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
            let refused = sent.0.keys().filter_map(|key| Some((key.clone(), text::line(refused.get(key)?))));
            record.refused = refused.collect();
            sent.0.retain(|key, _| !record.refused.contains_key(key));
            record.taken = sent;
        }
    }

    fn forget(&self, site: &ClusterName) {
        self.0.lock().remove(site);
    }
}

#[derive(Clone)]
pub struct Settings {
    records: Arc<Records>,
    registry: Registry,
    writer: Writer,
    maintenance_changed: Arc<Notify>,
}

impl Settings {
    pub(super) fn start(records: Records, dispatch: &Dispatch, writer: Writer) -> Self {
        let known = records.0.lock().keys().cloned().collect();
        let (records, registry) = (Arc::new(records), dispatch.registry().clone());
        Syncer::<ApplySettings>::start(records.clone(), dispatch, known);
        let settings = Self { records, registry, writer, maintenance_changed: Arc::default() };
        settings.registry.term().spawn(settings.clone().end_maintenance_when_due());
        settings
    }

    /// A key without a value is unset. `reason` is that of the maintenance which begins.
    pub async fn change(
        &self,
        sites: &[ClusterName],
        changes: &BTreeMap<String, Option<String>>,
        reason: Option<&str>,
    ) -> Result<(), Refusal> {
        let edit = Edit::parse(changes, reason).map_err(Refusal::invalid)?;
        if !edit.for_site.is_empty() && sites.iter().any(ClusterName::is_root) {
            return Err(Refusal::invalid("the root takes its settings from its flags; leave it out"));
        }
        for site in sites {
            let mut records = self.records.0.lock();
            let mut record = records.get(site).cloned().unwrap_or_default();
            edit.apply(&mut record);
            match record {
                SettingsRecord { wanted: None, time_zone: None, maintenance: None, .. } => _ = records.remove(site),
                _ => records.insert(site.clone(), record),
            }
        }
        let saved = self.writer.commit_applied().await;
        self.maintenance_changed.notify_one();
        // The syncer is among the subscribers.
        self.registry.subscribers().notify(sites);
        saved
    }

    /// Tells the subscribers when a cluster's maintenance has run out, so that rollouts take it up again.
    async fn end_maintenance_when_due(self) {
        loop {
            let (now, mut ended, mut next) = (Timestamp::now(), Vec::new(), None::<Timestamp>);
            {
                let mut records = self.records.0.lock();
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
        let records = self.records.0.lock();
        let Some(record) = records.get(site) else { return (TimeZone::UTC, None) };
        // jiff parses each zone once, and shares it.
        let zone = record.time_zone.as_ref().and_then(|name| TimeZone::get(name).ok());
        (zone.unwrap_or(TimeZone::UTC), record.maintenance().map(|it| it.until))
    }

    pub fn is_in_maintenance(&self, site: &ClusterName) -> bool {
        self.records.0.lock().get(site).is_some_and(|record| record.maintenance().is_some())
    }

    pub fn of(&self, site: &ClusterName) -> SiteSettings {
        self.records.wanted(site).unwrap_or_default().parse().0
    }

    pub(super) fn describe(&self, caller: &Caller, cluster: &mut Cluster) {
        let Some(record) = self.records.0.lock().get(&cluster.name).cloned() else { return };
        cluster.maintenance = record.maintenance().cloned();
        if record.time_zone.is_some() {
            cluster
                .settings
                .insert(TIME_ZONE.to_owned(), Setting { value: record.time_zone, taken: true, error: None });
        }
        let wanted = record.wanted.unwrap_or_default();
        let fault = record.fault.map(|reason| self.registry.explain(caller, &cluster.name, &reason));
        for key in wanted.0.keys().chain(record.taken.0.keys()) {
            let value = wanted.0.get(key);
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
