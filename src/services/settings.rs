//! Settings from the root, which a site stores and keeps to also while it is cut off.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::definition::{Handler, Outcome, Service};
use crate::{
    content::Content,
    limits::KIB,
    message::{Code, Kind, VERSION, payload::NoAnswer},
    store::{Document, SiteStore},
    text,
};

pub const TRANSFER_RATE: &str = "transfer-rate";
const SLOWEST_RATE: u64 = KIB as u64;

/// Each value as the operator wrote it, by its key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingValues(pub BTreeMap<String, String>);

impl Document for SettingValues {
    const NAME: &str = "settings";
    const VERSION: u32 = 1;
}

/// The settings that this release knows, parsed.
#[derive(Default)]
pub struct SiteSettings {
    /// In bytes a second.
    pub transfer_rate: Option<u64>,
}

impl SiteSettings {
    /// `None` goes back to the default.
    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), String> {
        match key {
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

/// Replaces all of a site's settings. The response has those that it refused, and why.
pub struct ApplySettings;

impl Service for ApplySettings {
    const KIND: Kind = Kind::SETTINGS;
    type Request = SettingValues;
    type Response = BTreeMap<String, String>;
}

#[derive(Clone)]
pub struct SettingsKeeper {
    pub store: SiteStore,
    pub content: Content,
}

impl SettingsKeeper {
    /// Puts the stored settings in force. The root sends them again at each attachment, so a damaged file only warns.
    pub async fn restore(&self) {
        match self.store.load().await {
            Ok(stored) => drop(self.apply(&stored.unwrap_or_default())),
            Err(error) => {
                tracing::warn!(%error, "the settings from the root are not in force until it sends them again")
            }
        }
    }

    fn apply(&self, values: &SettingValues) -> BTreeMap<String, String> {
        let (SiteSettings { transfer_rate }, refused) = values.parse();
        self.content.set_rate(transfer_rate);
        refused
    }
}

impl Handler<ApplySettings> for SettingsKeeper {
    async fn handle(self, values: SettingValues) -> Outcome<ApplySettings> {
        let refused = self.apply(&values);
        if !self.store.load().await.is_ok_and(|stored| stored.as_ref() == Some(&values)) {
            let unsaved = |error| NoAnswer::unknown(Code::STORAGE, format!("in force, but not stored: {error}"));
            self.store.save(&values).await.map_err(unsaved)?;
            tracing::info!(settings = ?values.0, "took settings from the root");
        }
        Ok(refused.into())
    }
}
