//! Every cluster of the fleet, and where it is attached.
//!
//! A cluster is online only while its parent is. An event costs no more than the clusters that it changes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::records::{Backend, ClusterRecord};
use crate::{
    fleet::{
        Timestamp,
        types::Change,
        writer::{Changes, Table},
    },
    limits::MAX_DEPTH,
    message::{ClusterName, Code, KeyId, ProcessId, Reason, SealKey, release::Program},
    net::Address,
};

/// How long the children of a relay that has returned have to attach again, before they count as offline themselves.
const RETURN_GRACE: Duration = Duration::from_secs(60);

pub struct Attachment {
    pub parent: ClusterName,
    /// Tells a restart from a renewal.
    pub process: ProcessId,
    pub version: Option<String>,
    pub address: Option<Address>,
    pub seal_key: Option<SealKey>,
    pub program: Option<Arc<Program>>,
}

/// What sealing needs to know of a site that is online.
pub struct Way {
    /// `None` for a site of release 0.1.0.
    pub seal_key: Option<SealKey>,
    /// The root's child that leads to the site, which may be the site itself.
    pub first_hop: ClusterName,
    /// Whether a relay of release 0.1.0 is above it.
    pub has_older_relay: bool,
}

#[derive(Default)]
pub struct Tree {
    records: Table<ClusterName, ClusterRecord>,
    /// The online children of each online cluster that has any.
    children: HashMap<ClusterName, BTreeSet<ClusterName>>,
    relays: BTreeSet<ClusterName>,
    online: usize,
    pub(super) changed: Vec<ClusterName>,
}

impl Tree {
    pub(super) fn restore(mut records: BTreeMap<ClusterName, ClusterRecord>, now: Timestamp) -> Self {
        let reason = Reason::new(Code::OFFLINE, "it has not attached since the root restarted or changed");
        records.values_mut().filter(|it| it.offline.is_none()).for_each(|it| it.go_offline(reason.clone(), now));
        let relays = records.iter().filter(|(_, record)| record.relay).map(|(name, _)| name.clone()).collect();
        Self { records: records.into(), relays, ..Self::default() }
    }

    /// Saves the clusters that `restore` took offline and that have not returned. Most return, and are written only then.
    pub(super) fn save_absent(&mut self, loaded: Timestamp) {
        let stayed = self.iter().filter(|(_, record)| record.offline.is_some() && record.since == loaded);
        for name in stayed.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.records.edit_lazily(&name);
        }
    }

    pub fn get(&self, name: &ClusterName) -> Option<&ClusterRecord> {
        self.records.get(name)
    }

    pub fn find(&self, name: &str) -> Option<&ClusterRecord> {
        self.records.get(name)
    }

    pub fn backend(&self, name: &ClusterName) -> Option<Backend> {
        self.get(name).map(|record| record.backend).or(name.is_root().then_some(Backend::Local))
    }

    /// The last epoch of each site, for routing to start from.
    pub fn epochs(&self) -> Vec<(ClusterName, KeyId, u64)> {
        let sites = self.iter().filter_map(|(name, record)| match record.backend {
            Backend::Tunnel { key, epoch, .. } => Some((name.clone(), key, epoch)),
            _ => None,
        });
        sites.collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ClusterName, &ClusterRecord)> {
        self.records.iter()
    }

    pub fn online(&self) -> impl Iterator<Item = &ClusterName> {
        self.children.values().flatten()
    }

    pub fn is_online(&self, name: &ClusterName) -> bool {
        name.is_root() || self.get(name).is_some_and(|record| record.offline.is_none())
    }

    pub fn has_children(&self, name: &ClusterName) -> bool {
        self.children.contains_key(name)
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

    /// `record` is that of `name`.
    pub fn way_to<'a>(&'a self, name: &'a ClusterName, record: &'a ClusterRecord) -> Way {
        let parent = |record: &'a ClusterRecord| {
            let name = record.parent.as_ref().filter(|parent| !parent.is_root())?;
            Some((name, self.get(name)?))
        };
        let relays = std::iter::successors(parent(record), |(_, relay)| parent(relay)).take(MAX_DEPTH);
        let (first_hop, has_older_relay) =
            relays.fold((name, false), |(_, has_older), (name, relay)| (name, has_older || !relay.sealed));
        Way { seal_key: record.seal_key, first_hop: first_hop.clone(), has_older_relay }
    }

    /// `record` must be as online as the one that it replaces, and offline if it is new.
    pub(super) fn insert(&mut self, name: &ClusterName, record: ClusterRecord) {
        self.changed.push(name.clone());
        self.relays.remove(name);
        self.relays.extend(record.relay.then(|| name.clone()));
        self.records.insert(name.clone(), record);
    }

    /// `name` must be offline. Returns whether it was there.
    pub(super) fn remove(&mut self, name: &ClusterName) -> bool {
        self.relays.remove(name);
        self.records.remove(name).inspect(|_| self.changed.push(name.clone())).is_some()
    }

    /// Notes a later certificate or route advertisement of a site.
    pub(super) fn advance(&mut self, name: &ClusterName, new_expiry: Timestamp, new_epoch: u64) {
        if let Some(ClusterRecord { backend: Backend::Tunnel { expires, epoch, .. }, .. }) = self.edit_lazily(name) {
            (*expires, *epoch) = (new_expiry.max(*expires), new_epoch.max(*epoch));
        }
    }

    /// Returns whether the cluster is offline, and had another reason.
    pub(super) fn replace_reason(&mut self, name: &ClusterName, reason: &Reason) -> bool {
        let differs = self.get(name).is_some_and(|record| record.offline.as_ref().is_some_and(|old| old != reason));
        differs && self.edit_lazily(name).map(|record| record.offline = Some(reason.clone())).is_some()
    }

    pub fn relays(&self) -> &BTreeSet<ClusterName> {
        &self.relays
    }

    /// For what a crash may lose, which labels and the role are not.
    pub(super) fn edit_lazily(&mut self, name: &ClusterName) -> Option<&mut ClusterRecord> {
        self.records.edit_lazily(name).inspect(|_| self.changed.push(name.clone()))
    }

    /// Says whether this is news to an operator: a return, a move or a restart, as opposed to a renewal.
    pub(super) fn attach(&mut self, name: &ClusterName, attachment: Attachment, now: Timestamp) -> bool {
        let Attachment { parent, process, version, address, seal_key, program } = attachment;
        if !self.is_online(&parent) {
            // The parent was removed a moment ago, and routing has yet to hear of it.
            self.detach(name, cut_off(&parent), now);
            return false;
        }
        let was_online = self.unlink(name);
        let Some(record) = self.edit_lazily(name) else { return false };
        let is_news = !was_online || record.parent.as_ref() != Some(&parent) || record.process != Some(process);
        if is_news {
            record.push_history(Change {
                at: now,
                online: true,
                parent: Some(parent.to_string()),
                reason: None,
                reason_code: None,
            });
        }
        if !was_online {
            record.since = now;
        }
        (record.offline, record.parent, record.process) = (None, Some(parent.clone()), Some(process));
        (record.version, record.address, record.program) = (version, address, program);
        (record.seal_key, record.sealed) = (seal_key, seal_key.is_some());
        self.children.entry(parent).or_default().insert(name.clone());
        self.online += 1;
        is_news
    }

    /// Takes `name` and all below it offline. If it was online, says how many were below.
    pub(super) fn detach(&mut self, name: &ClusterName, reason: Reason, now: Timestamp) -> Option<usize> {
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
    pub(super) fn review_cut_off(&mut self, now: Timestamp) -> Vec<(ClusterName, Reason)> {
        let stranded = self.update_cut_off(|tree, record| tree.own_outage(record, now));
        self.update_cut_off(|tree, record| tree.offline_above(record).map(cut_off));
        stranded
    }

    fn update_cut_off(
        &mut self,
        reason: impl Fn(&Self, &ClusterRecord) -> Option<Reason>,
    ) -> Vec<(ClusterName, Reason)> {
        let news =
            |record: &ClusterRecord| reason(self, record).filter(|reason| record.offline.as_ref() != Some(reason));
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
    fn own_outage(&self, record: &ClusterRecord, now: Timestamp) -> Option<Reason> {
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
    pub(super) fn offline_above<'a>(&'a self, record: &'a ClusterRecord) -> Option<&'a ClusterName> {
        let upward = std::iter::successors(record.parent.as_ref(), |name| self.get(name)?.parent.as_ref());
        let nearest = upward.take(MAX_DEPTH).find(|name| !self.get(name).is_some_and(ClusterRecord::is_cut_off))?;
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

    pub(super) fn take_changes(&mut self, changes: &mut Changes) {
        self.records.take_changes(changes);
    }
}

pub(super) fn cut_off(relay: impl std::fmt::Display) -> Reason {
    Reason::new(Code::CUT_OFF, format!("it is cut off behind {relay}, which went offline"))
}

#[cfg(test)]
mod tests {
    use super::{super::records::MAX_HISTORY, *};

    fn below(parent: usize) -> Attachment {
        Attachment {
            parent: name(parent),
            process: ProcessId(1),
            version: None,
            address: None,
            seal_key: None,
            program: None,
        }
    }

    fn name(index: usize) -> ClusterName {
        if index == 0 { ClusterName::root() } else { format!("c{index}").parse().unwrap() }
    }

    #[test]
    fn a_cluster_is_cut_off_only_while_a_relay_above_it_explains_that() {
        let at = |seconds| Timestamp::from_unix(Duration::from_secs(seconds));
        let attach = |tree: &mut Tree, index: usize, now| tree.attach(&name(index), below(index - 1), now);
        // The chain root, c1, c2, c3, whose c1 has gone offline at second 1000.
        let lost_chain = || {
            let mut tree = Tree::default();
            for index in 1..=3 {
                tree.insert(&name(index), ClusterRecord::new(Backend::Ote, at(0)));
                attach(&mut tree, index, at(0));
            }
            tree.detach(&name(1), Reason::new(Code::SHUTDOWN, "stopped"), at(1000));
            tree
        };
        let review = |tree: &mut Tree, now| {
            tree.changed.clear();
            tree.review_cut_off(at(now));
            let reason = |name| format!("{name}: {}", tree.get(&name).unwrap().offline.as_ref().unwrap());
            tree.changed.iter().cloned().map(reason).collect::<Vec<_>>()
        };
        let stranded = "c2: it did not attach again when its parent c1 returned";
        let behind = "c3: it is cut off behind c2, which went offline";

        let tree = &mut lost_chain();
        assert!(review(tree, 5000).is_empty());
        attach(tree, 1, at(5000));
        assert!(review(tree, 5059).is_empty());
        assert_eq!(review(tree, 5060), [stranded, behind]);
        assert_eq!(tree.get(&name(2)).unwrap().since, at(1000));
        assert!(review(tree, 9000).is_empty());

        let tree = &mut lost_chain();
        attach(tree, 1, at(5000));
        assert_eq!(review(tree, 2000), [stranded, behind], "the date was set back");

        let tree = &mut lost_chain();
        tree.remove(&name(1));
        assert_eq!(review(tree, 1060), ["c2: its parent was removed, and it has not attached to another", behind]);
    }

    #[test]
    fn any_run_of_joins_moves_and_losses_matches_a_plain_map_of_parents() {
        const CLUSTERS: usize = 12;
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut tree = Tree::default();
            for index in 1..=CLUSTERS {
                tree.insert(&name(index), ClusterRecord::new(Backend::Ote, Timestamp::default()));
            }
            let mut model = BTreeMap::<usize, usize>::new();
            let upward = |model: &BTreeMap<usize, usize>, from: usize| -> Vec<usize> {
                std::iter::successors(Some(from), |index| model.get(index).copied()).collect()
            };
            for epoch in 1..200 {
                let now = Timestamp::from_unix(Duration::from_secs(epoch));
                let (child, parent) = (random.usize(1..=CLUSTERS), random.usize(0..=CLUSTERS));
                if random.u8(..4) == 0 {
                    tree.detach(&name(child), Reason::new(Code::SHUTDOWN, "stopped"), now);
                    model.remove(&child);
                } else if !upward(&model, parent).contains(&child) {
                    tree.attach(&name(child), below(parent), now);
                    model.insert(child, parent);
                }
                let before = model.clone();
                model.retain(|index, _| upward(&before, *index).last() == Some(&0));

                assert_eq!(tree.counts(), (model.len(), CLUSTERS - model.len()), "seed {seed}");
                for index in 1..=CLUSTERS {
                    assert_eq!(tree.is_online(&name(index)), model.contains_key(&index), "seed {seed}");
                    assert!(tree.get(&name(index)).unwrap().history.len() <= MAX_HISTORY);
                }
                for index in model.keys() {
                    let expected: Vec<_> = upward(&model, *index).into_iter().rev().map(name).collect();
                    assert_eq!(tree.path(&name(*index)), Vec::from_iter(&expected), "seed {seed}");
                }
            }
        }
    }
}
