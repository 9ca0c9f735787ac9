//! Settings from the root, which a site stores and keeps to also while it is cut off.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::definition::{Report, Service};
use crate::{
    limits::KIB,
    message::{ClusterName, Kind, VERSION, inventory::Resource},
    store::Document,
    text,
    tunnel::{HEARTBEAT_RANGE, transport::ParentAddress},
};

pub const PARENT: &str = "parent";
pub const HEARTBEAT: &str = "heartbeat";
pub const INVENTORY: &str = "inventory";
pub const LOG_LEVEL: &str = "log-level";
pub const TRANSFER_RATE: &str = "transfer-rate";
const MAX_VALUE_BYTES: usize = 512;
const SLOWEST_RATE: u64 = KIB as u64;

/// Each value as the operator wrote it, by its key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingValues(pub BTreeMap<String, String>);

impl Document for SettingValues {
    const NAME: &str = "settings";
    const VERSION: u32 = 1;
}

/// The settings that this release knows, parsed. The parent comes as a [`ParentOrder`].
#[derive(Default)]
pub struct SiteSettings {
    pub heartbeat: Option<Duration>,
    pub inventory: Option<BTreeSet<Resource>>,
    pub log_level: Option<u32>,
    /// In bytes a second.
    pub transfer_rate: Option<u64>,
}

impl SiteSettings {
    /// `None` goes back to the default.
    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), String> {
        match key {
            _ if value.is_some_and(|value| value.len() > MAX_VALUE_BYTES) => {
                return Err(format!("the value of {} is over {MAX_VALUE_BYTES} bytes; shorten it", text::line(key)));
            }
            PARENT => _ = value.map(parent).transpose()?,
            HEARTBEAT => self.heartbeat = value.map(heartbeat).transpose()?,
            INVENTORY => self.inventory = value.map(kinds).transpose()?,
            LOG_LEVEL => self.log_level = value.map(log_level).transpose()?,
            TRANSFER_RATE => self.transfer_rate = value.map(rate).transpose()?,
            _ => {
                return Err(format!(
                    "release {VERSION} has no setting \"{}\"; `cluster set --help` lists those that it has",
                    text::line(key)
                ));
            }
        }
        Ok(())
    }
}

/// Only the root can tell a cluster's name from a host's.
fn parent(value: &str) -> Result<(), String> {
    match value.trim().parse::<ClusterName>() {
        Ok(_) => Ok(()),
        Err(_) => value.parse::<ParentAddress>().map(drop).map_err(|error| error.to_string()),
    }
}

fn heartbeat(value: &str) -> Result<Duration, String> {
    humantime::parse_duration(value.trim()).ok().filter(|it| HEARTBEAT_RANGE.contains(it)).ok_or_else(|| {
        format!("\"{}\" is not a heartbeat; give between 100ms and 1h, with its unit, as in 30s", text::line(value))
    })
}

fn kinds(value: &str) -> Result<BTreeSet<Resource>, String> {
    match value.trim() {
        "" => Err("the inventory is empty; give kinds, all or none".to_owned()),
        "all" => Ok(Resource::ALL.into()),
        "none" => Ok(BTreeSet::new()),
        list => list.split(',').map(|kind| kind.trim().parse()).collect(),
    }
}

fn log_level(value: &str) -> Result<u32, String> {
    value.trim().parse().map_err(|_| format!("\"{}\" is not a log level; give a number, such as 3", text::line(value)))
}

fn rate(value: &str) -> Result<u64, String> {
    let size = value.trim().trim_end_matches("/s");
    if ["b", "bit", "bits", "bps"].iter().any(|bits| size.ends_with(bits)) {
        return Err(format!(
            "\"{}\" may mean bits; give bytes a second, such as 125kB for 1 Mbit/s",
            text::line(value)
        ));
    }
    let rate = size.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    rate.filter(|rate| *rate >= SLOWEST_RATE && value.len() <= 32).ok_or_else(|| {
        format!("\"{}\" is not a rate; give bytes a second, from 1KiB up, such as 256KiB or 2MB", text::line(value))
    })
}

impl SettingValues {
    /// With the keys that could not be taken, and why.
    pub fn parse(&self) -> (SiteSettings, BTreeMap<String, String>) {
        let mut settings = SiteSettings::default();
        let refused =
            self.0.iter().filter_map(|(key, value)| Some((key.clone(), settings.set(key, Some(value)).err()?)));
        let refused = refused.collect();
        (settings, refused)
    }
}

/// The setting `parent`, as the root has resolved it. A site tries each order once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ParentOrder {
    /// Random, and new when the operator gives a parent again.
    pub id: u64,
    /// `None` if the operator gave an address.
    pub name: Option<ClusterName>,
    /// `None` if the named cluster no longer has one.
    pub address: Option<ParentAddress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingsOrder {
    pub values: SettingValues,
    pub parent: Option<ParentOrder>,
}

/// Why a setting is not in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NotTaken {
    /// A [`SettingsChanged`] follows when the trial has ended.
    OnTrial,
    Refused(String),
}

/// Replaces all of a site's settings. The response has the keys of those that are not in force.
pub struct ApplySettings;

impl Service for ApplySettings {
    const KIND: Kind = Kind::SETTINGS;
    type Request = SettingsOrder;
    type Response = BTreeMap<String, NotTaken>;
}

/// Asks the root to send the settings again, because the response would be another now.
pub struct SettingsChanged;

impl Report for SettingsChanged {
    const KIND: Kind = Kind::SETTINGS_NEWS;
    type Payload = ();
}
