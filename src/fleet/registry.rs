//! Every enrolled cluster, and where it hangs. A plain state machine: events and the time go in.
//!
//! A cluster is online only while its parent is. An event costs no more than the clusters that it changes.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    Timestamp,
    table::Table,
    types::{Change, Conflict},
};
use crate::{
    limits::MAX_DEPTH,
    message::{Claim, ClusterName, Code, KeyId, ProcessId, Reason},
    net::Address,
    selector::Labels,
    store::{Batch, Record, Store, StoreError},
};

const HISTORY: usize = 10;
/// How long the children of a relay that has returned have to attach again, before they count as offline themselves.
const RETURN_GRACE: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolled {
    pub key: KeyId,
    /// It speaks OTE-Stack's plain protocol, and has no key or certificate.
    #[serde(default)]
    pub plain: bool,
    pub labels: Labels,
    pub relay: bool,
    pub enrolled: Timestamp,
    /// Of its latest certificate.
    pub expires: Timestamp,
    pub epoch: u64,
    pub process: Option<ProcessId>,
    pub parent: Option<ClusterName>,
    pub version: Option<String>,
    pub address: Option<Address>,
    pub since: Timestamp,
    /// Why it is offline, if it is.
    pub offline: Option<Reason>,
    pub conflict: Option<Conflict>,
    pub history: VecDeque<Change>,
}

impl Record for Enrolled {
    const TABLE: &str = "clusters";
    const VERSION: u32 = 1;
}

impl Enrolled {
    pub fn new(key: KeyId, now: Timestamp, expires: Timestamp) -> Self {
        Self {
            key,
            plain: false,
            labels: Labels::new(),
            relay: false,
            enrolled: now,
            expires,
            epoch: 0,
            process: None,
            parent: None,
            version: None,
            address: None,
            since: now,
            offline: Some(Reason::new(Code::OFFLINE, "it has enrolled, and not yet attached")),
            conflict: None,
            history: VecDeque::new(),
        }
    }

    fn note(&mut self, change: Change) {
        if self.history.len() >= HISTORY {
            self.history.pop_front();
        }
        self.history.reserve_exact(1);
        self.history.push_back(change);
    }

    fn is_cut_off(&self) -> bool {
        self.offline.as_ref().is_some_and(|reason| reason.code == Code::CUT_OFF)
    }

    fn go_offline(&mut self, reason: Reason, now: Timestamp) {
        self.note(Change { at: now, online: false, parent: None, reason: Some(reason.to_string()) });
        (self.offline, self.since) = (Some(reason), now);
    }
}

#[derive(Default)]
pub struct Registry {
    records: Table<ClusterName, Enrolled>,
    /// The online children of each online cluster that has any.
    children: HashMap<ClusterName, BTreeSet<ClusterName>>,
    relays: BTreeSet<ClusterName>,
    online: usize,
    changed: Vec<ClusterName>,
}

impl Registry {
    pub async fn load(store: &dyn Store, now: Timestamp) -> Result<Self, StoreError> {
        let reason = Reason::new(Code::OFFLINE, "it has not attached since the root restarted or changed");
        let records = Table::load(store, |record: &mut Enrolled| {
            if record.offline.is_none() {
                record.go_offline(reason.clone(), now);
            }
        });
        let records = records.await?;
        let relays =
            records.iter().filter(|(_, record)| record.relay).map(|(name, _)| ClusterName::clone(name)).collect();
        Ok(Self { records, relays, ..Self::default() })
    }

    /// Saves that those which `load` took offline at `loaded` have stayed so. Most return first, and are written once.
    pub fn settle(&mut self, loaded: Timestamp) {
        let stayed = self.iter().filter(|(_, record)| record.offline.is_some() && record.since == loaded);
        for name in stayed.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.records.edit_lazily(&name);
        }
    }

    pub fn get(&self, name: &ClusterName) -> Option<&Enrolled> {
        self.records.get(name)
    }

    pub fn find(&self, name: &str) -> Option<&Enrolled> {
        self.records.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ClusterName, &Enrolled)> {
        self.records.iter()
    }

    pub fn online(&self) -> impl Iterator<Item = &ClusterName> {
        self.children.values().flatten()
    }

    pub fn is_online(&self, name: &ClusterName) -> bool {
        name.is_root() || self.get(name).is_some_and(|record| record.offline.is_none())
    }

    /// How many are online, and how many offline.
    pub fn counts(&self) -> (usize, usize) {
        (self.online, self.records.len() - self.online)
    }

    /// From the root down to `name`, by each cluster's last parent. Empty where those no longer lead to the root.
    pub fn path<'a>(&'a self, name: &'a ClusterName) -> Vec<&'a ClusterName> {
        let upward = std::iter::successors(Some(name), |name| self.get(name)?.parent.as_ref());
        let mut path: Vec<_> = upward.take(MAX_DEPTH + 1).collect();
        path.reverse();
        if path[0].is_root() { path } else { Vec::new() }
    }

    /// `record`, and any that it replaces, must be offline.
    pub fn insert(&mut self, name: &ClusterName, record: Enrolled) {
        self.changed.push(name.clone());
        self.index_role(name, record.relay);
        self.records.insert(name.clone(), record);
    }

    /// `name` must be offline.
    pub fn remove(&mut self, name: &ClusterName) {
        self.changed.push(name.clone());
        self.relays.remove(name);
        self.records.remove(name);
    }

    pub fn set(&mut self, name: &ClusterName, labels: Labels, relay: bool) {
        let Some(record) = self.records.edit(name) else { return };
        (record.labels, record.relay) = (labels, relay);
        self.index_role(name, relay);
        self.changed.push(name.clone());
    }

    fn index_role(&mut self, name: &ClusterName, relay: bool) {
        if relay {
            self.relays.insert(name.clone())
        } else {
            self.relays.remove(name)
        };
    }

    pub fn relays(&self) -> &BTreeSet<ClusterName> {
        &self.relays
    }

    /// For what a crash may lose, which labels and the role are not.
    pub fn edit_lazily(&mut self, name: &ClusterName) -> Option<&mut Enrolled> {
        self.records.edit_lazily(name).inspect(|_| self.changed.push(name.clone()))
    }

    /// Says whether this is news to an operator: a return, a move or a restart, as opposed to a renewal.
    pub fn attach(&mut self, claim: Claim, expires: Timestamp, now: Timestamp) -> bool {
        let Claim { name, parent, process, epoch, version, address } = claim;
        if !self.is_online(&parent) {
            // The parent was removed a moment ago, and routing has yet to hear of it.
            self.detach(&name, cut_off(&parent), now);
            return false;
        }
        let was_online = self.unlink(&name);
        let Some(record) = self.edit_lazily(&name) else { return false };
        let is_news = !was_online || record.parent.as_ref() != Some(&parent) || record.process != Some(process);
        if is_news {
            record.note(Change { at: now, online: true, parent: Some(parent.to_string()), reason: None });
        }
        if !was_online {
            record.since = now;
        }
        (record.offline, record.parent, record.process) = (None, Some(parent.clone()), Some(process));
        (record.version, record.address) = (Some(version), address);
        (record.epoch, record.expires) = (record.epoch.max(epoch), record.expires.max(expires));
        self.children.entry(parent).or_default().insert(name);
        self.online += 1;
        is_news
    }

    /// Takes `name` and all below it offline. If it was online, says how many were below.
    pub fn detach(&mut self, name: &ClusterName, reason: Reason, now: Timestamp) -> Option<usize> {
        if !self.unlink(name) {
            return None;
        }
        self.edit_lazily(name)?.go_offline(reason, now);
        let (reason, before) = (cut_off(name), self.online);
        let mut below = Vec::from_iter(self.children.remove(name).unwrap_or_default());
        while let Some(name) = below.pop() {
            below.extend(self.children.remove(&name).unwrap_or_default());
            self.online -= 1;
            self.edit_lazily(&name)?.go_offline(reason.clone(), now);
        }
        Some(before - self.online)
    }

    /// Corrects the reason of each cluster that was cut off, now that the clusters above it may have returned or gone.
    /// Returns those that no relay's outage explains any longer.
    pub fn review_cut_off(&mut self, now: Timestamp) -> Vec<(ClusterName, Reason)> {
        let stranded = self.restate_cut_off(|registry, record| registry.own_outage(record, now));
        self.restate_cut_off(|registry, record| registry.offline_above(record).map(cut_off));
        stranded
    }

    fn restate_cut_off(&mut self, reason: impl Fn(&Self, &Enrolled) -> Option<Reason>) -> Vec<(ClusterName, Reason)> {
        let news = |record: &Enrolled| reason(self, record).filter(|reason| record.offline.as_ref() != Some(reason));
        let cut_off = self.iter().filter(|(_, record)| record.is_cut_off());
        let changes: Vec<_> = cut_off.filter_map(|(name, record)| news(record).map(|it| (name.clone(), it))).collect();
        for (name, reason) in &changes {
            if let Some(record) = self.edit_lazily(name) {
                record.offline = Some(reason.clone());
            }
        }
        changes
    }

    /// Why a cluster that was cut off is offline, if it has had the time to attach again.
    fn own_outage(&self, record: &Enrolled, now: Timestamp) -> Option<Reason> {
        let parent = record.parent.as_ref()?;
        let above = self.get(parent);
        let start = above.map_or(record.since, |above| above.since.max(record.since));
        // A start far in the future means that the date was set back, which must not hide an outage for that long.
        if above.is_some_and(|above| above.offline.is_some()) || now.unix().abs_diff(start.unix()) < RETURN_GRACE {
            return None;
        }
        // The text stays, so it must still be true if the parent goes offline again.
        let text = match self.is_online(parent) {
            true => format!("it did not attach again when its parent {parent} returned"),
            false => "its parent was removed, and it has not attached to another".to_owned(),
        };
        Some(Reason::new(Code::OFFLINE, text))
    }

    /// The nearest cluster above, by last parents, that is offline for a reason of its own.
    fn offline_above<'a>(&'a self, record: &'a Enrolled) -> Option<&'a ClusterName> {
        let upward = std::iter::successors(record.parent.as_ref(), |name| self.get(name)?.parent.as_ref());
        let nearest = upward.take(MAX_DEPTH).find(|name| !self.get(name).is_some_and(Enrolled::is_cut_off))?;
        self.get(nearest)?.offline.is_some().then_some(nearest)
    }

    /// Takes `name` from among its parent's children, and says whether it was there.
    fn unlink(&mut self, name: &ClusterName) -> bool {
        let Some(parent) = self.records.get(name).and_then(|record| record.parent.as_ref()) else { return false };
        let Some(siblings) = self.children.get_mut(parent) else { return false };
        let was_there = siblings.remove(name);
        if siblings.is_empty() {
            self.children.remove(parent);
        }
        self.online -= usize::from(was_there);
        was_there
    }

    pub fn take_changed(&mut self) -> Vec<ClusterName> {
        std::mem::take(&mut self.changed)
    }

    pub fn drain(&mut self, batch: &mut Batch) {
        self.records.drain(batch);
    }

    pub fn has_backlog(&self) -> bool {
        self.records.has_backlog()
    }
}

fn cut_off(relay: &ClusterName) -> Reason {
    Reason::new(Code::CUT_OFF, format!("it is cut off behind {relay}, which went offline"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn name(index: usize) -> ClusterName {
        if index == 0 { ClusterName::root() } else { format!("c{index}").parse().unwrap() }
    }

    #[test]
    fn a_cluster_is_cut_off_only_while_a_relay_above_it_explains_that() {
        let at = |seconds| Timestamp::from_unix(Duration::from_secs(seconds));
        let attach = |registry: &mut Registry, index: usize, now| {
            let (process, version, parent) = (ProcessId(1), String::new(), name(index - 1));
            registry.attach(Claim { name: name(index), parent, process, epoch: 1, version, address: None }, now, now);
        };
        // The chain root, c1, c2, c3, whose c1 has gone offline at second 1000.
        let lost_chain = || {
            let mut registry = Registry::default();
            for index in 1..=3 {
                registry.insert(&name(index), Enrolled::new(KeyId([0; 16]), at(0), at(0)));
                attach(&mut registry, index, at(0));
            }
            registry.detach(&name(1), Reason::new(Code::SHUTDOWN, "stopped"), at(1000));
            registry
        };
        let review = |registry: &mut Registry, now| {
            registry.take_changed();
            registry.review_cut_off(at(now));
            let reason = |name| format!("{name}: {}", registry.get(&name).unwrap().offline.as_ref().unwrap());
            registry.changed.iter().cloned().map(reason).collect::<Vec<_>>()
        };
        let stranded = "c2: it did not attach again when its parent c1 returned";
        let behind = "c3: it is cut off behind c2, which went offline";

        let registry = &mut lost_chain();
        assert!(review(registry, 5000).is_empty());
        attach(registry, 1, at(5000));
        assert!(review(registry, 5059).is_empty());
        assert_eq!(review(registry, 5060), [stranded, behind]);
        assert_eq!(registry.get(&name(2)).unwrap().since, at(1000));
        assert!(review(registry, 9000).is_empty());

        let registry = &mut lost_chain();
        attach(registry, 1, at(5000));
        assert_eq!(review(registry, 2000), [stranded, behind], "the date was set back");

        let registry = &mut lost_chain();
        registry.remove(&name(1));
        assert_eq!(review(registry, 1060), ["c2: its parent was removed, and it has not attached to another", behind]);
    }

    #[test]
    fn any_run_of_joins_moves_and_losses_matches_a_plain_map_of_parents() {
        const CLUSTERS: usize = 12;
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut registry = Registry::default();
            for index in 1..=CLUSTERS {
                registry
                    .insert(&name(index), Enrolled::new(KeyId([0; 16]), Timestamp::default(), Timestamp::default()));
            }
            let mut model = BTreeMap::<usize, usize>::new();
            let upward = |model: &BTreeMap<usize, usize>, from: usize| -> Vec<usize> {
                std::iter::successors(Some(from), |index| model.get(index).copied()).collect()
            };
            for epoch in 1..200 {
                let now = Timestamp::from_unix(Duration::from_secs(epoch));
                let (child, parent) = (random.usize(1..=CLUSTERS), random.usize(0..=CLUSTERS));
                if random.u8(..4) == 0 {
                    registry.detach(&name(child), Reason::new(Code::SHUTDOWN, "stopped"), now);
                    model.remove(&child);
                } else if !upward(&model, parent).contains(&child) {
                    let (process, version) = (ProcessId(1), String::new());
                    let claim =
                        Claim { name: name(child), parent: name(parent), process, epoch, version, address: None };
                    registry.attach(claim, now, now);
                    model.insert(child, parent);
                }
                let before = model.clone();
                model.retain(|index, _| upward(&before, *index).last() == Some(&0));

                assert_eq!(registry.counts(), (model.len(), CLUSTERS - model.len()), "seed {seed}");
                for index in 1..=CLUSTERS {
                    assert_eq!(registry.is_online(&name(index)), model.contains_key(&index), "seed {seed}");
                    assert!(registry.get(&name(index)).unwrap().history.len() <= HISTORY);
                }
                for index in model.keys() {
                    let expected: Vec<_> = upward(&model, *index).into_iter().rev().map(name).collect();
                    assert_eq!(registry.path(&name(*index)), Vec::from_iter(&expected), "seed {seed}");
                }
            }
        }
    }
}
