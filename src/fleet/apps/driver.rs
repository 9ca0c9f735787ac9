//! Tells the apps' rollouts of the fleet and the users.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::Notify;

use super::{Apps, records::Rights, sites::Site, state::State, types::AppName, view};
use crate::{
    fleet::{
        Caller, Refusal, Refused, Timestamp,
        access::ADMIN,
        rollouts::{Driver, Facts, log_state},
        types::Role,
    },
    message::ClusterName,
};

impl Driver for Apps {
    type Key = AppName;

    fn has_rollouts(&self) -> bool {
        !self.shared.state.lock().apps.is_empty()
    }

    fn changed(&self) -> &Notify {
        &self.shared.changed
    }

    fn handle_clusters(&self, changed: &[ClusterName]) {
        self.refresh(changed, false);
    }

    fn handle_tick(&self) {
        self.follow_users();
        let expiring = self.shared.state.lock().expiring();
        self.refresh(&expiring, false);
    }

    fn ask_sites_with_news(&self) {
        let (names, unknown) = {
            let state = &mut *self.shared.state.lock();
            let names = std::mem::take(&mut state.to_ask);
            let unknown = Vec::from_iter(names.iter().filter(|name| !state.sites.contains_key(*name)).cloned());
            (names, unknown)
        };
        self.refresh(&unknown, true);
        let state = &mut *self.shared.state.lock();
        names.iter().for_each(|name| state.ask(name));
    }

    fn wake_sites(&self) {
        let names = std::mem::take(&mut self.shared.state.lock().to_wake);
        names.iter().for_each(|name| self.syncer.wake(name));
    }

    fn advance(&self) {
        let mut news = Vec::new();
        {
            let State { apps, sites, .. } = &mut *self.shared.state.lock();
            for (name, app) in apps {
                app.drive(sites, |rollout, fleet, now| rollout.advance(fleet, now));
                let head = app.rollout.head();
                if app.logged.replace((head.revision, head.state())) != app.logged {
                    let reason = head.cause().map(|cause| view::explain(cause, &Caller::admin(), sites));
                    news.push((name.clone(), head.revision.number, head.state(), reason));
                }
            }
        }
        if !news.is_empty() {
            self.writer.wake();
        }
        for (app, revision, state, reason) in news {
            log_state(Some(app.as_str()), revision, state, reason);
        }
    }

    fn poll_saves(&self) -> Vec<(AppName, u64)> {
        let apps = &mut self.shared.state.lock().apps;
        apps.iter_mut().filter_map(|(name, app)| Some((name.clone(), app.rollout.poll_save()?))).collect()
    }

    fn handle_saved(&self, tickets: Vec<(AppName, u64)>) {
        let State { apps, sites, to_wake, .. } = &mut *self.shared.state.lock();
        for (name, ticket) in tickets {
            for cluster in apps.get_mut(&name).map(|app| app.rollout.handle_saved(ticket)).unwrap_or_default() {
                if let Some(site) = sites.get_mut(&cluster) {
                    site.outbox.insert(name.clone());
                    to_wake.insert(cluster);
                }
            }
        }
    }
}

impl Apps {
    /// From now on, the rollouts know of every cluster.
    pub(super) fn follow_all(&self) {
        let _turn = self.shared.refreshing.lock();
        if !std::mem::replace(&mut self.shared.state.lock().follows_all, true) {
            let mut names = self.registry.names(&Caller::admin());
            let state = self.shared.state.lock();
            names.extend(
                state
                    .apps
                    .values()
                    .flat_map(|app| app.rollout.placements().keys())
                    .filter(|name| !state.sites.contains_key(*name))
                    .cloned(),
            );
            drop(state);
            names.sort();
            names.dedup();
            self.refresh(&names, true);
            self.follow_users();
        }
    }

    /// Copies what the registry and the settings now say of these clusters.
    pub(super) fn refresh(&self, names: &[ClusterName], is_needed: bool) {
        let _turn = self.shared.refreshing.lock();
        for name in names.iter().filter(|name| !name.is_root()) {
            let state = self.shared.state.lock();
            if is_needed || state.follows_all || state.sites.contains_key(name) {
                drop(state);
                let facts = Facts::of(name, &self.registry, &self.settings);
                self.shared.state.lock().set_facts(name, facts);
            }
        }
    }

    pub(super) fn rights_of_caller(&self, caller: &Caller) -> Result<Rights, Refusal> {
        let rights = self.rights_of(&caller.name).filter(|rights| rights.role == caller.role);
        rights.ok_or_else(|| Refused::Unauthenticated.because("your rights have just changed; try again"))
    }

    fn rights_of(&self, user: &str) -> Option<Rights> {
        if user == ADMIN {
            return Some(Rights { role: Role::Admin, scope: None });
        }
        self.access.user(user).map(|user| Rights { role: user.role, scope: user.labels })
    }

    /// A revision reaches only what its user may reach now.
    pub fn follow_users(&self) {
        let holders: BTreeSet<String> = {
            let state = self.shared.state.lock();
            state
                .apps
                .values()
                .flat_map(|app| app.record.revisions.values())
                .map(|it| it.grant.holder().to_owned())
                .collect()
        };
        let rights = BTreeMap::from_iter(holders.into_iter().map(|user| (user.clone(), self.rights_of(&user))));
        let State { apps, sites, .. } = &mut *self.shared.state.lock();
        for app in apps.values_mut() {
            let grants = app.record.revisions.values_mut().map(|revision| &mut revision.grant);
            let changes = grants.filter_map(|grant| Some(grant.follow(rights.get(grant.holder())?.as_ref())));
            if changes.filter(|is_changed| *is_changed).count() > 0 {
                let lapse = app.current().grant.lapse.clone();
                app.is_unsaved = true;
                app.drive(sites, |rollout, fleet, now| {
                    lapse.map(|why| rollout.halt(why, fleet, now));
                    rollout.review_all(fleet, now);
                });
            }
        }
    }
}

impl State {
    /// The clusters whose facts change with the time alone.
    fn expiring(&mut self) -> Vec<ClusterName> {
        let now = Timestamp::now();
        self.timed.retain(|name| self.sites.get(name).is_some_and(|it| it.facts.is_timed()));
        self.timed.iter().filter(|name| self.sites[*name].facts.may_have_expired(now)).cloned().collect()
    }

    pub(super) fn ask(&mut self, name: &ClusterName) {
        if let Some(site) = self.sites.get_mut(name) {
            site.ask_after = Some(self.sequence);
            self.to_wake.insert(name.clone());
        }
    }

    pub(super) fn review(&mut self, name: &ClusterName) {
        for app in self.apps.values_mut() {
            app.drive(&self.sites, |rollout, fleet, now| rollout.review(name, fleet, now));
        }
    }

    fn set_facts(&mut self, name: &ClusterName, facts: Option<Facts>) {
        let Some(facts) = facts else {
            self.sites.remove(name);
            return self.review(name);
        };
        if facts.is_timed() {
            self.timed.insert(name.clone());
        }
        let before = self.sites.get(name).map(|site| site.facts.clone());
        if before.as_ref() == Some(&facts) {
            return;
        }
        let is_new_process = before.as_ref().is_none_or(|before| before.process != facts.process);
        let has_attached = facts.has_attached(before.as_ref());
        let site = self.sites.entry(name.clone()).or_insert_with(|| Site::new(facts.clone()));
        (site.facts, site.is_mute) = (facts, site.is_mute && !has_attached);
        site.refusal.take_if(|_| is_new_process);
        self.review(name);
        let placed = self.apps.iter().filter(|(_, app)| has_attached && app.rollout.placements().contains_key(name));
        let placed = Vec::from_iter(placed.map(|(app, _)| app.clone()));
        if let Some(site) = self.sites.get_mut(name).filter(|_| !placed.is_empty()) {
            site.outbox.extend(placed);
            self.ask(name);
        }
    }
}
