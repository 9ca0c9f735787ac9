//! Checks the changes that an admin asks for, and applies them to a cluster's record.

use std::{collections::BTreeMap, time::Duration};

use jiff::tz::TimeZone;

use super::records::SettingsRecord;
use crate::{
    fleet::{
        Span, Timestamp,
        types::{MAINTENANCE, Maintenance, TIME_ZONE},
    },
    message::ClusterName,
    services::settings::{PARENT, SiteSettings},
    text,
};

const LONGEST_MAINTENANCE: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_REASON_CHARS: usize = 200;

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
pub struct Edit {
    pub for_site: BTreeMap<String, Option<String>>,
    time_zone: Option<Option<String>>,
    maintenance: Option<Option<Maintenance>>,
}

impl Edit {
    pub fn parse(changes: &BTreeMap<String, Option<String>>, reason: Option<&str>) -> Result<Self, String> {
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
                    edit.for_site.insert(key.clone(), value.as_deref().map(|value| value.trim().to_owned()));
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

    pub fn apply(&self, site: &ClusterName, record: &mut SettingsRecord) {
        for (key, value) in &self.for_site {
            let before = record.wanted.as_ref().and_then(|wanted| wanted.0.get(key));
            let is_same = before == value.as_ref();
            if key == PARENT {
                // Targets such as a region's label often match the new parent too.
                if value.as_deref() == Some(site.as_str()) {
                    continue;
                }
                if !is_same || record.refused.remove(key).is_some() {
                    record.parent_order = fastrand::u64(..);
                }
            }
            if !is_same {
                record.refused.remove(key);
            }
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
