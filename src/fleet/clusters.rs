//! Showing, labelling and removing clusters.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;

use super::{
    Caller, Fleet, Pace, Refusal, Timestamp,
    registry::Enrolled,
    selection::unknown,
    state::State,
    types::{Change, Cluster, ClusterDetail, ClusterPatch, Conflict, Targets},
};
use crate::{
    limits::MAX_LABELS,
    message::{ClusterName, KeyId, Kind, VERSION},
    selector::{Labels, check_label},
};

/// Enough for a few satellite hops, and short enough that one half-dead link does not hold up a listing.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) fn check_labels(labels: &Labels) -> Result<(), Refusal> {
    if labels.len() > MAX_LABELS {
        return Err(Refusal::invalid(format!("a cluster has at most {MAX_LABELS} labels; leave some out")));
    }
    labels.iter().try_for_each(|(key, value)| check_label(key, value)).map_err(Refusal::invalid)
}

fn site(name: &ClusterName) -> Result<(), Refusal> {
    match name.is_root() {
        true => Err(Refusal::invalid("the root has no labels or role to change, and cannot be removed; name a site")),
        false => Ok(()),
    }
}

impl State {
    fn show(&self, caller: &Caller, name: &ClusterName, record: &Enrolled, with_inventory: bool) -> Cluster {
        let mask = |name: &str| self.registry.mask(caller, name).to_owned();
        let summary = || self.inventory.summary(caller, name, record.offline.as_ref().map(|_| record.since));
        Cluster {
            name: name.clone(),
            online: record.offline.is_none(),
            health: self.inventory.health(name, record.offline.as_ref()),
            kubernetes_version: self.inventory.version(name),
            api_error: self.inventory.api_error(name).filter(|_| record.offline.is_none()),
            inventory_error: self.inventory.error(caller, name).filter(|_| record.offline.is_none()),
            inventory: with_inventory.then(summary).flatten(),
            parent: record.parent.as_ref().map(|parent| mask(parent.as_str())),
            path: self.registry.path(name).into_iter().map(|name| mask(name.as_str())).collect(),
            labels: record.labels.clone(),
            version: record.version.clone(),
            since: record.since,
            reason: record.offline.as_ref().map(|reason| self.redact(caller, &reason.to_string())),
            reason_code: record.offline.as_ref().map(|reason| reason.code.label().to_owned()),
            relay: record.relay,
            imported: self.imports.holds(name),
            plain: record.plain,
            address: record.address.clone(),
            conflict: record.conflict.as_ref().map(|it| Conflict { at: it.at, parent: mask(&it.parent) }),
            rtt_millis: None,
            skew_millis: None,
        }
    }
}

impl Fleet {
    /// The root as if it had enrolled when this term began.
    fn root_record(&self) -> Enrolled {
        let certificate = self.0.config.keys.member().certificate();
        let expires = Timestamp::from_unix(Duration::from_secs(certificate.expires));
        Enrolled {
            version: Some(VERSION.to_owned()),
            address: self.0.config.advertise.clone(),
            offline: None,
            ..Enrolled::new(certificate.key.id(), self.0.started, expires)
        }
    }

    pub fn cluster(&self, name: &ClusterName) -> Option<Cluster> {
        self.detail(&Caller::admin(), name).ok().map(|detail| detail.cluster)
    }

    pub fn is_online(&self, name: &ClusterName) -> bool {
        self.0.state.lock().registry.is_online(name)
    }

    /// Changes when the name passes to another cluster.
    pub fn key_of(&self, name: &ClusterName) -> Option<KeyId> {
        self.0.state.lock().registry.get(name).map(|record| record.key)
    }

    /// The root first, then the rest by name. With no targets, all that the caller sees.
    pub fn listed(&self, caller: &Caller, targets: &Targets) -> Result<Vec<ClusterName>, Refusal> {
        if *targets == Targets::default() {
            let mut names = self.names(caller);
            let root = usize::from(names.last().is_some_and(ClusterName::is_root));
            names.rotate_right(root);
            return Ok(names);
        }
        self.0.state.lock().registry.resolve(caller, &targets.selector()?)
    }

    /// Those of `names` that the caller still sees.
    pub fn show(&self, caller: &Caller, names: &[ClusterName], with_inventory: bool) -> Vec<Cluster> {
        let (root_record, state) = (self.root_record(), self.0.state.lock());
        let seen = names.iter().filter(|name| state.registry.shows(caller, name));
        seen.map(|name| state.show(caller, name, state.registry.get(name).unwrap_or(&root_record), with_inventory))
            .collect()
    }

    pub fn detail(&self, caller: &Caller, name: &ClusterName) -> Result<ClusterDetail, Refusal> {
        let root_record = self.root_record();
        let state = self.0.state.lock();
        if !state.registry.shows(caller, name) {
            return Err(unknown(name.as_str()));
        }
        let record = state.registry.get(name).unwrap_or(&root_record);
        let history = record.history.iter().map(|change| Change {
            parent: change.parent.as_ref().map(|parent| state.registry.mask(caller, parent).to_owned()),
            reason: change.reason.as_ref().map(|reason| state.redact(caller, reason)),
            ..*change
        });
        Ok(ClusterDetail {
            cluster: state.show(caller, name, record, true),
            key: if record.plain { String::new() } else { record.key.to_hex() },
            enrolled: record.enrolled,
            certificate_expires: Some(record.expires).filter(|_| !record.plain && !state.imports.holds(name)),
            history: history.collect(),
        })
    }

    /// Fills in the round-trip time and clock skew of those that answer in time.
    pub async fn probe(&self, clusters: &mut [Cluster]) {
        let asked = clusters.iter_mut().filter(|cluster| cluster.online && !cluster.name.is_root());
        let mut asked: BTreeMap<_, _> = asked.map(|it| (it.name.clone(), it)).collect();
        let pace = Pace { timeout: PROBE_TIMEOUT, ..Pace::default() };
        let mut outcomes = self.fan_out(Kind::PROBE, Bytes::new(), asked.keys().cloned().collect(), pace);
        while let Some(outcome) = outcomes.next().await {
            let (Ok(answer), Some(cluster)) = (outcome.result, asked.remove(&outcome.cluster)) else { continue };
            let midway = outcome.asked.plus(outcome.elapsed / 2).unix().as_millis() as i64;
            let clock = str::from_utf8(&answer.body).ok().and_then(|clock| clock.parse::<i64>().ok());
            cluster.rtt_millis = Some(outcome.elapsed.as_micros() as f64 / 1000.0);
            cluster.skew_millis = clock.filter(|_| !cluster.imported).map(|clock| clock.saturating_sub(midway));
        }
    }

    pub async fn patch_cluster(&self, name: &ClusterName, patch: ClusterPatch) -> Result<Cluster, Refusal> {
        site(name)?;
        let cluster = self.change(|state| {
            let before = state.registry.get(name).ok_or_else(|| unknown(name.as_str()))?.clone();
            if patch.relay == Some(true) && state.imports.holds(name) {
                return Err(Refusal::invalid(format!(
                    "{name} is imported, and takes no children; run a controller on it"
                )));
            }
            let mut labels = before.labels.clone();
            for (key, value) in patch.labels {
                check_label(&key, "").map_err(Refusal::invalid)?;
                match value {
                    Some(value) => labels.insert(key, value),
                    None => labels.remove(&key),
                };
            }
            // A token can add labels to a cluster that has the most by then, and that must not bar every change.
            if labels.iter().any(|(key, value)| before.labels.get(key) != Some(value)) {
                check_labels(&labels)?;
            }
            state.users.end_sessions_if(|caller| caller.covers(&before.labels) && !caller.covers(&labels));
            let relay = patch.relay.unwrap_or(before.relay);
            if relay != before.relay {
                state.restate();
            }
            state.registry.set(name, labels.clone(), relay);
            Ok::<_, Refusal>(state.show(&Caller::admin(), name, &Enrolled { labels, relay, ..before }, true))
        })?;
        self.commit_applied().await?;
        Ok(cluster)
    }

    pub async fn remove_cluster(&self, name: &ClusterName) -> Result<(), Refusal> {
        site(name)?;
        self.change(|state| {
            state.registry.get(name).ok_or_else(|| unknown(name.as_str()))?;
            if !state.forget_import(name) {
                state.expel(name, "it was removed", Timestamp::now(), self.0.config.keys.cert_ttl());
            }
            state.registry.remove(name);
            Ok::<_, Refusal>(())
        })?;
        tracing::info!(cluster = %name, "removed a cluster");
        self.commit_applied().await
    }
}
