//! `app apply` and `app diff`: what a checked revision means for an app. One step under the lock makes it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use super::{
    Apps,
    commands::at_once,
    draft::{Draft, check_values},
    records::{AppRecord, Grant, Revision, data_key},
    state::{App, State},
    types::{AppName, Applied, Difference, NewApp},
    view,
};
use crate::{
    fleet::{Caller, Refusal, Refused, content::compute_or_refuse, rollouts::name_some, types::Role},
    limits::MIB,
    manifest::Manifests,
    message::ClusterName,
    rollout::{Rollout, RolloutState},
    services::apps::{RevisionId, Uninstall},
};

pub const MAX_APPS: usize = 1000;
/// Of the objects and variables of all revisions, compressed.
pub const MAX_STORED_BYTES: usize = 256 * MIB;
impl Apps {
    /// Also returns the clusters that the app targets.
    pub async fn apply(&self, caller: &Caller, new: NewApp) -> Result<(Applied, Vec<ClusterName>), Refusal> {
        let (name, is_dry_run, yes) = (new.name.clone(), new.dry_run, new.yes);
        self.follow_all();
        let draft = self.draft(caller, new).await?;
        let targets = self.survey(&draft.revision.grant).await;
        let names = Vec::from_iter(targets.iter().map(|(cluster, _)| cluster.clone()));
        let (draft, warnings) =
            compute_or_refuse(move || check_values(&draft, &targets).map(|warnings| (draft, warnings))).await?;
        let warnings = [draft.warnings.clone(), warnings].concat();
        let mut applied = match is_dry_run {
            true => Box::pin(self.rehearse(&name, caller, draft, &names)).await?,
            false => {
                let applied = self.shared.state.lock().apply(&name, caller, draft, yes)?;
                self.commit().await.map(|()| applied)?
            }
        };
        applied.warnings.extend(warnings);
        Ok((applied, names))
    }

    async fn rehearse(
        &self,
        name: &AppName,
        caller: &Caller,
        draft: Draft,
        targets: &[ClusterName],
    ) -> Result<Applied, Refusal> {
        let mut groups = BTreeMap::<(Option<u32>, Vec<String>), Vec<ClusterName>>::new();
        let (mut applied, old) = {
            let state = self.shared.state.lock();
            let app = state.apps.get(name).filter(|app| !app.is_gone());
            for cluster in
                targets.iter().filter(|name| state.sites.get(*name).is_some_and(|it| it.obstacle().is_none()))
            {
                let from = app.and_then(|app| app.record.revision(app.rollout.placements().get(cluster)?.applied()?));
                let value = |revision: &Revision, key: &String| revision.var_values.get(cluster)?.get(key).cloned();
                let is_changed =
                    |key: &&String| from.is_some_and(|from| value(from, key) != value(&draft.revision, key));
                let vars = draft.revision.placeholders.vars.iter().filter(is_changed).cloned().collect();
                groups.entry((from.map(|from| from.id.number), vars)).or_default().push(cluster.clone());
            }
            (state.preview(name, caller, &draft), app.map(|app| app.record.revisions.clone()).unwrap_or_default())
        };
        let (new, mut diffs) = (Arc::new(draft), BTreeMap::new());
        for ((from, vars), clusters) in groups {
            if let Entry::Vacant(vacant) = diffs.entry(from) {
                let (manifests, namespace) = match from.and_then(|number| old.get(&number)) {
                    Some(old) => (self.load(name, old).await?, old.namespace.clone()),
                    None => Default::default(),
                };
                let new = new.clone();
                vacant.insert(
                    compute_or_refuse(move || Ok(new.manifests.diff(&new.revision.namespace, &manifests, &namespace)))
                        .await?,
                );
            }
            let diff = diffs[&from].clone();
            if !diff.is_empty() || !vars.is_empty() {
                applied.differences.push(Difference { clusters, from, diff, vars });
            }
        }
        Ok(applied)
    }

    pub(super) async fn load(&self, name: &AppName, revision: &Revision) -> Result<Manifests, Refusal> {
        let loaded = self.library.manifests(name, revision.objects.digest).await;
        loaded.map_err(|reason| Refused::Storage.because(reason.to_string()))
    }
}

fn stays(name: &AppName, clusters: &[ClusterName]) -> String {
    format!("{name} no longer targets {}, and stays there unless `app apply` has --yes", name_some(clusters))
}

/// What an input means for an app.
enum Meaning {
    New,
    Same,
    /// It is what the last rollout was rolled back to.
    Fallback(RevisionId),
}

impl App {
    fn meaning(&self, name: &AppName, new: &Revision) -> Result<Meaning, Refusal> {
        let head = self.rollout.head();
        let fallback =
            self.record.revision(head.targeting()).filter(|it| it.id != head.revision && it.has_input_of(new));
        let is_rolled_back = |it: &&Revision| it.state == Some(RolloutState::RolledBack) && it.has_input_of(new);
        match self.record.revisions.values().rfind(is_rolled_back) {
            _ if head.is_deleted => Ok(Meaning::New),
            _ if let Some(fallback) = fallback => Ok(Meaning::Fallback(fallback.id)),
            _ if self.current().has_input_of(new) && head.own_state() != RolloutState::RolledBack => Ok(Meaning::Same),
            Some(failed) => {
                let number = failed.id.number;
                let is_newest = self.record.revisions.keys().next_back() == Some(&number);
                let command =
                    if is_newest { format!("resume {name}") } else { format!("rollback {name} --to {number}") };
                Err(Refused::Conflict.because(format!(
                    "this is revision {number} of {name}, which was rolled back; change it, or try it again with \
                     `clustercontroller app {command}`"
                )))
            }
            None => Ok(Meaning::New),
        }
    }

    /// After a restore, sites may run revisions that are not in the record.
    fn next_number(&self) -> u32 {
        let running = self.rollout.placements().values().filter_map(|it| it.applied()).map(|id| id.number);
        let newest = self.record.revisions.keys().next_back().copied().unwrap_or(0);
        // A site's word moves it only so far, or it could use up the numbers.
        running.filter(|number| number.saturating_sub(newest) < 10_000).fold(newest, u32::max).saturating_add(1)
    }
}

impl State {
    /// The clusters that have the app and that `grant` does not reach, and whether the app still targets any of them.
    fn left_out(&self, name: &AppName, grant: &Grant) -> (Vec<ClusterName>, bool) {
        let placements = self.apps.get(name).into_iter().flat_map(|app| app.rollout.placements());
        let is_reached =
            |cluster| self.sites.get(cluster).is_some_and(|site| grant.reaches(cluster, &site.facts.labels));
        let left = Vec::from_iter(
            placements.filter(|(cluster, it)| it.may_have_objects() && !it.is_removing() && !is_reached(*cluster)),
        );
        (left.iter().map(|(cluster, _)| (*cluster).clone()).collect(), left.iter().any(|(_, it)| it.is_targeted()))
    }

    fn preview(&self, name: &AppName, caller: &Caller, draft: &Draft) -> Applied {
        let app = self.apps.get(name).filter(|app| !app.is_gone());
        let meaning = app.map_or(Ok(Meaning::New), |app| app.meaning(name, &draft.revision));
        let created = matches!(meaning, Ok(Meaning::New));
        let mut warnings = Vec::from_iter(meaning.err().map(|refusal| refusal.text));
        let summary = match app.filter(|_| !created) {
            Some(app) => view::summary(name, app, caller, &self.sites, None),
            None => {
                let mut revision = draft.revision.clone();
                revision.id.number = app.map_or(1, App::next_number);
                let (id, revisions) = (revision.id, BTreeMap::from([(revision.id.number, revision)]));
                let record = AppRecord { policy: draft.policy.clone(), is_admins: false, revisions };
                let mut planned = App::new(record, Rollout::new(id));
                planned.drive(&self.sites, |rollout, fleet, now| rollout.start(id, draft.policy.clone(), fleet, now));
                view::summary(name, &planned, caller, &self.sites, None)
            }
        };
        let (mut removed, is_narrower) = self.left_out(name, &draft.revision.grant);
        if !removed.is_empty() && !is_narrower {
            warnings.push(stays(name, &std::mem::take(&mut removed)));
        }
        Applied { app: summary, created, removed, differences: Vec::new(), warnings }
    }

    fn check_room(&self, name: &AppName, new: &Revision) -> Result<(), Refusal> {
        if !self.apps.contains_key(name) && self.apps.len() >= MAX_APPS {
            return Err(Refused::TooLarge.because(format!("a fleet has at most {MAX_APPS} apps; delete one")));
        }
        let stored: usize = self.apps.values().flat_map(|app| app.record.data().into_values()).sum();
        if stored + new.data().map(|data| data.stored_bytes).sum::<usize>() > MAX_STORED_BYTES {
            let limit = MAX_STORED_BYTES / MIB;
            return Err(Refused::TooLarge
                .because(format!("the revisions of all apps take at most {limit} MiB, compressed; delete an app")));
        }
        Ok(())
    }

    fn apply(&mut self, name: &AppName, caller: &Caller, draft: Draft, yes: bool) -> Result<Applied, Refusal> {
        let Draft { mut revision, data, policy, based_on, .. } = draft;
        let existing = self.apps.get(name).filter(|app| !app.is_gone());
        if existing.is_some_and(|app| Some(app.current().id) != based_on) {
            return Err(
                Refused::Conflict.because(format!("{name} was changed by another call meanwhile; run this again"))
            );
        }
        existing.map(|app| app.check_change(name, caller, &self.sites)).transpose()?;
        let meaning = existing.map_or(Ok(Meaning::New), |app| app.meaning(name, &revision))?;
        let (mut removed, is_narrower) = self.left_out(name, &revision.grant);
        if is_narrower && !yes && matches!(meaning, Meaning::New) {
            let text = format!(
                "the new targets leave out {}, which would lose {name}; add --yes to agree",
                name_some(&removed)
            );
            return Err(Refused::Unconfirmed.because(text));
        }
        let created = matches!(meaning, Meaning::New);
        if created {
            self.check_room(name, &revision)?;
            revision.id.number = existing.map_or(1, App::next_number);
        }

        let (id, sites) = (revision.id, &self.sites);
        let app = self.apps.entry(name.clone()).or_insert_with(|| App::new(AppRecord::default(), Rollout::new(id)));
        let (held, was_operators) = (app.record.data(), !app.record.is_admins && !app.record.revisions.is_empty());
        if app.is_gone() {
            app.record = AppRecord::default();
        }
        (app.record.policy, app.is_unsaved) = (policy.clone(), true);
        match meaning {
            Meaning::New => {
                app.record.is_admins |= caller.role == Role::Admin;
                app.record.revisions.insert(id.number, revision);
                app.drive(sites, |rollout, fleet, now| rollout.start(id, policy, fleet, now));
                app.drop_old_revisions();
            }
            Meaning::Fallback(id) => app.roll_back(id, at_once(policy), sites),
            Meaning::Same => {
                // The caller has given all of it, and so can take over from a user whose rights have ended.
                let current = app.rollout.head().revision.number;
                let lapsed = app.record.revisions.get_mut(&current).filter(|it| it.grant.lapse.is_some());
                let was_lapsed = lapsed.map(|it| it.grant = revision.grant).is_some();
                app.record.is_admins |= was_lapsed && caller.role == Role::Admin;
                app.drive(sites, |rollout, fleet, now| {
                    rollout.set_policy(policy, fleet, now);
                    (was_lapsed && rollout.head().state() == RolloutState::Halted).then(|| rollout.resume(fleet, now));
                });
            }
        }
        let needed = app.record.data();
        let added = data.into_iter().filter(|(digest, _)| needed.contains_key(digest) && !held.contains_key(digest));
        self.unsaved_data.extend(added.map(|(digest, bytes)| (data_key(name, digest), Some(bytes))));
        let dropped = held.keys().filter(|digest| !needed.contains_key(digest));
        self.unsaved_data.extend(dropped.map(|digest| (data_key(name, *digest), None)));

        removed.retain(|cluster| app.rollout.placements().get(cluster).is_some_and(|it| !it.is_targeted()));
        let mut warnings = Vec::new();
        if yes {
            let how = Uninstall { user: caller.impersonation(), keep_objects: false };
            app.drive(sites, |rollout, fleet, now| {
                removed.iter().for_each(|it| rollout.remove(it, how.clone(), fleet, now))
            });
        } else if !removed.is_empty() {
            warnings.push(stays(name, &std::mem::take(&mut removed)));
        }
        if was_operators && app.record.is_admins {
            warnings.push(format!("{name} is now an admin's app, which operators can no longer change"));
        }
        Ok(Applied {
            app: view::summary(name, app, caller, sites, None),
            created,
            removed,
            differences: Vec::new(),
            warnings,
        })
    }
}
