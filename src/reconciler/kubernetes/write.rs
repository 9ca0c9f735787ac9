//! Writes one object: checks whose it is, applies it, and where that is allowed deletes it to make it anew.

use serde_json::{Value, json};

use super::{
    api::{Address, Effect},
    context::Context,
    desired::{Desired, Purpose},
    failure::{Cause, Failure, Result, if_visible},
    fields::{self, FieldSet},
    health,
    json::{annotation, is_terminating, set, uid},
    marks,
    object::{LEFT_BY, Object, owner},
    own,
};

/// How often a write is tried when the object changes between reading and writing.
const ATTEMPTS: usize = 5;

enum Step {
    Done(Option<Value>),
    /// The object with this UID is being deleted, and must be written again when it is gone.
    Deleted(String),
}

/// Gives the object as it then is. `None` if it is not to exist, or in a dry run if it would be made anew.
pub async fn put(cx: &Context<'_>, object: &Object<'_>, effect: Effect) -> Result<Option<Value>> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        let at = cx.locate(object).await?;
        match attempt(cx, object, &at, effect).await {
            Ok(Step::Done(live)) => return Ok(live),
            Ok(Step::Deleted(_)) if attempts >= ATTEMPTS => {
                return Err(Failure::new(Cause::Unavailable, &at.title, "something else keeps making it anew"));
            }
            Ok(Step::Deleted(uid)) => {
                cx.journal.note_waiting(format!("{}: is being deleted, and will then be made anew", at.title));
                cx.api.wait_until_gone(&at, &uid).await?;
            }
            Err(failure) if failure.cause == Cause::Conflict && attempts < ATTEMPTS => {}
            // Its definition may have been deleted or changed since the kind was looked up.
            Err(failure) if failure.cause == Cause::NotFound && !failure.says("namespaces \"") && attempts == 1 => {
                cx.cluster.discovery.forget(&object.id.api_version);
            }
            Err(failure) => return Err(failure),
        }
    }
}

async fn attempt(cx: &Context<'_>, object: &Object<'_>, at: &Address, effect: Effect) -> Result<Step> {
    let _lock = if effect == Effect::Real { Some(cx.cluster.lock(at).await) } else { None };
    let Some(live) = cx.api.get(at).await? else {
        if cx.has_run(object) {
            return Ok(Step::Done(None));
        }
        let desired = marked(cx, object, Desired::new(cx, object, at));
        return cx.api.apply(at, &desired.manager, &desired.body, effect).await.map(|it| Step::Done(Some(it)));
    };
    if is_terminating(&live) {
        return Ok(if effect == Effect::Real { Step::Deleted(uid(&live).into()) } else { Step::Done(None) });
    }
    let is_adoption = check_owner(cx, object, at, &live)?;
    let desired = marked(cx, object, Desired::over(cx, object, at, &live, Purpose::Revision).await?);
    if adds_nothing_to_namespace(object, &desired, &live) {
        return Ok(Step::Done(Some(live)));
    }
    let must_run_again = match object.kind() {
        "Job" | "Pod" => health::has_failed(&live) || (object.is_hook() && !marks::is_marked(cx.app, object, &live)),
        _ => false,
    };
    if !must_run_again {
        // The fields of whoever made it become the app's, or no later revision could remove one.
        let edits = if is_adoption && effect == Effect::Real { desired.hand_edits(&live) } else { FieldSet::default() };
        match replace_edits(cx, at, &live, &desired, &edits, effect).await {
            Err(failure) if failure.cause == Cause::Immutable && object.may_be_recreated() => {}
            other => return other.map(|(live, _)| Step::Done(Some(live))),
        }
    }
    check_replacement(cx, object, at, &live).await?;
    if effect == Effect::DryRun {
        return Ok(Step::Done(None));
    }
    cx.api.delete(at, &live).await?;
    Ok(Step::Deleted(uid(&live).into()))
}

fn marked(cx: &Context<'_>, object: &Object<'_>, mut desired: Desired) -> Desired {
    if object.is_hook() {
        set(&mut desired.body, &["metadata", "annotations", marks::MARK], marks::mark(cx.app, object));
    }
    desired
}

/// Says whether the app takes the object over.
fn check_owner(cx: &Context<'_>, object: &Object<'_>, at: &Address, live: &Value) -> Result<bool> {
    let refuse = |text: String| Err(Failure::new(Cause::Other, &at.title, text));
    match owner(live) {
        _ if cx.owns(live) || object.kind() == "Namespace" => Ok(false),
        Some(other) => refuse(format!("belongs to the app {other}; take it out of one of the two apps")),
        None if annotation(live, LEFT_BY) == cx.app.app.as_str() => Ok(false),
        None if cx.app.adopt => Ok(true),
        None => refuse("exists, and belongs to no app; give --adopt to take it over".into()),
    }
}

/// So that an app may list a Namespace that exists, even if its user may not change Namespaces.
pub fn adds_nothing_to_namespace(object: &Object<'_>, desired: &Desired, live: &Value) -> bool {
    fn is_within(part: &Value, whole: &Value) -> bool {
        match part {
            Value::Object(part) => part.iter().all(|(key, value)| is_within(value, &whole[key])),
            part => part.is_null() || part == whole,
        }
    }
    object.kind() == "Namespace"
        && is_within(&desired.body, live)
        && fields::applied_by(live, &desired.manager).0.is_empty()
}

/// Applies the object, and removes those of `edits` that it lacks. Also says whether they could be removed.
pub async fn replace_edits(
    cx: &Context<'_>,
    at: &Address,
    live: &Value,
    desired: &Desired,
    edits: &FieldSet,
    effect: Effect,
) -> Result<(Value, bool)> {
    if edits.0.is_empty() {
        return Ok((cx.api.apply(at, &desired.manager, &desired.body, effect).await?, true));
    }
    let set_managers = |before: &Value, managers: &Value| {
        let version = &before["metadata"]["resourceVersion"];
        json!({"resourceVersion": version, "managedFields": managers})
    };
    let after = |before: &Value| {
        let mut body = desired.body.clone();
        if let Some(version) = body.pointer_mut("/metadata/resourceVersion") {
            *version = before["metadata"]["resourceVersion"].clone();
        }
        body
    };
    let managers = fields::take_over(live, &desired.manager, edits);
    let taken = cx.api.patch_metadata(at, set_managers(live, &managers)).await?;
    match cx.api.apply(at, &desired.manager, &after(&taken), effect).await {
        // Some cannot be removed, such as a claim's volume. Were they to stay the app's, every later apply would fail.
        Err(failure) if matches!(failure.cause, Cause::Immutable | Cause::Invalid) => {
            let restored = cx.api.patch_metadata(at, set_managers(&taken, &live["metadata"]["managedFields"])).await?;
            Ok((cx.api.apply(at, &desired.manager, &after(&restored), effect).await?, false))
        }
        other => other.map(|live| (live, true)),
    }
}

/// Nothing is deleted unless the server would take the new object: the refusal of a change may also hide a typo.
pub async fn check_replacement(cx: &Context<'_>, object: &Object<'_>, at: &Address, live: &Value) -> Result<()> {
    if own::is_needed(cx, live).await? {
        let text = "would have to be deleted and made anew, but this site's own controller needs it; use a new name";
        return Err(Failure::new(Cause::Other, &at.title, text));
    }
    let body = Desired::new(cx, object, at).body;
    match cx.api.create(at, &body, Effect::DryRun).await {
        // The server looks at the name last. The old object also still holds its share of a quota, and its ports.
        Err(failure) if failure.cause == Cause::Conflict => Ok(()),
        Err(failure)
            if ["exceeded quota", "already allocated", "support dry run"].iter().any(|it| failure.says(it)) =>
        {
            Ok(())
        }
        other => other.map(drop),
    }
}

/// Makes the app's namespace if it is missing.
pub async fn ensure_namespace(cx: &Context<'_>, effect: Effect) -> Result<()> {
    let at = Address::new("/api/v1", "namespaces", "Namespace", None, &cx.app.namespace);
    // A user who may not look cannot make it either, but may have rights within it.
    if !matches!(if_visible(cx.api.get(&at).await)?, Some(None)) {
        return Ok(());
    }
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": at.name}});
    match cx.api.create(&at, &namespace, effect).await {
        Err(failure) if failure.cause == Cause::Conflict => Ok(()),
        other => other.map(drop),
    }
}
