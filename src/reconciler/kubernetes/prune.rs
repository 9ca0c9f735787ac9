//! Deletes or disowns what an app no longer holds.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};

use super::{
    api::{Address, concurrently},
    context::Context,
    failure::{Cause, Result},
    fields::{self, MANAGER},
    json::{name, uid},
    marks,
    object::{LEFT_BY, OWNER, Object, Stage, group, kind_of, stays},
    own,
};
use crate::reconciler::deployer::ObjectRef;

/// How long the controllers of a later stage get to run their finalizers, before they may be deleted themselves.
const FINALIZER_WAIT: Duration = Duration::from_secs(30);
/// How many Jobs of earlier revisions are remembered, so that a rollback does not run them again.
const EARLIER_JOBS: usize = 256;

/// The objects of the revision, by kind and name.
type Held<'a> = HashMap<(&'a str, &'a str), Vec<&'a Object<'a>>>;

pub async fn run(cx: &Context<'_>, keep_objects: bool) -> Result<()> {
    let objects = Object::all(cx.app);
    let result = release_all(cx, &objects, keep_objects, None).await;
    if objects.is_empty() {
        cx.cluster.findings.take(&cx.app.app);
    }
    result?;
    let jobs = HashSet::<String>::from_iter(objects.iter().filter_map(Object::job_key));
    cx.change_finished(|finished| {
        let is_needed = |key: &String| jobs.contains(key) || key.starts_with(marks::KEY_PREFIX);
        if objects.is_empty() {
            finished.clear();
        } else if finished.iter().filter(|key| !is_needed(key)).count() > EARLIER_JOBS {
            finished.retain(is_needed);
        }
    })
    .await
}

pub async fn webhooks(cx: &Context<'_>) -> Result<()> {
    match release_all(cx, &Object::all(cx.app), false, Some(Stage::Webhooks)).await {
        // They may be those of a revision that was refused for this very lack.
        Err(failure) if failure.cause == Cause::Forbidden => Ok(()),
        other => other,
    }
}

/// One object that cannot be deleted does not keep the others. It stays in the journal, and its failure is returned.
async fn release_all(cx: &Context<'_>, objects: &[Object<'_>], keep_objects: bool, only: Option<Stage>) -> Result<()> {
    let current = BTreeSet::from_iter(objects.iter().map(|object| &object.id));
    let mut stale = Vec::from_iter(cx.journal.owned().objects);
    stale.retain(|id| !current.contains(id) && only.is_none_or(|stage| Stage::of(id) == stage));
    if stale.is_empty() {
        return Ok(());
    }
    stale.sort_by_key(|id| Reverse(Stage::of(id)));
    let mut held = Held::new();
    for object in objects {
        held.entry((&object.id.kind, &object.id.name)).or_default().push(object);
    }
    // With a version that is no longer served, an object that exists would look deleted.
    stale.iter().for_each(|id| cx.cluster.discovery.forget(&id.api_version));

    let (mut released, mut outcome) = (Vec::new(), Ok(()));
    let mut finalizing = Vec::<(Address, String)>::new();
    for stage in Vec::from_iter(stale.chunk_by(|a, b| Stage::of(a) == Stage::of(b))) {
        let all_gone = async {
            for (at, uid) in std::mem::take(&mut finalizing) {
                let _ = cx.api.wait_until_gone(&at, &uid).await;
            }
        };
        let _ = tokio::time::timeout(FINALIZER_WAIT, all_gone).await;
        let mut results = concurrently(stage, |id| release(cx, id, &held, keep_objects).boxed());
        while let Some((id, result)) = results.next().await {
            match result {
                Ok(deleted) => {
                    released.push(id);
                    finalizing.extend(deleted.filter(|_| Stage::of(id) == Stage::CustomResources));
                }
                Err(failure) if failure.cause == Cause::Unavailable => return Err(failure),
                Err(failure) => outcome = outcome.and(Err(failure)),
            }
        }
    }
    let mut owned = cx.journal.owned();
    for id in released {
        owned.objects.remove(id);
    }
    cx.journal.save(owned).await?;
    outcome
}

/// Gives the address and UID of an object that finalizers still hold.
async fn release(
    cx: &Context<'_>,
    id: &ObjectRef,
    held: &Held<'_>,
    keep_objects: bool,
) -> Result<Option<(Address, String)>> {
    let Some(at) = cx.cluster.discovery.locate_in_group(cx.cluster.as_site(), id).await? else { return Ok(None) };
    let _lock = cx.cluster.lock(&at).await;
    let live = match cx.api.get(&at).await {
        // A revision may have been refused because its user lacks this very right. Then nothing was made.
        Err(failure) if failure.cause == Cause::Forbidden => match cx.cluster.as_site().get(&at).await {
            Ok(live) if !live.as_ref().is_some_and(|live| cx.owns(live)) => None,
            _ => return Err(failure),
        },
        other => other?,
    };
    let Some(live) = live.filter(|live| cx.owns(live)) else { return Ok(None) };
    // The same object may be served in several versions and groups.
    for namesake in held.get(&(id.kind.as_str(), id.name.as_str())).into_iter().flatten() {
        let is_there = at.namespace.as_ref().is_none_or(|it| *it == namesake.id.namespace);
        if is_there
            && (group(&namesake.id.api_version) == group(&id.api_version) || has_uid(cx, namesake, &live).await?)
        {
            return Ok(None);
        }
    }
    if keep_objects || stays(&live) || is_namespace_in_use(cx, &live) || own::is_needed(cx, &live).await? {
        let left_by = (!keep_objects).then_some(cx.app.app.as_str());
        let patch = json!({"uid": uid(&live), "labels": {OWNER: null}, "annotations": {LEFT_BY: left_by}});
        return cx.api.patch_metadata(&at, patch).await.map(|_| None);
    }
    Ok(cx.api.delete(&at, &live).await?.then(|| (at.clone(), uid(&live).to_owned())))
}

async fn has_uid(cx: &Context<'_>, object: &Object<'_>, live: &Value) -> Result<bool> {
    let Some(at) = cx.cluster.discovery.locate_in_group(cx.cluster.as_site(), &object.id).await? else {
        return Ok(false);
    };
    Ok(cx.api.get(&at).await?.is_some_and(|it| uid(&it) == uid(live)))
}

/// By this revision, or by another app.
fn is_namespace_in_use(cx: &Context<'_>, live: &Value) -> bool {
    let is_other_app = |manager: &str| {
        manager.strip_prefix(MANAGER).and_then(|it| it.strip_prefix('-')).is_some_and(|app| app != cx.app.app.as_str())
    };
    kind_of(live) == "Namespace"
        && (cx.app.refs().any(|id| id.namespace == name(live))
            || cx.journal.is_shared(name(live))
            || fields::managers(live).iter().any(|it| is_other_app(it.name)))
}
