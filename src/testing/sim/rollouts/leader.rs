//! The leader's [`Rollout`], a stand-in for its driver, and an operator who keeps it busy.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{Reply, Request, number_of, targets, works_at};
use crate::{
    fleet::registry,
    message::ClusterName,
    rollout::{Cause, Clusters, Head, OnFailure, Order, Policy, Presence, Rollout, RolloutState, Step, Window},
    selector::Labels,
    testing::sim::{
        SECOND,
        root::TIMEOUT,
        rules::{Rule, Sabotage},
        world::World,
    },
};

/// As JSON, so that what the product does not store is lost here too.
#[derive(Clone, Default)]
pub struct Stored {
    head: Option<Vec<u8>>,
    placements: BTreeMap<ClusterName, Vec<u8>>,
    pub is_restored: bool,
}

#[derive(Default)]
struct Fleet {
    sites: BTreeMap<ClusterName, Site>,
    is_open: bool,
}

#[derive(Clone, PartialEq)]
struct Site {
    presence: Presence,
    is_older: bool,
    inputs: u64,
    labels: Labels,
}

impl Clusters<u32> for Fleet {
    fn names(&self) -> Vec<ClusterName> {
        self.sites.keys().cloned().collect()
    }

    fn presence(&self, cluster: &ClusterName) -> Option<Presence> {
        self.sites.get(cluster).map(|site| site.presence)
    }

    fn labels(&self, cluster: &ClusterName) -> Option<&Labels> {
        self.sites.get(cluster).map(|site| &site.labels)
    }

    fn is_in_maintenance(&self, _: &ClusterName) -> bool {
        false
    }

    fn is_open(&self, _: &ClusterName, _: &Window) -> bool {
        self.is_open
    }

    fn inputs(&self, cluster: &ClusterName, revision: &u32) -> Option<u64> {
        self.sites.get(cluster).filter(|_| targets(*revision, cluster)).map(|site| site.inputs)
    }

    fn obstacle(&self, cluster: &ClusterName, _: &u32) -> Option<&str> {
        self.sites.get(cluster)?.is_older.then_some("older")
    }

    fn knows(&self, _: &u32) -> bool {
        true
    }
}

pub struct Leader {
    term: u64,
    began: Instant,
    fleet: Fleet,
    rollout: Option<Rollout<u32, ()>>,
    /// The write that is under way, with the ticket that waits for it.
    writing: Option<(Stored, Option<u64>)>,
    /// What the store will hold after the next write that works.
    latest: Stored,
    is_unsaved: bool,
    /// When to look at the rollout next. Anything that happens makes that now.
    due: Instant,
    /// By the id of the request, with when it is given up.
    calls: BTreeMap<u64, (ClusterName, Instant)>,
    heard: BTreeMap<ClusterName, Reply>,
    /// The revisions that have been stopped, as far as this leader knows.
    stopped: BTreeSet<u32>,
}

impl Leader {
    pub fn start(term: u64, world: &World) -> Self {
        let stored = &world.stored.rollouts;
        let placements =
            stored.placements.iter().map(|(name, json)| (name.clone(), serde_json::from_slice(json).unwrap()));
        let head = stored.head.as_ref().map(|json| serde_json::from_slice::<Head<u32>>(json).unwrap());
        let rollout = head.map(|head| Rollout::load(head, placements.collect(), stored.is_restored));
        let (fleet, writing, calls, heard, stopped) = Default::default();
        let latest = Stored { is_restored: false, ..stored.clone() };
        Self {
            term,
            began: world.now,
            due: world.now,
            fleet,
            rollout,
            writing,
            latest,
            is_unsaved: stored.is_restored,
            calls,
            heard,
            stopped,
        }
    }

    fn follow_fleet(&mut self, registry: &registry::Core, date: Duration, world: &World) {
        self.fleet.is_open = world.is_healed || !(date.as_secs() / 15).is_multiple_of(3);
        for name in world.sites().map(|site| &site.name) {
            let record = registry.get(name).filter(|record| record.offline.is_none());
            let presence = match record {
                Some(_) => Presence::Online,
                None if world.now < self.began + 20 * SECOND => Presence::Expected,
                None => Presence::Offline,
            };
            let (is_older, before) = (record.is_some_and(|it| it.seal_key.is_none()), self.fleet.sites.get(name));
            if before.is_none_or(|site| (site.presence, site.is_older) != (presence, is_older)) {
                let labels = Labels::from([("parity".to_owned(), (number_of(name) % 2).to_string())]);
                let inputs = before.map_or(0, |site| site.inputs);
                self.fleet.sites.insert(name.clone(), Site { presence, is_older, inputs, labels });
                self.heard.remove(name);
                self.due = self.began;
                self.rollout.iter_mut().for_each(|rollout| rollout.review(name, &self.fleet, date));
            }
        }
    }

    /// Returns the requests to send and to cancel, and whether a write has begun.
    pub fn act(
        &mut self,
        registry: &registry::Core,
        date: Duration,
        world: &mut World,
    ) -> (Vec<(u64, ClusterName, Request)>, Vec<u64>, bool) {
        self.follow_fleet(registry, date, world);
        if world.now < self.due {
            return Default::default();
        }
        self.due = world.now + SECOND;
        let late = Vec::from_iter(self.calls.extract_if(.., |_, call| call.1 <= world.now).map(|(id, _)| id));
        let Some(rollout) = &mut self.rollout else { return (Vec::new(), late, false) };
        if world.is_healed
            && (rollout.head().is_restored() || matches!(rollout.head().cause(), Some(Cause::PausedBy(_))))
        {
            rollout.resume(&self.fleet, date);
        }
        if world.is(Sabotage::SkipCanary) && rollout.head().wave == 0 {
            rollout.promote(&self.fleet, date);
        }
        rollout.advance(&self.fleet, date);
        let head = rollout.head().clone();
        match head.state() {
            RolloutState::Complete => drop(world.ledger.rollouts.completed.insert(head.revision)),
            RolloutState::RolledBack => {
                let truth = &mut world.ledger.rollouts;
                truth.rolled_back_from = truth.rolled_back_from.max(head.revision);
                self.stopped.insert(head.revision);
            }
            RolloutState::Halted => drop(self.stopped.insert(head.revision)),
            _ => {}
        }
        if world.is(Sabotage::IgnoreHalts) && head.state() == RolloutState::Halted {
            rollout.resume(&self.fleet, date);
        }

        let is_writing = self.writing.is_some();
        if !is_writing {
            let (ticket, changes) = (rollout.poll_save(), rollout.take_changes());
            self.is_unsaved |= changes.head.is_some() || !changes.placements.is_empty();
            self.latest.head = changes.head.map(|head| serde_json::to_vec(&head).unwrap()).or(self.latest.head.take());
            for (name, placement) in changes.placements {
                match placement {
                    Some(placement) => self.latest.placements.insert(name, serde_json::to_vec(&placement).unwrap()),
                    None => self.latest.placements.remove(&name),
                };
            }
            self.writing =
                (std::mem::take(&mut self.is_unsaved) || ticket.is_some()).then(|| (self.latest.clone(), ticket));
        }

        let mut requests = Vec::new();
        for (name, site) in &self.fleet.sites {
            if site.presence != Presence::Online || site.is_older || self.calls.values().any(|call| call.0 == *name) {
                continue;
            }
            let is_dropped = !rollout.placements().contains_key(name);
            let is_left_over = is_dropped && self.heard.get(name).is_some_and(|status| status.staging.is_some());
            let order = rollout.order(name).or(is_left_over.then_some(Order { step: Step::Keep, recovery: None }));
            if order.is_none() && self.heard.get(name) == world.ledger.rollouts.statuses.get(name) {
                continue;
            }
            if let Some(Step::Start(_)) = order.as_ref().map(|order| &order.step) {
                let shown = rollout.show(name, &rollout.placements()[name], &self.fleet);
                let (revision, truth) = (*shown.wanted.unwrap(), &world.ledger.rollouts);
                let is_new = revision == head.revision && head.completed != Some(revision);
                let is_due =
                    shown.wave.is_some_and(|wave| wave <= head.wave + 1) && head.state() == RolloutState::Progressing;
                let is_tested =
                    shown.wave == Some(1) || truth.proven.contains(&revision) || truth.forced.contains(&revision);
                let what = || format!("{name} is to start {revision} in wave {:?} of {head:?}", shown.wave);
                world.ledger.require(!is_new || (is_due && is_tested), Rule::InItsWave, what);
                // With no completed revision to take, a site goes back to the last that was healthy there.
                let has_fallback = head.completed.is_some_and(|completed| targets(completed, name));
                let is_way_back = head.completed == Some(revision) || (revision != head.revision && !has_fallback);
                world.ledger.require(!self.stopped.contains(&revision) || is_way_back, Rule::NotAfterHalt, what);
            }
            let id = world.unique();
            self.calls.insert(id, (name.clone(), world.now + TIMEOUT));
            requests.push((id, name.clone(), Request { sequence: (self.term, id), order }));
        }
        (requests, late, !is_writing && self.writing.is_some())
    }

    pub fn handle_written(&mut self, world: &mut World) {
        self.due = self.began;
        let Some((stored, ticket)) = self.writing.take() else { return };
        // A write that reports failure may have applied all the same.
        let (is_owner, is_faulty) = (world.store_owner == self.term, !world.is_healed && world.rng.u8(..20) == 0);
        if is_owner && (!is_faulty || world.rng.bool()) {
            world.stored.rollouts = stored;
        }
        match (is_owner && !is_faulty, self.rollout.as_mut().zip(ticket)) {
            (true, Some((rollout, ticket))) => drop(rollout.handle_saved(ticket)),
            (is_saved, _) => self.is_unsaved |= !is_saved,
        }
    }

    pub fn is_waiting_for(&self, id: u64) -> bool {
        self.calls.contains_key(&id)
    }

    /// After a failure the call stays until its timeout, which spaces the tries.
    pub fn handle_reply(&mut self, id: u64, reply: Option<Reply>, date: Duration) {
        let Some((status, (name, _))) = reply.and_then(|status| Some((status, self.calls.remove(&id)?))) else {
            return;
        };
        self.due = self.began;
        self.heard.insert(name.clone(), status.clone());
        self.rollout.iter_mut().for_each(|rollout| rollout.handle_status(&name, status.clone(), &self.fleet, date));
    }

    pub fn operate(&mut self, date: Duration, world: &mut World) {
        self.due = self.began;
        let (rng, truth, fleet) = (&mut world.rng, &mut world.ledger.rollouts, &mut self.fleet);
        let Some(site) = rng.choice(fleet.names()) else { return };
        let waves = [&["1", "50%"][..], &["parity=0"], &["2"], &["100%"]][rng.usize(..4)];
        let policy = Policy {
            waves: waves.iter().map(|wave| wave.parse().unwrap()).collect(),
            soak: 2 * SECOND,
            deadline: 12 * SECOND,
            on_failure: if rng.u8(..3) == 0 { OnFailure::Halt } else { OnFailure::Rollback },
            windows: Vec::from_iter((rng.u8(..4) == 0).then(|| "0:00-1:00".parse().unwrap())),
            ..Policy::default()
        };
        let is_running = self.rollout.as_ref().is_some_and(|rollout| rollout.head().is_running());
        let choice = if self.rollout.is_none() { 0 } else { rng.u8(..if is_running { 120 } else { 24 }) };
        let rollout = self.rollout.get_or_insert_with(|| Rollout::new(0));
        let (current, completed) = (rollout.head().revision, rollout.head().completed);
        match choice {
            0..8 => {
                truth.last_revision += 1;
                rollout.start(truth.last_revision, policy, fleet, date);
            }
            8 if let Some(earlier) =
                completed.filter(|it| *it != current).or(truth.completed.range(..current).next_back().copied()) =>
            {
                truth.rolled_back_from = truth.last_revision;
                truth.forced.insert(earlier);
                self.stopped.remove(&earlier);
                self.stopped.insert(current);
                rollout.roll_back_to(earlier, policy, fleet, date);
            }
            9 => drop(rollout.pause("operator", fleet, date)),
            10..13 if !rollout.head().is_deleted => {
                self.stopped.remove(&current);
                rollout.resume(fleet, date);
            }
            13 if rollout.promote(fleet, date) => drop(truth.forced.insert(current)),
            14 | 15 => {
                fleet.sites.entry(site.clone()).and_modify(|site| site.inputs += 1);
                rollout.review(&site, fleet, date);
            }
            16 | 17 => fleet.names().iter().for_each(|name| rollout.remove(name, (), fleet, date)),
            18 if rng.u8(..4) == 0 => rollout.delete(&(), fleet, date),
            _ => {}
        }
    }

    /// Compares what the sites really run with what the rollout's state promises.
    pub fn compare(&self, sites: BTreeMap<&ClusterName, Reply>, is_rewound: bool) -> Result<(), String> {
        let Some(rollout) = &self.rollout else { return Ok(()) };
        let head = rollout.head();
        let has_ended = !head.is_running() || head.cause() == Some(&Cause::NoCanary);
        let has_older = self.fleet.sites.values().any(|site| site.is_older);
        let has_ended = has_ended || (has_older && matches!(head.cause(), Some(Cause::Silent { .. })));
        if !has_ended || head.is_restored() || !self.calls.is_empty() {
            return Err(format!("the rollout goes on: {head:?} {:?}", rollout.placements()));
        }
        for (name, status) in sites {
            let (placement, applied) = (rollout.placements().get(name), status.applied.as_ref().map(|it| it.revision));
            let promised = match head.state() {
                // What an older disk brings back after the deletion has ended stays, as nothing is removed by silence.
                _ if head.is_deleted && placement.is_none() && is_rewound => None,
                _ if head.is_deleted || placement.is_some_and(|it| it.is_removing()) => Some(None),
                RolloutState::Complete | RolloutState::RolledBack => {
                    head.completed.filter(|it| targets(*it, name) && works_at(*it, name)).map(Some)
                }
                _ => None,
            };
            let inputs = status.applied.as_ref().map_or(self.fleet.sites[name].inputs, |it| it.inputs);
            let is_kept = promised.is_none_or(|it| it == applied && inputs == self.fleet.sites[name].inputs);
            let has_leftovers = status.staging.is_some() && head.state() != RolloutState::Paused;
            if !is_kept || has_leftovers || placement.is_some_and(|it| it.applied().copied() != applied) {
                return Err(format!("{name} has {status:?}, and the root {placement:?} under {head:?}"));
            }
        }
        Ok(())
    }
}
