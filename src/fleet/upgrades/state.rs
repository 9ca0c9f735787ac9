//! All releases and upgrades, under one lock, and how they are loaded and saved.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::{Mutex, ReentrantMutex};
use tokio::sync::Notify;

use super::{
    records::{DATA, Member, Release, StoredMember, StoredUpgrade, UpgradeRecord},
    sites::{Sites, UpgradeFleet},
    types::ReleaseId,
};
use crate::{
    fleet::{
        Timestamp,
        writer::{Changes, Table},
    },
    identity::random,
    message::{ClusterName, content::Digest},
    rollout::{Rollout, RolloutState},
    services::upgrades::Revision,
    store::{Record, Store, StoreError, backup::ROLLOUTS_RESTORED},
    text,
};

pub type UpgradeRollout = Rollout<Revision, ()>;

pub struct Shared {
    pub state: Mutex<State>,
    /// Wakes the driver.
    pub changed: Notify,
    /// Keeps an older copy of a cluster's facts from overwriting a newer one.
    pub refreshing: ReentrantMutex<()>,
    /// Random, to tell this leader's requests from another's.
    pub term: u64,
}

impl Shared {
    pub fn new(state: State) -> Self {
        let (changed, refreshing) = Default::default();
        Self { state: Mutex::new(state), changed, refreshing, term: u64::from_le_bytes(random()) }
    }
}

/// What an upgrade is judged by.
#[derive(Default)]
pub struct World {
    pub releases: Table<ReleaseId, Release>,
    /// The members of upgrades, and any other site that has sent news.
    pub sites: Sites,
}

#[derive(Default)]
pub struct State {
    pub world: World,
    /// Oldest first.
    pub upgrades: Vec<Upgrade>,
    /// The number of the last request to any site.
    pub sequence: u64,
    /// Sites whose facts change with the time alone.
    pub timed: BTreeSet<ClusterName>,
    /// Sites that have sent news.
    pub to_ask: BTreeSet<ClusterName>,
    /// Sites that may need a request, or look different to operators.
    pub to_wake: BTreeSet<ClusterName>,
    /// `None` deletes.
    pub unsaved_data: Vec<(Digest, Option<Bytes>)>,
}

pub struct Upgrade {
    pub record: UpgradeRecord,
    pub members: BTreeMap<ClusterName, Member>,
    pub rollout: UpgradeRollout,
    /// Members whose records have changed, and their placements perhaps not.
    pub unsaved: BTreeSet<ClusterName>,
    /// The state and the wave that operators were last told of.
    pub announced: Option<(RolloutState, u32)>,
}

impl World {
    fn fleet<'a>(&'a self, upgrade: &'a UpgradeRecord, members: &'a BTreeMap<ClusterName, Member>) -> UpgradeFleet<'a> {
        let release = self.releases.get(&upgrade.release);
        UpgradeFleet { sites: &self.sites, upgrade, members, release, turn: None, now: Timestamp::now() }
    }
}

impl Upgrade {
    pub fn new(record: UpgradeRecord, members: BTreeMap<ClusterName, Member>, rollout: UpgradeRollout) -> Self {
        Self { record, members, rollout, unsaved: BTreeSet::new(), announced: None }
    }

    pub fn fleet<'a>(&'a self, world: &'a World) -> UpgradeFleet<'a> {
        world.fleet(&self.record, &self.members)
    }

    pub fn drive<T>(
        &mut self,
        world: &World,
        call: impl FnOnce(&mut UpgradeRollout, &UpgradeFleet, Duration) -> T,
    ) -> T {
        let fleet = world.fleet(&self.record, &self.members);
        call(&mut self.rollout, &fleet, fleet.now.unix())
    }

    pub fn review(&mut self, world: &World, name: &ClusterName) {
        self.drive(world, |rollout, fleet, now| rollout.review(name, fleet, now));
    }

    pub fn drop_member(&mut self, world: &World, name: &ClusterName) {
        if self.members.remove(name).is_some() {
            self.review(world, name);
        }
    }

    pub fn is_busy_with(&self, name: &ClusterName) -> bool {
        self.rollout.placements().get(name).is_some_and(|placement| placement.is_behind())
    }
}

impl State {
    /// The upgrade that gives the site its orders: the latest that targets it, unless that has been rolled back, and is
    /// done with it.
    pub fn owner(&self, name: &ClusterName) -> Option<&Upgrade> {
        let is_over = |it: &Upgrade| it.rollout.head().state() == RolloutState::RolledBack && !it.is_busy_with(name);
        let mut targeting = self.upgrades.iter().rev().filter(|upgrade| upgrade.members.contains_key(name));
        targeting.clone().find(|upgrade| !is_over(upgrade)).or_else(|| targeting.next())
    }

    pub async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        let is_from_backup = store.get(ROLLOUTS_RESTORED.0, ROLLOUTS_RESTORED.1).await?.is_some();
        let mut state = Self::default();
        state.world.releases = Table::load(store).await?;
        for (number, StoredUpgrade { upgrade, rollout: head }) in store.load_all::<StoredUpgrade>("").await? {
            let (prefix, mut members, mut placements) = (format!("{number}/"), Vec::new(), Vec::new());
            for (key, StoredMember { member, placement }) in store.load_all(&prefix).await? {
                let fault = format!("{} has a bad record {}", StoredMember::TABLE, text::line(&key));
                let name: ClusterName =
                    key[prefix.len()..].parse().map_err(|_| StoreError::damaged(store.place(), fault))?;
                members.push((name.clone(), member));
                placements.push((name, placement));
            }
            let announced = Some((head.state(), head.wave));
            let rollout = Rollout::load(head, placements.into_iter().collect(), is_from_backup);
            state.upgrades.push(Upgrade { announced, ..Upgrade::new(upgrade, members.into_iter().collect(), rollout) });
        }
        state.upgrades.sort_by_key(|upgrade| upgrade.record.number);
        Ok(state)
    }

    pub fn take_changes(&mut self, changes: &mut Changes) {
        self.world.releases.take_changes(changes);
        self.unsaved_data.drain(..).for_each(|(digest, bytes)| changes.set_bytes(DATA, digest.to_string(), bytes));
        let latest = self.upgrades.last().map(|upgrade| upgrade.record.number);
        self.upgrades.retain_mut(|Upgrade { record, members, rollout, unsaved, .. }| {
            let (number, taken) = (record.number, rollout.take_changes());
            let edited =
                std::mem::take(unsaved).into_iter().map(|it| (it.clone(), rollout.placements().get(&it).cloned()));
            for (name, placement) in taken.placements.into_iter().chain(edited) {
                let stored = members.get(&name).cloned().zip(placement);
                changes.set(
                    format_args!("{number}/{name}"),
                    stored.map(|(member, placement)| StoredMember { member, placement }),
                );
            }
            let is_kept = !members.is_empty() || latest == Some(number);
            if !is_kept || taken.head.is_some() {
                let stored = StoredUpgrade { upgrade: record.clone(), rollout: rollout.head().clone() };
                changes.set(number, is_kept.then_some(stored));
            }
            is_kept
        });
    }
}
