//! What the apps know of each cluster, and the fleet as one of them sees it.

use std::collections::{BTreeSet, HashMap};

use super::{records::AppRecord, types::AppName};
use crate::{
    fleet::{Timestamp, registry::Unsealed, rollouts::Facts},
    message::ClusterName,
    rollout::{Clusters, Presence, Window},
    selector::Labels,
    services::apps::{Cursor, RevisionId},
};

pub const OLDER_RELEASE: &str = "its release is too old for apps; upgrade it";
const PLAIN: &str = "it speaks OTE-Stack's plain protocol, which has no apps; enrol it";
pub const NO_KUBERNETES: &str = "it has no Kubernetes";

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
        match self.facts.unsealed {
            Some(Unsealed::OlderRelease) => Some(OLDER_RELEASE),
            Some(Unsealed::Plain) => Some(PLAIN),
            Some(Unsealed::NeverAttached) | None => self.refusal,
        }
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
        self.sites.get(cluster).is_some_and(|site| site.facts.is_open(window, self.now))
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
