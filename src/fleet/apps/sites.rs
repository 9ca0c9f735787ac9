//! What the rollouts know of each cluster. It is a copy, so that no lock of another part is needed to decide anything.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use jiff::tz::TimeZone;

use super::{records::AppRecord, types::AppName};
use crate::{
    fleet::Timestamp,
    message::{ClusterName, ProcessId},
    rollout::{Clusters, Presence, Window},
    selector::Labels,
    services::apps::{Cursor, RevisionId},
};

pub const OLDER_RELEASE: &str = "its release is too old for apps; upgrade it";
pub const PLAIN: &str = "it speaks OTE-Stack's plain protocol, which has no apps; enrol it";
pub const NO_KUBERNETES: &str = "it has no Kubernetes";

/// From the registry and the settings.
#[derive(Clone, PartialEq)]
pub struct Facts {
    pub labels: Arc<Labels>,
    pub presence: Presence,
    pub process: Option<ProcessId>,
    pub obstacle: Option<&'static str>,
    pub time_zone: TimeZone,
    /// Its end, while it lasts.
    pub maintenance: Option<Timestamp>,
}

impl Facts {
    pub fn is_timed(&self) -> bool {
        self.presence == Presence::Expected || self.maintenance.is_some()
    }
}

pub struct Site {
    pub facts: Facts,
    /// Why its present process takes no apps, by its own answer.
    pub refusal: Option<&'static str>,
    /// Whether it has let a request time out, and has answered none since. It then counts as offline.
    pub is_mute: bool,
    /// `None` until it has answered this leader.
    pub cursor: Option<Cursor>,
    /// It has news, until a request after this one has been answered.
    pub ask_after: Option<u64>,
    /// The apps that may have an order for it.
    pub outbox: BTreeSet<AppName>,
    /// The apps of which it last had a revision staged. It is told to drop any that no longer concerns it.
    pub staging: BTreeSet<AppName>,
}

impl Site {
    pub fn new(facts: Facts) -> Self {
        let (refusal, is_mute, cursor, ask_after, outbox, staging) = Default::default();
        Self { facts, refusal, is_mute, cursor, ask_after, outbox, staging }
    }

    pub fn obstacle(&self) -> Option<&'static str> {
        self.facts.obstacle.or(self.refusal)
    }

    pub fn is_heard(&self) -> bool {
        self.cursor.is_some() || self.obstacle().is_some()
    }
}

pub type Sites = HashMap<ClusterName, Site>;

/// The fleet as one app's rollout sees it.
pub struct AppFleet<'a> {
    pub sites: &'a Sites,
    pub app: &'a AppRecord,
    pub now: Timestamp,
}

impl Clusters<RevisionId> for AppFleet<'_> {
    fn names(&self) -> Vec<ClusterName> {
        self.sites.keys().cloned().collect()
    }

    fn presence(&self, cluster: &ClusterName) -> Option<Presence> {
        self.sites.get(cluster).map(|site| if site.is_mute { Presence::Offline } else { site.facts.presence })
    }

    fn labels(&self, cluster: &ClusterName) -> Option<&Labels> {
        self.sites.get(cluster).map(|site| &*site.facts.labels)
    }

    fn is_in_maintenance(&self, cluster: &ClusterName) -> bool {
        self.sites.get(cluster).is_some_and(|site| site.facts.maintenance.is_some())
    }

    fn is_open(&self, cluster: &ClusterName, window: &Window) -> bool {
        let now = jiff::Timestamp::from_second(self.now.unix().as_secs() as i64).ok();
        self.sites
            .get(cluster)
            .zip(now)
            .is_some_and(|(site, now)| window.is_open(site.facts.time_zone.to_datetime(now)))
    }

    fn inputs(&self, cluster: &ClusterName, revision: &RevisionId) -> Option<u64> {
        let (revision, labels) = (self.app.revision(revision)?, self.labels(cluster)?);
        revision.grant.reaches(cluster, labels).then(|| revision.inputs(labels))
    }

    fn obstacle(&self, cluster: &ClusterName, revision: &RevisionId) -> Option<&str> {
        self.sites.get(cluster)?.obstacle().or_else(|| self.app.revision(revision)?.grant.lapse.as_deref())
    }

    fn knows(&self, revision: &RevisionId) -> bool {
        self.app.revision(revision).is_some()
    }
}
