//! Looks once at all the objects of a revision, and spends little on those that have not changed.

use std::collections::HashMap;

use futures::{FutureExt, StreamExt};
use serde_json::Value;

use super::{
    api::{Address, Effect, List, concurrently},
    caches::{Finding, Known},
    context::Context,
    drift,
    failure::{Cause, Failure, Result},
    health::{Health, Strictness},
    json::{fingerprint, is_terminating, name, text},
    object::{OWNER, Object, runs_pods},
    readiness, write,
};
use crate::{
    message::app::{Drift, DriftMode},
    reconciler::deployer::Inspection,
};

/// From this many objects of a kind in a namespace, one list of their versions is cheaper than reading each.
const MIN_LISTED: usize = 4;

struct Look {
    key: u64,
    finding: Finding,
    health: Health,
}

pub async fn run(cx: &Context<'_>, mode: DriftMode) -> Result<Inspection> {
    let mut objects = Object::all(cx.app);
    objects.retain(|object| !object.is_hook() && !cx.has_run(object));
    let basis = fingerprint((&cx.app.digest, &cx.app.namespace, mode as u8));
    let known = cx.cluster.findings.take(&cx.app.app);
    let known = if known.basis == basis { known.objects } else { HashMap::new() };
    let versions = if known.is_empty() { HashMap::new() } else { list_versions(cx, &objects).await };

    let (mut found, mut drift, mut worst) = (HashMap::new(), Vec::new(), Health::Healthy);
    for stage in Vec::from_iter(objects.chunk_by(|a, b| a.stage == b.stage)) {
        let mut looks = concurrently(stage, |object| look(cx, object, mode, &known, &versions).boxed());
        while let Some((_, look)) = looks.next().await {
            match look {
                Ok(Look { key, mut finding, health }) => {
                    drift.extend(finding.drift.iter().cloned());
                    finding.drift.retain(|it| !it.repaired);
                    worst = worst
                        .or_worse(health)
                        .or_worse(finding.unrepairable.clone().map_or(Health::Healthy, Health::Troubled));
                    found.insert(key, finding);
                }
                // It is changing this moment, and the next inspection will see the result.
                Err(failure) if failure.cause == Cause::Conflict => {}
                // No answer says nothing about health. But what has been repaired so far must still be told.
                Err(failure) if failure.cause == Cause::Unavailable => {
                    if !drift.iter().any(|it| it.repaired) {
                        return Err(failure);
                    }
                }
                Err(failure) => worst = worst.or_worse(Health::Troubled(failure.text)),
            }
        }
    }
    cx.cluster.findings.put(&cx.app.app, Known { basis, objects: found });
    Ok(Inspection { unhealthy: worst.cause(), drift })
}

/// Fingerprints of the `resourceVersion`s of those objects that are worth listing, by their keys.
async fn list_versions(cx: &Context<'_>, objects: &[Object<'_>]) -> HashMap<u64, u64> {
    let mut counts = HashMap::<String, usize>::new();
    for object in objects {
        if let (false, Ok(at)) = (runs_pods(object.kind()), cx.locate(object).await) {
            // A definition can be a megabyte long.
            let weight = if object.kind() == "CustomResourceDefinition" { MIN_LISTED } else { 1 };
            *counts.entry(at.collection).or_default() += weight;
        }
    }
    counts.retain(|_, count| *count >= MIN_LISTED);
    let (mut versions, labels) = (HashMap::new(), format!("{OWNER}={}", cx.app.app));
    for collection in counts.keys() {
        let mut note = |item: Value| _ = versions.insert(fingerprint((collection, name(&item))), version_of(&item));
        let list = List { collection, labels: &labels, only_metadata: true };
        // Without the list, each object is read, and that names any fault.
        let _ = cx.api.list(collection, list, &mut note).await;
    }
    versions
}

async fn look(
    cx: &Context<'_>,
    object: &Object<'_>,
    mode: DriftMode,
    known: &HashMap<u64, Finding>,
    versions: &HashMap<u64, u64>,
) -> Result<Look> {
    let at = cx.locate(object).await?;
    let key = fingerprint((&at.collection, &at.name));
    let mut finding = known.get(&key).cloned().unwrap_or_default();
    if finding.version.is_some() && finding.version == versions.get(&key).copied() {
        return Ok(Look { key, finding, health: Health::Healthy });
    }
    let Some(mut live) = cx.api.get(&at).await? else { return Ok(missing(cx, object, &at, mode, key).await) };

    let content = content_of(&live);
    if mode != DriftMode::Off && finding.content != Some(content) && !is_terminating(&live) {
        let outcome = drift::check(cx, object, &at, &live, mode == DriftMode::Repair).await?;
        live = outcome.repaired.unwrap_or(live);
        // Rights, quotas and webhooks change without the object, so most failures are worth another try.
        let is_settled = outcome.failure.as_ref().is_none_or(|it| it.cause == Cause::Immutable);
        let content = is_settled.then(|| content_of(&live));
        finding =
            Finding { version: None, content, drift: outcome.drift, unrepairable: outcome.failure.map(unrepairable) };
    }
    let health = readiness::check(cx, &at, &live, Strictness::Routine).await?;
    let is_settled = health == Health::Healthy && (mode == DriftMode::Off || finding.content.is_some());
    finding.version = is_settled.then(|| version_of(&live));
    Ok(Look { key, finding, health })
}

async fn missing(cx: &Context<'_>, object: &Object<'_>, at: &Address, mode: DriftMode, key: u64) -> Look {
    let mut finding = Finding::default();
    if mode == DriftMode::Repair {
        finding.unrepairable = make_anew(cx, object, at).await.err().map(unrepairable);
    }
    let repaired = mode == DriftMode::Repair && finding.unrepairable.is_none();
    if mode != DriftMode::Off {
        finding.drift.push(Drift { object: at.title.clone(), field: None, manager: None, repaired });
    }
    let is_down = runs_pods(object.kind()) && mode != DriftMode::Repair;
    Look {
        key,
        finding,
        health: if is_down { Health::Troubled("was deleted".into()).of(&at.title) } else { Health::Healthy },
    }
}

async fn make_anew(cx: &Context<'_>, object: &Object<'_>, at: &Address) -> Result<()> {
    if at.namespace.as_ref() == Some(&cx.app.namespace) {
        write::ensure_namespace(cx, Effect::Real).await?;
    }
    write::put(cx, object, Effect::Real).await.map(drop)
}

fn unrepairable(failure: Failure) -> String {
    format!("cannot repair {}", failure.text)
}

fn version_of(live: &Value) -> u64 {
    fingerprint(text(&live["metadata"]["resourceVersion"]))
}

fn content_of(live: &Value) -> u64 {
    let without = |map: &Value, left_out: [&str; 2]| {
        let entries = map.as_object().into_iter().flatten();
        fingerprint(Vec::from_iter(entries.filter(|(key, _)| !left_out.contains(&key.as_str()))))
    };
    fingerprint((
        without(live, ["status", "metadata"]),
        without(&live["metadata"], ["resourceVersion", "managedFields"]),
    ))
}
