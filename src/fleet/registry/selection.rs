//! Which clusters a caller means, may see and may reach.
//!
//! A cluster outside the caller's labels is treated exactly as one that does not exist.

use std::{collections::BTreeMap, time::Duration};

use super::{ClusterRecord, Registry, tree::Tree};
use crate::{
    fleet::{
        Caller, Refusal, Refused, StreamPurpose, Timestamp,
        types::{HIDDEN, Role, Targets},
    },
    message::{ClusterName, Code},
    selector::{Labels, NameList, Selector},
};

/// How long after a root begins to lead its sites are expected to attach.
const ATTACH_TIME: Duration = Duration::from_secs(60);

pub(in crate::fleet) fn unknown(name: &str) -> Refusal {
    Refused::NotFound.because(format!("there is no cluster named {name}; see `clustercontroller cluster list`"))
}

impl Targets {
    pub fn selector(&self) -> Result<Selector, Refusal> {
        match (self.all, self.clusters.is_some() || self.labels.is_some()) {
            (false, false) => {
                Err(Refusal::invalid("no cluster is named; give clusters (-c), labels (-l) or all (--all)"))
            }
            (true, true) => Err(Refusal::invalid("all cannot be narrowed by clusters or labels; leave one out")),
            _ => Ok(Selector {
                names: self.clusters.as_deref().map(str::parse).transpose().map_err(Refusal::invalid)?,
                labels: self.labels.as_deref().map(str::parse).transpose().map_err(Refusal::invalid)?,
            }),
        }
    }
}

impl Tree {
    pub(super) fn shows(&self, caller: &Caller, name: &ClusterName) -> bool {
        self.get(name).map_or(name.is_root() && caller.sees_all(), |record| caller.covers(&record.labels))
    }

    /// The refusal for a cluster that [`Tree::shows`] denies.
    fn out_of_reach(&self, caller: &Caller, name: &ClusterName) -> Refusal {
        if self.get(name).and_then(|record| caller.role_at(&record.labels)).is_none() {
            return unknown(name.as_str());
        }
        let user = &caller.name;
        Refused::Forbidden
            .because(format!("{user} is only a viewer at {name}; ask an admin for the operator role there"))
    }

    /// `name`, unless it is that of a cluster outside the caller's labels, or of one that is gone.
    pub(super) fn mask<'a>(&self, caller: &Caller, name: &'a str) -> &'a str {
        let shown = caller.sees_all() || name == "root" || self.find(name).is_some_and(|it| caller.covers(&it.labels));
        if shown { name } else { HIDDEN }
    }

    /// What `selector` matches among all that the caller sees, by name. Never empty.
    pub(super) fn resolve(&self, caller: &Caller, selector: &Selector) -> Result<Vec<ClusterName>, Refusal> {
        let exact = selector.names.iter().flat_map(NameList::exact);
        if let Some(name) = exact.clone().find(|name| !self.shows(caller, name)) {
            return Err(self.out_of_reach(caller, name));
        }
        let mut names: Vec<_> = if selector.names.as_ref().is_none_or(NameList::has_patterns) {
            let seen = self.iter().filter(|(name, it)| caller.covers(&it.labels) && selector.matches(name, &it.labels));
            seen.map(|(name, _)| name.clone()).collect()
        } else {
            exact.filter(|name| self.get(name).is_some_and(|it| selector.matches(name, &it.labels))).cloned().collect()
        };
        if selector.matches(&ClusterName::root(), &Labels::new()) {
            names.insert(0, ClusterName::root());
        }
        if names.is_empty() {
            let text = "the targets match no cluster; `clustercontroller cluster list` shows their names and labels";
            return Err(Refused::NotFound.because(text));
        }
        Ok(names)
    }
}

fn check_root(caller: &Caller, names_root: bool) -> Result<(), Refusal> {
    if names_root && caller.role != Role::Admin {
        let text = "the root's own cluster holds the fleet's keys, so only an admin may target it; leave root out";
        return Err(Refused::Forbidden.because(text));
    }
    Ok(())
}

impl Registry {
    /// The root first, then the rest by name. With no targets, all that the caller sees.
    pub fn listed(&self, caller: &Caller, targets: &Targets) -> Result<Vec<ClusterName>, Refusal> {
        if *targets != Targets::default() {
            let selector = targets.selector()?;
            return self.read().resolve(caller, &selector);
        }
        let mut names = self.names(caller);
        let root = usize::from(names.last().is_some_and(ClusterName::is_root));
        names.rotate_right(root);
        Ok(names)
    }

    /// The clusters to send something to. An unknown name, or no match, is refused.
    pub fn select(&self, caller: &Caller, targets: &Targets) -> Result<Vec<ClusterName>, Refusal> {
        self.select_by(caller, &targets.selector()?)
    }

    pub fn select_by(&self, caller: &Caller, selector: &Selector) -> Result<Vec<ClusterName>, Refusal> {
        check_root(caller, selector.names.as_ref().is_some_and(|list| list.exact().contains("root")))?;
        self.read().resolve(caller, selector)
    }

    /// Every cluster that the caller sees.
    pub fn names(&self, caller: &Caller) -> Vec<ClusterName> {
        let registry = self.read();
        let all = registry.iter().map(|(name, _)| name.clone()).chain([ClusterName::root()]);
        all.filter(|name| registry.shows(caller, name)).collect()
    }

    /// Whether the caller may see what was sent to `name` and what it answered.
    pub fn sees(&self, caller: &Caller, name: &ClusterName) -> bool {
        if name.is_root() {
            return caller.role == Role::Admin;
        }
        caller.sees_all() || self.read().shows(caller, name)
    }

    /// Whether this root has just begun to lead, and the cluster was online before, but has not yet attached to it.
    pub fn expects_back(&self, name: &str) -> bool {
        let (started, registry) = (self.0.term.started(), self.read());
        // One that was already offline under the last leader keeps its own reason and time.
        let was_online = |record: &ClusterRecord| {
            record.offline.as_ref().is_some_and(|reason| reason.code == Code::OFFLINE)
                && record.since <= started
                && started.since(record.since) < ATTACH_TIME
        };
        Timestamp::now().since(started) < ATTACH_TIME && registry.find(name).is_some_and(was_online)
    }

    /// The caller with the role that they have at that cluster.
    pub fn caller_at(&self, caller: &Caller, name: &ClusterName) -> Caller {
        caller.at(self.read().get(name).map_or(&Labels::new(), |record| &record.labels))
    }

    /// `names` in one group for each role that the caller has among them, with the caller in that role.
    pub fn by_role(&self, caller: &Caller, names: Vec<ClusterName>) -> Vec<(Caller, Vec<ClusterName>)> {
        if caller.has_one_role() {
            return vec![(caller.clone(), names)];
        }
        let mut groups = BTreeMap::<Role, (Caller, Vec<_>)>::new();
        for name in names {
            let there = self.caller_at(caller, &name);
            groups.entry(there.role).or_insert((there, Vec::new())).1.push(name);
        }
        groups.into_values().collect()
    }

    /// Whether a stream may be opened to the cluster `name` now. Gives the caller in the role that they have there.
    pub fn admit_stream(
        &self,
        caller: &Caller,
        name: &str,
        access: StreamPurpose<'_>,
    ) -> Result<(ClusterName, Caller), Refusal> {
        let name: ClusterName = name.parse().map_err(Refusal::invalid)?;
        check_root(caller, name.is_root())?;
        let registry = self.read();
        if !registry.shows(caller, &name) {
            return Err(registry.out_of_reach(caller, &name));
        }
        drop(registry);
        let caller = self.caller_at(caller, &name);
        caller.permit_access(access)?;
        self.reachable(&name).map_err(|reason| Refused::Unavailable.because(self.explain(&caller, &name, &reason)))?;
        Ok((name, caller))
    }
}
