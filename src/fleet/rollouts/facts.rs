//! What a rollout knows of a cluster. It is a copy, so that no lock of another part is needed to decide anything.

use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::{
    fleet::{Registry, Timestamp, registry::Unsealed, settings::Settings},
    message::{ClusterName, ProcessId},
    rollout::{Presence, Window},
    selector::Labels,
};

/// From the registry and the settings.
#[derive(Clone, PartialEq)]
pub struct Facts {
    pub labels: Arc<Labels>,
    pub presence: Presence,
    pub process: Option<ProcessId>,
    pub unsealed: Option<Unsealed>,
    pub time_zone: TimeZone,
    /// Its end, while it lasts.
    pub maintenance: Option<Timestamp>,
}

impl Facts {
    pub fn of(name: &ClusterName, registry: &Registry, settings: &Settings) -> Option<Self> {
        let (labels, is_online, process, unsealed) = {
            let registry = registry.read();
            let record = registry.get(name)?;
            (Arc::new(record.labels.clone()), record.offline.is_none(), record.process, record.unsealed())
        };
        let presence = match is_online {
            true => Presence::Online,
            false if registry.expects_back(name.as_str()) => Presence::Expected,
            false => Presence::Offline,
        };
        let (time_zone, maintenance) = settings.schedule(name);
        Some(Self { labels, presence, process, unsealed, time_zone, maintenance })
    }

    /// Whether they change with the time alone.
    pub fn is_timed(&self) -> bool {
        self.presence == Presence::Expected || self.maintenance.is_some()
    }

    pub fn may_have_expired(&self, now: Timestamp) -> bool {
        self.presence == Presence::Expected || self.maintenance.is_some_and(|end| end <= now)
    }

    /// Whether the cluster has come online or restarted since `before`.
    pub fn has_attached(&self, before: Option<&Self>) -> bool {
        self.presence == Presence::Online
            && before.is_none_or(|before| before.process != self.process || before.presence != Presence::Online)
    }

    pub fn is_open(&self, window: &Window, now: Timestamp) -> bool {
        let now = jiff::Timestamp::from_second(now.unix().as_secs() as i64);
        now.is_ok_and(|now| window.is_open(self.time_zone.to_datetime(now)))
    }
}
