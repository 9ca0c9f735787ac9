//! What operators do to a rollout: pause, resume, promote, roll back and delete.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Apps,
    records::{Grant, Revision, Rights},
    sites::Sites,
    state::{App, State},
    types::{AppName, Applied, DeleteApp, RollBack},
    view,
};
use crate::{
    fleet::{
        Caller, Refusal, Refused,
        rollouts::{self, name_some},
        types::Role,
    },
    message::ClusterName,
    rollout::{Amount, Cause, ClusterState, Policy, RolloutState, Wave},
    services::apps::{RevisionId, Uninstall},
};

pub fn at_once(policy: Policy) -> Policy {
    Policy { waves: vec![Wave::Amount(Amount::Percent(100))], soak: Duration::ZERO, manual: false, ..policy }
}

fn not_now(name: &AppName, app: &App, action: &str) -> Refusal {
    rollouts::not_now(name, app.rollout.head(), "app", action)
}

impl App {
    pub(super) fn roll_back(&mut self, to: RevisionId, policy: Policy, sites: &Sites) {
        self.drive(sites, |rollout, fleet, now| rollout.roll_back_to(to, policy, fleet, now));
    }

    /// An operator orders a revision with their own rights. An admin lends it none, as someone else may have written it.
    fn order_as(&mut self, number: u32, caller: &Caller, rights: Rights) {
        let targets = self.current().grant.targets.clone();
        let Some(revision) = self.record.revisions.get_mut(&number) else { return };
        let Grant { user, role, scope, sponsor, lapse, .. } = revision.grant.clone();
        revision.grant = match caller.role {
            Role::Admin => {
                let mut grant = Grant::new(&user, Rights { role, scope }, targets);
                grant.sponsor = lapse.map(|_| caller.name.clone()).or(sponsor);
                grant
            }
            _ => Grant::new(&caller.name, rights, targets),
        };
    }

    /// What going on after a restore would undo, in words.
    fn risks_of_restore(&self, sites: &Sites) -> Vec<String> {
        let head = self.rollout.head();
        let (mut back, mut removed, mut unheard) = (Vec::new(), Vec::new(), Vec::new());
        for (cluster, placement) in self.rollout.placements() {
            let is_newer = |id: &RevisionId| id.number >= head.targeting().number && id != head.targeting();
            match sites.get(cluster) {
                _ if placement.is_removing() => removed.push(cluster.clone()),
                _ if !placement.is_targeted() => {}
                Some(site) if !site.is_heard() || (placement.is_unknown() && site.obstacle().is_none()) => {
                    unheard.push(cluster.clone())
                }
                _ if placement.applied().is_some_and(is_newer) => back.push(cluster.clone()),
                _ => {}
            }
        }
        let number = head.targeting().number;
        let risks = [
            (back, format!("would go back to revision {number}")),
            (removed, "would lose the app".to_owned()),
            (unheard, "may go back, as nothing has been heard from there since".to_owned()),
        ];
        risks
            .iter()
            .filter(|(clusters, _)| !clusters.is_empty())
            .map(|(clusters, risk)| format!("{} {risk}", name_some(clusters)))
            .collect()
    }
}

impl Apps {
    pub(in crate::fleet) async fn commit(&self) -> Result<(), Refusal> {
        self.shared.changed.notify_one();
        self.writer.commit_applied().await
    }

    /// Also returns the app's clusters.
    async fn change(
        &self,
        name: &AppName,
        caller: &Caller,
        change: impl FnOnce(&mut App, &Sites, Rights) -> Result<(), Refusal>,
    ) -> Result<(Applied, Vec<ClusterName>), Refusal> {
        let rights = self.rights_of_caller(caller)?;
        let changed = {
            let mut state = self.shared.state.lock();
            let (app, sites) = state.for_change(name, caller)?;
            let clusters = Vec::from_iter(app.rollout.placements().keys().cloned());
            change(app, sites, rights)?;
            let removing = app.rollout.placements().iter().filter(|(_, placement)| placement.is_removing());
            let removed = removing.map(|(cluster, _)| cluster.clone()).collect();
            let app = view::summary(name, app, caller, sites, None);
            (Applied { app, created: false, removed, differences: Vec::new(), warnings: Vec::new() }, clusters)
        };
        self.commit().await.map(|()| changed)
    }

    pub async fn pause(&self, name: &AppName, caller: &Caller) -> Result<(Applied, Vec<ClusterName>), Refusal> {
        self.change(name, caller, |app, sites, _| {
            let is_paused = app.drive(sites, |rollout, fleet, now| rollout.pause(&caller.name, fleet, now));
            is_paused.then_some(()).ok_or_else(|| not_now(name, app, "pause"))
        })
        .await
    }

    pub async fn promote(&self, name: &AppName, caller: &Caller) -> Result<(Applied, Vec<ClusterName>), Refusal> {
        self.change(name, caller, |app, sites, _| {
            let is_promoted = app.drive(sites, |rollout, fleet, now| rollout.promote(fleet, now));
            is_promoted.then_some(()).ok_or_else(|| not_now(name, app, "promote"))
        })
        .await
    }

    pub async fn resume(
        &self,
        name: &AppName,
        caller: &Caller,
        yes: bool,
    ) -> Result<(Applied, Vec<ClusterName>), Refusal> {
        self.change(name, caller, |app, sites, rights| {
            let head = app.rollout.head();
            let (state, current) = (head.state(), head.revision);
            if head.is_restored() {
                let risks = app.risks_of_restore(sites);
                if !yes && !risks.is_empty() {
                    return Err(Refused::Unconfirmed.because(format!(
                        "{name} comes from a backup: {}; add --yes to agree, or first `app apply` what should run",
                        risks.join("; ")
                    )));
                }
            } else if head.is_deleted {
                return Err(not_now(name, app, "resume"));
            } else if state == RolloutState::Complete && !view::counts(app, sites).contains_key(&ClusterState::Failed) {
                let newest =
                    app.record.revisions.values().next_back().filter(|it| it.state == Some(RolloutState::RolledBack));
                let (id, policy) = (newest.ok_or_else(|| not_now(name, app, "resume"))?.id, app.record.policy.clone());
                app.order_as(id.number, caller, rights);
                app.drive(sites, |rollout, fleet, now| rollout.start(id, policy, fleet, now));
                return Ok(());
            } else if app.current().grant.lapse.is_some() {
                app.order_as(current.number, caller, rights);
            }
            app.drive(sites, |rollout, fleet, now| rollout.resume(fleet, now));
            Ok(())
        })
        .await
    }

    pub async fn roll_back(
        &self,
        name: &AppName,
        caller: &Caller,
        RollBack { to, rollout: options }: RollBack,
    ) -> Result<(Applied, Vec<ClusterName>), Refusal> {
        self.change(name, caller, |app, sites, rights| {
            let (head, revisions) = (app.rollout.head(), &app.record.revisions);
            if head.is_deleted {
                return Err(not_now(name, app, "roll back"));
            }
            let left = head.revision;
            let completed = head.completed.filter(|completed| *completed != left).map(|id| id.number);
            let earlier = revisions
                .range(..left.number)
                .rfind(|(_, it)| it.was_completed && it.state != Some(RolloutState::RolledBack));
            let none = || {
                format!(
                    "{name} has no completed revision before {}; name one with --to, from `app history`",
                    left.number
                )
            };
            let number =
                to.or(completed).or(earlier.map(|it| *it.0)).ok_or_else(|| Refused::Conflict.because(none()))?;
            let id = app.record.numbered(name, number)?.id;
            if id == left {
                return Err(
                    Refused::Conflict.because(format!("{name} is at revision {number}; `app resume` tries that again"))
                );
            }
            let kept = app.record.policy.clone();
            let policy = options.applied_to(if options.waves.is_some() { kept } else { at_once(kept) })?;
            let was_completed = revisions[&number].was_completed;
            app.order_as(number, caller, rights);
            match was_completed {
                true => app.roll_back(id, policy, sites),
                // It has never proved itself, so it is rolled back in turn if it fails.
                false => app.drive(sites, |rollout, fleet, now| {
                    rollout.start(id, Policy { windows: Vec::new(), ..policy }, fleet, now)
                }),
            }
            let is_news = |it: &&mut Revision| number < left.number && it.state != Some(RolloutState::RolledBack);
            if let Some(left) = app.record.revisions.get_mut(&left.number).filter(is_news) {
                (left.state, left.cause) =
                    (Some(RolloutState::RolledBack), Some(Cause::Other(format!("rolled back by {}", caller.name))));
            }
            Ok(())
        })
        .await
    }

    pub async fn delete(
        &self,
        name: &AppName,
        caller: &Caller,
        DeleteApp { keep_objects, yes }: DeleteApp,
    ) -> Result<(Applied, Vec<ClusterName>), Refusal> {
        self.change(name, caller, |app, sites, _| {
            let having = app.rollout.placements().iter().filter(|(_, placement)| placement.may_have_objects());
            let having = Vec::from_iter(having.map(|(cluster, _)| cluster.clone()));
            if !yes && !keep_objects && !having.is_empty() {
                let text = format!("this deletes the objects of {name} at {}; add --yes to agree", name_some(&having));
                return Err(Refused::Unconfirmed.because(text));
            }
            let how = Uninstall { user: caller.impersonation(), keep_objects };
            app.drive(sites, |rollout, fleet, now| rollout.delete(&how, fleet, now));
            Ok(())
        })
        .await
    }

    pub fn targeting(&self, cluster: &ClusterName) -> BTreeSet<AppName> {
        let state = self.shared.state.lock();
        let is_targeting = |app: &App| app.rollout.placements().get(cluster).is_some_and(|it| it.is_targeted());
        state.apps.iter().filter(|(_, app)| is_targeting(app)).map(|(name, _)| name.clone()).collect()
    }

    /// After a change of labels: those of `before` that the cluster has, and that no longer target it. With `removes`, it
    /// loses them, and the caller commits.
    pub fn untargeted(&self, cluster: &ClusterName, before: &BTreeSet<AppName>, removes: bool) -> Vec<AppName> {
        self.refresh(std::slice::from_ref(cluster), false);
        let mut names = Vec::new();
        let State { apps, sites, .. } = &mut *self.shared.state.lock();
        for (name, app) in apps.iter_mut().filter(|(name, _)| before.contains(*name)) {
            if app.rollout.placements().get(cluster).is_some_and(|it| !it.is_targeted() && !it.is_removing()) {
                let how = Uninstall { user: None, keep_objects: false };
                removes.then(|| app.drive(sites, |rollout, fleet, now| rollout.remove(cluster, how, fleet, now)));
                names.push(name.clone());
            }
        }
        names
    }
}
