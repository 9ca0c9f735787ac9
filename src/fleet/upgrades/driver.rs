//! Tells the upgrades of the fleet, and gives sites their turns.

use std::time::Duration;

use tokio::sync::Notify;

use super::{
    Upgrades,
    records::Installed,
    sites::{Site, Standing, UpgradeFleet},
    state::{State, Upgrade},
    types::ReleaseId,
    view,
};
use crate::{
    fleet::{
        Timestamp,
        registry::Backend,
        rollouts::{Driver, Facts, log_state},
    },
    message::ClusterName,
    rollout::{Placement, Presence, RolloutState, Status, Target, Trials},
    services::upgrades::Revision,
};

/// For how long a wave waits for a site that a relay's trial has cut off.
const RETURN_TIME: Duration = Duration::from_secs(30);

impl Driver for Upgrades {
    type Key = u64;

    fn has_rollouts(&self) -> bool {
        !self.shared.state.lock().upgrades.is_empty()
    }

    fn changed(&self) -> &Notify {
        &self.shared.changed
    }

    fn handle_clusters(&self, changed: &[ClusterName]) {
        self.refresh(changed, false);
    }

    fn handle_tick(&self) {
        let expiring = self.shared.state.lock().expiring();
        self.refresh(&expiring, false);
    }

    fn ask_sites_with_news(&self) {
        let names = Vec::from_iter(std::mem::take(&mut self.shared.state.lock().to_ask));
        self.refresh(&names, true);
        let state = &mut *self.shared.state.lock();
        names.iter().for_each(|name| state.ask(name));
    }

    fn advance(&self) {
        let news = {
            let state = &mut *self.shared.state.lock();
            state
                .upgrades
                .iter_mut()
                .for_each(|it| it.drive(&state.world, |rollout, fleet, now| rollout.advance(fleet, now)));
            state.give_turns();
            state.retire_members();
            state.take_news()
        };
        if let Some((release, state, reason)) = news {
            self.writer.wake();
            log_state(None, release, state, reason);
        }
    }

    fn poll_saves(&self) -> Vec<(u64, u64)> {
        let upgrades = &mut self.shared.state.lock().upgrades;
        upgrades.iter_mut().filter_map(|it| Some((it.record.number, it.rollout.poll_save()?))).collect()
    }

    fn handle_saved(&self, tickets: Vec<(u64, u64)>) {
        let State { upgrades, to_wake, .. } = &mut *self.shared.state.lock();
        for (number, ticket) in tickets {
            let upgrade = upgrades.iter_mut().find(|it| it.record.number == number);
            to_wake.extend(upgrade.into_iter().flat_map(|it| it.rollout.handle_saved(ticket)));
        }
    }

    fn wake_sites(&self) {
        let names = Vec::from_iter(std::mem::take(&mut self.shared.state.lock().to_wake));
        if !names.is_empty() {
            names.iter().for_each(|name| self.syncer.wake(name));
            self.registry.detail_subscribers().notify(&names);
        }
    }
}

impl Upgrades {
    /// Copies what the registry and the settings now say of these clusters.
    pub(super) fn refresh(&self, names: &[ClusterName], is_needed: bool) {
        let _turn = self.shared.refreshing.lock();
        for name in names {
            if is_needed || self.shared.state.lock().world.sites.contains_key(name) {
                let standing = self.standing(name);
                self.shared.state.lock().set_standing(name, standing);
            }
        }
    }

    fn standing(&self, name: &ClusterName) -> Option<Standing> {
        let facts = Facts::of(name, &self.registry, &self.settings)?;
        let registry = self.registry.read();
        registry.get(name).map(|record| Standing {
            facts,
            is_enrolled: matches!(record.backend, Backend::Tunnel { .. }),
            above: registry.path(name).into_iter().filter(|it| !it.is_root() && *it != name).cloned().collect(),
            has_children: registry.has_children(name),
            version: record.version.clone(),
            program: record.program.clone(),
        })
    }
}

impl State {
    fn expiring(&mut self) -> Vec<ClusterName> {
        let (now, mut due) = (Timestamp::now(), Vec::new());
        for name in std::mem::take(&mut self.timed) {
            let Some(site) = self.world.sites.get_mut(&name) else { continue };
            let has_given_up = site.expected_until.take_if(|until| *until <= now.unix()).is_some();
            due.extend(site.standing.facts.may_have_expired(now).then(|| name.clone()));
            self.timed.extend((site.standing.facts.is_timed() || site.expected_until.is_some()).then(|| name.clone()));
            has_given_up.then(|| self.review(&name));
        }
        due
    }

    pub(super) fn ask(&mut self, name: &ClusterName) {
        if let Some(site) = self.world.sites.get_mut(name) {
            site.ask_after = Some(self.sequence);
            self.to_wake.insert(name.clone());
        }
    }

    pub(super) fn review(&mut self, name: &ClusterName) {
        self.upgrades.iter_mut().for_each(|upgrade| upgrade.review(&self.world, name));
        self.to_wake.insert(name.clone());
    }

    fn set_standing(&mut self, name: &ClusterName, standing: Option<Standing>) {
        let Some(standing) = standing else {
            self.world.sites.remove(name);
            return self.upgrades.iter_mut().for_each(|upgrade| upgrade.drop_member(&self.world, name));
        };
        let before = self.world.sites.get(name).map(|site| &site.standing);
        if before == Some(&standing) {
            return;
        }
        let has_attached = standing.facts.has_attached(before.map(|it| &it.facts));
        let has_left = standing.facts.presence == Presence::Offline
            && before.is_some_and(|before| before.facts.presence == Presence::Online);
        let is_cut_off = has_left && self.above(name).iter().any(|relay| self.is_on_trial(relay));
        self.timed.extend((standing.facts.is_timed() || is_cut_off).then(|| name.clone()));
        for Upgrade { members, unsaved, .. } in &mut self.upgrades {
            let Some(member) = members.get_mut(name) else { continue };
            // What it runs when it first says so counts as installed before the upgrade began.
            if !matches!(member.installed, Installed::Stamp(_)) && !standing.is_reinstalled(member) {
                member.installed = standing.installed();
                unsaved.insert(name.clone());
            }
        }
        let takes_none = standing.architecture().is_err();
        let site = self.world.sites.entry(name.clone()).or_insert_with(|| Site::new(standing.clone()));
        let is_back = standing.facts.presence == Presence::Online;
        site.expected_until =
            is_cut_off.then(|| Timestamp::now().unix() + RETURN_TIME).or(site.expected_until.filter(|_| !is_back));
        (site.standing, site.is_mute) = (standing, site.is_mute && !has_attached);
        if takes_none {
            // It cannot be asked, and what it last reported no longer holds.
            let installed = Some(Revision::Installed);
            self.handle_status(name, &Status { applied: installed, healthy: installed, ..Status::default() });
        } else if has_attached && self.owner(name).is_some() {
            self.ask(name);
        }
        self.review(name);
    }

    pub(super) fn handle_status(&mut self, name: &ClusterName, status: &Status<Revision>) {
        for upgrade in self.upgrades.iter_mut().filter(|upgrade| upgrade.members.contains_key(name)) {
            let mut status = status.filter_map(|revision| Some(Target { revision: *revision, inputs: 0 }));
            let own = upgrade.record.number..=upgrade.rollout.head().serial();
            status.trial.take_if(|(offer, _)| !own.contains(&offer.attempt.rollout));
            upgrade.drive(&self.world, |rollout, fleet, now| rollout.handle_status(name, status, fleet, now));
        }
    }

    fn is_on_trial(&self, name: &ClusterName) -> bool {
        let now = Timestamp::now().unix();
        self.upgrades.iter().any(|it| it.rollout.placements().get(name).is_some_and(|it| it.may_be_on_trial(now)))
    }

    /// The sites that its way to the root leads through, or did when its upgrade began.
    fn above(&self, name: &ClusterName) -> Vec<ClusterName> {
        let now = self.world.sites.get(name).map(|site| &site.standing.above);
        let then = self.owner(name).and_then(|upgrade| upgrade.members.get(name)).map(|member| &member.above);
        now.into_iter().chain(then).flatten().cloned().collect()
    }

    /// A relay that restarts would be blamed on the release of a site below it, so the two are never on trial together.
    fn give_turns(&mut self) {
        let staged = self
            .upgrades
            .iter()
            .enumerate()
            .flat_map(|(at, it)| it.rollout.staged().map(move |name| (at, name.clone())));
        let staged = Vec::from_iter(staged);
        let (mut trials, now) = (Trials::default(), Timestamp::now().unix());
        let placements = self.upgrades.iter().filter(|_| !staged.is_empty()).flat_map(|it| it.rollout.placements());
        placements.filter(|(_, it)| it.may_be_on_trial(now)).for_each(|(name, _)| trials.add(name, self.above(name)));
        for (at, name) in staged {
            let (above, number) = (self.above(&name), self.upgrades[at].record.number);
            if trials.admits(&name, &above) && self.owner(&name).is_some_and(|owner| owner.record.number == number) {
                self.upgrades[at].drive(&self.world, |rollout, fleet, now| {
                    rollout.review(&name, &UpgradeFleet { turn: Some(&name), ..*fleet }, now);
                });
                if self.is_on_trial(&name) {
                    trials.add(&name, above);
                    self.to_wake.insert(name);
                }
            }
        }
    }

    /// An earlier upgrade lets go of a site that it is done with, or that a later one has given a release.
    fn retire_members(&mut self) {
        for at in 0..self.upgrades.len().saturating_sub(1) {
            let (upgrade, later) = (&self.upgrades[at], &self.upgrades[at + 1..]);
            // After a restore, what its sites are waiting for is known again only once the latest is resumed.
            let is_held =
                upgrade.rollout.head().is_restored() && later.iter().all(|it| it.rollout.head().is_restored());
            let is_taken = |name: &ClusterName| {
                later.iter().any(|later| {
                    let has_it = |it: &Placement<_, _>| it.healthy() == Some(&later.rollout.head().revision);
                    let is_complete = later.rollout.head().state() == RolloutState::Complete;
                    later.rollout.placements().get(name).is_some_and(|it| is_complete || has_it(it))
                })
            };
            let is_done = |name: &&ClusterName| {
                !self.is_on_trial(name) && (!(is_held || upgrade.is_busy_with(name)) || is_taken(name))
            };
            for name in Vec::from_iter(upgrade.members.keys().filter(is_done).cloned()) {
                self.upgrades[at].drop_member(&self.world, &name);
                self.to_wake.insert(name);
            }
        }
    }

    /// Of the latest upgrade, if its state has changed.
    fn take_news(&mut self) -> Option<(ReleaseId, RolloutState, Option<String>)> {
        let upgrade = self.upgrades.last_mut()?;
        let head = upgrade.rollout.head();
        let before = upgrade.announced.replace((head.state(), head.wave));
        if before != upgrade.announced {
            self.to_wake.extend(upgrade.members.keys().cloned());
        }
        let is_news = before.is_none_or(|(state, _)| state != head.state());
        is_news.then(|| (upgrade.record.release, head.state(), head.cause().map(view::reason)))
    }
}
