//! Finds and repairs the drift of one object.
//!
//! The API server says what an apply would make of the object, so defaults, units and webhooks cause no false alarm.
//! `managedFields` says who has changed a field, and which fields people have added.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    api::{Address, Effect},
    context::Context,
    desired::{Desired, Purpose},
    failure::{Cause, Failure, Result},
    fields::{self, FieldSet, Path},
    object::{Object, owner},
    write,
};
use crate::message::app::Drift;

/// Of one object. More would tell nobody anything new.
const MAX_FIELDS: usize = 10;
/// `kubectl apply` keeps its own copy of the object here.
const LAST_APPLIED: &str = "f:kubectl.kubernetes.io/last-applied-configuration";

#[derive(Default)]
pub struct Outcome {
    pub drift: Vec<Drift>,
    /// The object after its repair.
    pub repaired: Option<Value>,
    /// Why it could not be repaired.
    pub failure: Option<Failure>,
}

pub async fn check(cx: &Context<'_>, object: &Object<'_>, at: &Address, live: &Value, repair: bool) -> Result<Outcome> {
    if let Some(other) = owner(live).filter(|_| !cx.owns(live) && object.kind() != "Namespace") {
        return Err(Failure::new(Cause::Other, &at.title, format!("now belongs to the app {other}")));
    }
    let desired = Desired::over(cx, object, at, live, Purpose::Repair).await?;
    let entry = |path: &[String], manager: Option<&str>, repaired| Drift {
        object: at.title.clone(),
        field: Some(fields::show(path)),
        manager: manager.map(Into::into),
        repaired,
    };
    let ceded = desired.ceded.iter().take(MAX_FIELDS).map(|(path, controller)| entry(path, Some(controller), false));
    let mut outcome = Outcome { drift: ceded.collect(), ..Outcome::default() };
    if write::adds_nothing_to_namespace(object, &desired, live) {
        return Ok(outcome);
    }
    let edits = desired.hand_edits(live);
    let applied = match cx.api.apply(at, &desired.manager, &desired.body, Effect::DryRun).await {
        // An added field may clash with one of the app's, and then the edits are all there is to go by.
        Err(failure) if matches!(failure.cause, Cause::Invalid | Cause::Immutable) && !edits.0.is_empty() => None,
        Err(failure) if failure.says("does not support dry run") => None,
        other => Some(other?),
    };
    let found = differences(live, applied.as_ref(), &desired.manager, &edits);
    if found.is_empty() {
        return Ok(outcome);
    }

    let mut edits_are_gone = false;
    if repair {
        let _lock = cx.cluster.lock(at).await;
        match write::replace_edits(cx, at, live, &desired, &edits, Effect::Real).await {
            Ok((live, is_whole)) => (outcome.repaired, edits_are_gone) = (Some(live), is_whole),
            Err(failure) if failure.cause == Cause::Conflict => return Err(failure),
            Err(failure) => outcome.failure = Some(failure),
        }
    }
    if object.may_be_recreated() && outcome.failure.as_ref().is_some_and(|it| it.cause == Cause::Immutable) {
        write::check_replacement(cx, object, at, live).await?;
        cx.api.delete(at, live).await?;
        // If finalizers hold it, a later inspection finds it missing.
        if cx.api.get(at).await?.is_none() {
            (outcome.repaired, edits_are_gone) = (write::put(cx, object, Effect::Real).await?, true);
        }
        outcome.failure = None;
    }
    let managers = fields::managers(live);
    for (path, is_added) in found.iter().take(MAX_FIELDS) {
        let manager = managers.iter().find(|it| it.name != desired.manager && it.fields.touches(path));
        let repaired = outcome.repaired.is_some() && (edits_are_gone || !is_added);
        outcome.drift.push(entry(path, manager.map(|it| it.name), repaired));
    }
    Ok(outcome)
}

/// The fields that differ, each with whether it was added. An item of a list that came or went counts as one.
fn differences(live: &Value, applied: Option<&Value>, manager: &str, edits: &FieldSet) -> BTreeMap<Path, bool> {
    let had = fields::applied_by(live, manager);
    let has = applied.map_or_else(|| had.clone(), |applied| fields::applied_by(applied, manager));
    let up_to_item = |path: &Path, is_whole: &dyn Fn(&[String]) -> bool| {
        let end = (1..path.len()).find(|end| !path[end - 1].starts_with("f:") && is_whole(&path[..*end]));
        path[..end.unwrap_or(path.len())].to_vec()
    };
    let mut found = BTreeMap::new();
    if let Some(applied) = applied {
        let value = |object, path: &[String]| fields::find(object, path).map(|(_, value)| value);
        for path in has.leaves().into_iter().chain(had.leaves()) {
            if value(live, path) != value(applied, path) {
                found.insert(up_to_item(path, &|item| value(live, item).is_none()), false);
            }
        }
    }
    for path in edits.leaves() {
        if !has.touches(path)
            && path.last().is_some_and(|step| step != LAST_APPLIED)
            && fields::find(live, path).is_some()
        {
            found.insert(up_to_item(path, &|item| !has.touches(item)), true);
        }
    }
    found
}
