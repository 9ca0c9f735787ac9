//! Checks what `app apply` was given, and makes a revision of it, before anything changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;

use super::{
    Apps,
    records::{Data, Grant, Revision},
    types::{NewApp, Vars},
};
use crate::{
    compression,
    fleet::{
        Caller, Refusal, Refused, Timestamp,
        content::compute_or_refuse,
        rollouts::{Driver, name_some},
        types::Role,
    },
    identity::random,
    limits::{KIB, MIB},
    manifest::{Manifests, Reader},
    message::{ClusterName, content::Digest},
    rollout::{Policy, Presence},
    selector::Labels,
    services::apps::RevisionId,
    text,
};

pub const MAX_VARS_BYTES: usize = 16 * MIB;
pub const MAX_CLUSTER_VARS_BYTES: usize = 64 * KIB;
const SOURCE: &str = "the manifests";
/// How long to wait for sites to say whether they have Kubernetes. Those that take longer are found out later.
const SURVEY_DEADLINE: Duration = Duration::from_secs(3);

/// A revision that has been checked, and has no number yet.
pub struct Draft {
    pub revision: Revision,
    pub manifests: Manifests,
    pub data: Vec<(Digest, Bytes)>,
    pub policy: Policy,
    /// The rollout that it was drafted against.
    pub based_on: Option<RevisionId>,
    pub warnings: Vec<String>,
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

impl Apps {
    pub(super) async fn draft(&self, caller: &Caller, new: NewApp) -> Result<Draft, Refusal> {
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
        let policy = rollout.applied_to(policy)?;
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
        let rights = self.rights_of_caller(caller)?;
        let (grant, author) = (Grant::new(&caller.name, rights, targets), caller.name.clone());
        let drift = drift.or(last.as_ref().map(|last| last.drift)).unwrap_or_default();
        // Another operator could write them into any object, and read them there.
        let kept_vars = last.filter(|last| caller.role == Role::Admin || last.author == caller.name);
        compute_or_refuse(move || {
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
    pub(super) async fn survey(&self, grant: &Grant) -> Vec<(ClusterName, Option<Arc<Labels>>)> {
        let mut heard = self.shared.heard.subscribe();
        let (targets, mut unheard) = {
            let state = &mut *self.shared.state.lock();
            let reached = state.sites.iter().filter(|(name, site)| grant.reaches(name, &site.facts.labels));
            let mut targets = Vec::from_iter(reached.map(|(name, _)| name.clone()));
            targets.sort();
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
}

/// Refuses a value that is missing, and warns of rows that no target has.
pub fn check_values(draft: &Draft, targets: &[(ClusterName, Option<Arc<Labels>>)]) -> Result<Vec<String>, Refusal> {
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
