//! What the upgrades know of each site, and the fleet as one of them sees it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use super::records::{Installed, Member, Release, UpgradeRecord};
use crate::{
    fleet::{Timestamp, registry::Unsealed, rollouts::Facts},
    message::{
        ClusterName,
        release::{Program, Upgrades},
    },
    rollout::{Clusters, Presence, Window},
    selector::Labels,
    services::upgrades::Revision,
};

const OLDER_RELEASE: &str =
    "its release is too old to take one from the root; run `install --accept-upgrades` for it once";
const NO_CONTROLLER: &str = "it has no enrolled controller of its own";
const NOT_ACCEPTED: &str = "it does not accept upgrades; start it with --accept-upgrades";
const IN_POD: &str = "it runs in a pod, where the image decides; upgrade it as an app";
const REINSTALLED: &str =
    "another binary has been installed on its host since this upgrade began; `upgrade start` replaces that too";

/// From the registry.
#[derive(Clone, PartialEq)]
pub struct Standing {
    pub facts: Facts,
    pub is_enrolled: bool,
    /// The relays between it and the root.
    pub above: Vec<ClusterName>,
    pub has_children: bool,
    pub version: Option<String>,
    pub program: Option<Arc<Program>>,
}

pub struct Site {
    pub standing: Standing,
    /// Until when it is expected back, as the trial of a relay above it has cut it off.
    pub expected_until: Option<Duration>,
    /// Whether it has let a request time out, and has answered none since. It then counts as offline.
    pub is_mute: bool,
    /// Of its last report to this leader.
    pub run: Option<u64>,
    /// It has news, until a request after this one has been answered.
    pub ask_after: Option<u64>,
    pub is_staging: bool,
    pub setback: Option<String>,
}

pub type Sites = HashMap<ClusterName, Site>;

impl Site {
    pub fn new(standing: Standing) -> Self {
        let (expected_until, is_mute, run, ask_after, is_staging, setback) = Default::default();
        Self { standing, expected_until, is_mute, run, ask_after, is_staging, setback }
    }
}

impl Standing {
    /// Its architecture, or why it takes no release at all. One that has never attached has neither.
    pub fn architecture(&self) -> Result<Option<&str>, &'static str> {
        match self.program.as_deref().map(|program| &program.upgrades) {
            _ if !self.is_enrolled => Err(NO_CONTROLLER),
            Some(Upgrades::Accepted { architecture, .. }) => Ok(Some(architecture)),
            Some(Upgrades::NotAccepted) => Err(NOT_ACCEPTED),
            Some(Upgrades::InPod) => Err(IN_POD),
            None if self.facts.unsealed == Some(Unsealed::NeverAttached) => Ok(None),
            None => Err(OLDER_RELEASE),
        }
    }

    pub fn installed(&self) -> Installed {
        match self.program.as_deref() {
            Some(Program { upgrades: Upgrades::Accepted { installed, .. }, .. }) => Installed::Stamp(*installed),
            Some(Program { binary, .. }) => Installed::Binary(*binary),
            None if self.facts.unsealed == Some(Unsealed::NeverAttached) => Installed::Unknown,
            None => Installed::Older,
        }
    }

    pub fn runs(&self, release: &Release) -> bool {
        self.program.as_ref().is_some_and(|program| release.has(program.binary))
    }

    pub fn is_reinstalled(&self, member: &Member) -> bool {
        match member.installed {
            Installed::Binary(binary) => self.program.as_ref().is_some_and(|program| program.binary != binary),
            Installed::Stamp(_) => self.installed() != member.installed,
            Installed::Older => self.program.is_some(),
            Installed::Unknown => false,
        }
    }
}

pub struct UpgradeFleet<'a> {
    pub sites: &'a Sites,
    pub upgrade: &'a UpgradeRecord,
    pub members: &'a BTreeMap<ClusterName, Member>,
    /// `None` once it has been removed.
    pub release: Option<&'a Release>,
    /// The one site that may get a go-ahead now.
    pub turn: Option<&'a ClusterName>,
    pub now: Timestamp,
}

impl UpgradeFleet<'_> {
    fn site(&self, cluster: &ClusterName) -> Option<(&Site, &Member)> {
        self.sites.get(cluster).zip(self.members.get(cluster))
    }

    fn is_own(&self, revision: &Revision) -> bool {
        *revision == Revision::Release(self.upgrade.release)
    }
}

impl Clusters<Revision> for UpgradeFleet<'_> {
    fn names(&self) -> Vec<ClusterName> {
        self.members.keys().cloned().collect()
    }

    fn presence(&self, cluster: &ClusterName) -> Option<Presence> {
        let member = self.members.contains_key(cluster).then(|| self.sites.get(cluster))?;
        // A new leader copies one site's facts after another's, and must not take the rest for removed.
        Some(member.map_or(Presence::Expected, |site| match site.standing.facts.presence {
            _ if site.is_mute => Presence::Offline,
            Presence::Offline if site.expected_until.is_some() => Presence::Expected,
            presence => presence,
        }))
    }

    fn labels(&self, cluster: &ClusterName) -> Option<&Labels> {
        self.site(cluster).map(|(site, _)| &*site.standing.facts.labels)
    }

    fn is_in_maintenance(&self, cluster: &ClusterName) -> bool {
        self.site(cluster).is_some_and(|(site, _)| site.standing.facts.maintenance.is_some())
    }

    fn is_open(&self, cluster: &ClusterName, window: &Window) -> bool {
        self.site(cluster).is_some_and(|(site, _)| site.standing.facts.is_open(window, self.now))
    }

    fn has_turn(&self, cluster: &ClusterName) -> bool {
        self.turn == Some(cluster)
    }

    fn has_dependants(&self, cluster: &ClusterName) -> bool {
        self.site(cluster).is_some_and(|(site, _)| site.standing.has_children)
    }

    fn inputs(&self, cluster: &ClusterName, revision: &Revision) -> Option<u64> {
        let is_reinstalled = self.site(cluster).is_some_and(|(site, member)| site.standing.is_reinstalled(member));
        (self.members.contains_key(cluster) && (self.is_own(revision) || !is_reinstalled)).then_some(0)
    }

    fn obstacle(&self, cluster: &ClusterName, revision: &Revision) -> Option<&str> {
        let (Site { standing, .. }, member) = self.site(cluster)?;
        match (standing.architecture(), self.release) {
            (Err(obstacle), _) => Some(obstacle),
            _ if !self.is_own(revision) => None,
            (_, None) => Some("the release has been removed from the root; add it again"),
            (Ok(Some(architecture)), Some(release)) if release.build_for(architecture).is_none() => {
                Some("the release has no build for its architecture, which `cluster get` shows; add one with that too")
            }
            (_, Some(release)) => (standing.is_reinstalled(member) && !standing.runs(release)).then_some(REINSTALLED),
        }
    }

    fn knows(&self, _: &Revision) -> bool {
        true
    }
}
