//! `app apply` and `app diff`: all is checked first, and then one step under the lock makes the revision.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;

use super::{
    Apps,
    commands::{at_once, name_some, policy_with},
    records::{AppRecord, Data, Grant, Revision, data_key},
    state::{App, State},
    types::{AppName, Applied, Difference, NewApp, Vars},
    view,
};
use crate::{
    compression,
    fleet::{Caller, Refusal, Refused, Timestamp, types::Role},
    identity::random,
    limits::{KIB, MIB},
    manifest::{Manifests, Reader},
    message::{ClusterName, content::Digest},
    rollout::{Policy, Presence, Rollout, RolloutState},
    selector::Labels,
    services::apps::{RevisionId, Uninstall},
    text,
};

pub const MAX_APPS: usize = 1000;
/// Of the objects and variables of all revisions, compressed.
pub const MAX_STORED_BYTES: usize = 256 * MIB;
pub const MAX_VARS_BYTES: usize = 16 * MIB;
pub const MAX_CLUSTER_VARS_BYTES: usize = 64 * KIB;
const SOURCE: &str = "the manifests";
/// How long to wait for sites to say whether they have Kubernetes. Those that take longer are found out later.
const SURVEY_DEADLINE: Duration = Duration::from_secs(3);

/// A revision that has been checked, and has no number yet.
struct Draft {
    revision: Revision,
    manifests: Manifests,
    data: Vec<(Digest, Bytes)>,
    policy: Policy,
    /// The rollout that it was drafted against.
    based_on: Option<RevisionId>,
    warnings: Vec<String>,
}

fn pack(bytes: &[u8], data: &mut Vec<(Digest, Bytes)>) -> Data {
    let (digest, packed) = (Digest::of(bytes), compression::compress(bytes));
    let stored_bytes = packed.len();
    data.push((digest, packed.into()));
    Data { digest, bytes: bytes.len(), stored_bytes }
}

fn parse_vars(json: &str) -> Result<Vars, Refusal> {
    if json.len() > MAX_VARS_BYTES {
        return Err(
            Refused::TooLarge.because(format!("the variables have at most {} MiB; give fewer", MAX_VARS_BYTES / MIB))
        );
    }
    // The parser's own words would quote a value.
    let shape = "vars must be a JSON object that gives each cluster's name an object of texts";
    let vars: Vars = serde_json::from_str(json).map_err(|_| Refusal::invalid(shape))?;
    let size = |row: &BTreeMap<String, String>| row.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
    match vars.iter().find(|(_, row)| size(row) > MAX_CLUSTER_VARS_BYTES) {
        None => Ok(vars),
        Some((cluster, _)) => Err(Refused::TooLarge.because(format!(
            "the variables of {cluster} have more than {} KiB; put what is large in the objects",
            MAX_CLUSTER_VARS_BYTES / KIB
        ))),
    }
}

fn check_namespace(namespace: &str) -> Result<(), Refusal> {
    let is_inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=63).contains(&namespace.len())
        && namespace.chars().all(is_inner)
        && namespace.trim_matches('-') == namespace
    {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "\"{namespace}\" is not a namespace; use up to 63 lower-case letters, digits and '-'"
    )))
}

async fn compute<T: Send + 'static>(work: impl FnOnce() -> Result<T, Refusal> + Send + 'static) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Refusal::not_leader())?
}

impl Apps {
    /// Also returns the clusters that the app targets.
    pub async fn apply(&self, caller: &Caller, new: NewApp) -> Result<(Applied, Vec<ClusterName>), Refusal> {
        let (name, is_dry_run, yes) = (new.name.clone(), new.dry_run, new.yes);
        self.follow_all();
        let draft = self.draft(caller, new).await?;
        let targets = self.survey(&draft.revision.grant).await;
        let names = Vec::from_iter(targets.iter().map(|(cluster, _)| cluster.clone()));
        let (draft, warnings) =
            compute(move || check_values(&draft, &targets).map(|warnings| (draft, warnings))).await?;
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

    async fn draft(&self, caller: &Caller, new: NewApp) -> Result<Draft, Refusal> {
        let NewApp { name, manifests, source, targets, namespace, vars, drift, adopt, rollout, .. } = new;
        let (last, policy, based_on) = {
            let state = self.shared.state.lock();
            let app = state.apps.get(&name).filter(|app| !app.is_gone());
            app.map(|app| app.check_change(&name, caller, &state.sites)).transpose()?;
            let kept = app.filter(|app| !app.rollout.head().is_deleted);
            let policy = kept.map(|app| app.record.policy.clone()).unwrap_or_default();
            // A rollback does not undo what was last given, such as a new password.
            (
                kept.and_then(|app| app.record.revisions.values().next_back().cloned()),
                policy,
                app.map(|app| app.current().id),
            )
        };
        let policy = policy_with(policy, rollout)?;
        let kept_targets = last.as_ref().map(|last| last.grant.targets.clone());
        let targets = targets.or(kept_targets.clone()).unwrap_or_default();
        if targets.selector()?.names.is_some_and(|list| list.exact().contains("root")) {
            return Err(Refusal::invalid(
                "the root's own cluster takes no apps; `cluster import` it under another name",
            ));
        }
        // Targets that were right once stay right when a cluster that they name is removed.
        if kept_targets.as_ref() != Some(&targets) {
            self.registry.select(caller, &targets)?;
        }
        let namespace = namespace.or(last.as_ref().map(|last| last.namespace.clone())).unwrap_or("default".into());
        check_namespace(&namespace)?;
        let rights = self.rights_of(&caller.name).filter(|rights| rights.role == caller.role);
        let rights =
            rights.ok_or_else(|| Refused::Unauthenticated.because("your rights have just changed; try again"))?;
        let (grant, author) = (Grant::new(&caller.name, rights, targets), caller.name.clone());
        let drift = drift.or(last.as_ref().map(|last| last.drift)).unwrap_or_default();
        // Another operator could write them into any object, and read them there.
        let kept_vars = last.filter(|last| caller.role == Role::Admin || last.author == caller.name);
        compute(move || {
            let mut reader = Reader::default();
            reader.read(SOURCE, &manifests).map_err(Refusal::invalid)?;
            let warnings = reader.warnings().to_vec();
            let manifests = reader.finish(SOURCE, &namespace).map_err(Refusal::invalid)?;
            let mut data = Vec::new();
            let objects = pack(&manifests.encode(), &mut data);
            let var_values = match vars {
                Some(json) => Arc::new(parse_vars(&json)?),
                None => kept_vars.map(|last| last.var_values).unwrap_or_default(),
            };
            let vars = serde_json::to_vec(&var_values)
                .ok()
                .filter(|_| !var_values.is_empty())
                .map(|json| pack(&json, &mut data));
            let revision = Revision {
                id: RevisionId { number: 0, id: u64::from_le_bytes(random()) },
                author,
                created: Timestamp::now(),
                source: source.as_deref().map(text::line),
                objects,
                object_count: manifests.len(),
                placeholders: manifests.placeholders(),
                vars,
                namespace,
                drift,
                adopt,
                grant,
                state: None,
                cause: None,
                was_completed: false,
                var_values,
            };
            Ok(Draft { revision, manifests, data, policy, based_on, warnings })
        })
        .await
    }

    /// The clusters that a grant reaches, each with its labels unless it takes no apps.
    async fn survey(&self, grant: &Grant) -> Vec<(ClusterName, Option<Arc<Labels>>)> {
        let mut heard = self.shared.heard.subscribe();
        let (targets, mut unheard) = {
            let state = &mut *self.shared.state.lock();
            let reached = state.sites.iter().filter(|(name, site)| grant.reaches(name, &site.facts.labels));
            let targets = Vec::from_iter(reached.map(|(name, _)| name.clone()));
            let is_unheard = |name: &&ClusterName| {
                state.sites[*name].facts.presence == Presence::Online && !state.sites[*name].is_heard()
            };
            let unheard = Vec::from_iter(targets.iter().filter(is_unheard).cloned());
            unheard.iter().for_each(|name| state.ask(name));
            (targets, unheard)
        };
        self.wake_sites();
        let all_heard = heard.wait_for(|()| {
            let state = self.shared.state.lock();
            while unheard.pop_if(|name| state.sites.get(name).is_none_or(|site| site.is_heard())).is_some() {}
            unheard.is_empty()
        });
        let _ = tokio::time::timeout(SURVEY_DEADLINE, async { all_heard.await.is_ok() }).await;
        let state = self.shared.state.lock();
        let labels = |name: &ClusterName| {
            state.sites.get(name).filter(|it| it.obstacle().is_none()).map(|it| it.facts.labels.clone())
        };
        targets.into_iter().map(|name| (name.clone(), labels(&name))).collect()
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
                    compute(move || Ok(new.manifests.diff(&new.revision.namespace, &manifests, &namespace))).await?,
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

/// Refuses a value that is missing, and warns of rows that no target has.
fn check_values(draft: &Draft, targets: &[(ClusterName, Option<Arc<Labels>>)]) -> Result<Vec<String>, Refusal> {
    let check = draft.manifests.checker();
    let able = targets.iter().filter_map(|(cluster, labels)| Some((cluster, labels.as_ref()?)));
    let mut faults = able.filter_map(|(cluster, labels)| check(&draft.revision.values(cluster, labels)).err());
    if let Some(first) = faults.next() {
        let others = Some(faults.count())
            .filter(|count| *count > 0)
            .map(|count| format!(" (other clusters with such a fault: {count})"));
        return Err(Refusal::invalid(format!("{first}{}", others.unwrap_or_default())));
    }
    let targeted = BTreeSet::from_iter(targets.iter().map(|(cluster, _)| cluster));
    let unused =
        Vec::from_iter(draft.revision.var_values.keys().filter(|cluster| !targeted.contains(cluster)).cloned());
    Ok(Vec::from_iter(
        (!unused.is_empty())
            .then(|| format!("the variables have rows for {}, which the app does not target now", name_some(&unused))),
    ))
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
