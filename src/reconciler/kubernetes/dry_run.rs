//! Tries a whole revision, and overlooks the refusals that applying its earlier objects will put right.

use std::collections::HashSet;

use futures::{FutureExt, StreamExt};

use super::{
    api::{Effect, concurrently},
    context::Context,
    failure::{Cause, Failure, Result},
    hooks,
    json::{items, text},
    object::{Object, Stage, group},
    write,
};

/// What a revision brings with it.
#[derive(Default)]
pub struct Provided<'a> {
    /// Each as its API version and kind. An APIService has any kind, which is written as an empty one.
    kinds: HashSet<(String, &'a str)>,
    names: HashSet<&'a str>,
    namespaces: HashSet<&'a str>,
    has_webhooks: bool,
    has_mutating_webhooks: bool,
}

impl<'a> Provided<'a> {
    pub fn by(objects: &'a [Object<'a>]) -> Self {
        let mut provided = Self::default();
        for object in objects {
            let spec = &object.source["spec"];
            let in_group = |version| format!("{}/{}", text(&spec["group"]), text(version));
            provided.names.insert(&object.id.name);
            provided.has_webhooks |= object.stage == Stage::Webhooks || spec["conversion"]["strategy"] == "Webhook";
            match object.kind() {
                "CustomResourceDefinition" => {
                    let served = items(&spec["versions"]).filter(|it| it["served"] == true).map(|it| &it["name"]);
                    let versions = served.chain(spec.get("version"));
                    provided.kinds.extend(versions.map(|it| (in_group(it), text(&spec["names"]["kind"]))));
                }
                "APIService" => _ = provided.kinds.insert((in_group(&spec["version"]), "")),
                "Namespace" => _ = provided.namespaces.insert(&object.id.name),
                "MutatingWebhookConfiguration" => provided.has_mutating_webhooks = true,
                _ => {}
            }
        }
        provided
    }

    pub fn defines(&self, object: &Object<'_>) -> bool {
        ["", object.id.kind.as_str()].iter().any(|kind| self.kinds.contains(&(object.id.api_version.clone(), *kind)))
    }

    /// Whether the object may be taken once the revision's definitions and webhooks are at work.
    pub fn may_cure(&self, object: &Object<'_>, failure: &Failure) -> bool {
        match failure.cause {
            Cause::WebhookDown => self.has_webhooks,
            Cause::UnknownKind | Cause::NotFound | Cause::Unavailable => self.defines(object),
            // A webhook may fill in a field that the schema requires.
            Cause::Invalid => self.has_mutating_webhooks && self.defines(object) && failure.says("Required value"),
            _ => false,
        }
    }

    /// Whether the refusal is for the lack of another object of the revision, such as a binding's role.
    fn has_missing_object(&self, failure: &Failure) -> bool {
        let before = |end: &str| failure.text.split_once(end).and_then(|(start, _)| start.rsplit([' ', '"']).next());
        [before("\" not found"), before(" was found")].into_iter().flatten().any(|name| self.names.contains(name))
    }
}

pub async fn run(cx: &Context<'_>) -> Result<()> {
    let mut objects = Object::all(cx.app);
    objects.retain(|object| !object.is_hook() || hooks::ever_runs(object));
    let provided = Provided::by(&objects);
    check_names(cx, &objects, &provided).await?;
    if needs_namespace(cx, &objects).await {
        write::ensure_namespace(cx, Effect::DryRun).await?;
    }

    // The groups and kinds whose schemas this revision changes.
    let mut redefined = HashSet::new();
    let mut results = concurrently(&objects, |object| try_object(cx, object).boxed());
    while let Some((object, result)) = results.next().await {
        let failure = match result {
            Ok(changes_schema) => {
                let spec = &object.source["spec"];
                redefined.extend(changes_schema.then(|| (text(&spec["group"]), text(&spec["names"]["kind"]))));
                continue;
            }
            Err(failure) => failure,
        };
        let namespace = object.id.namespace.as_str();
        let is_new_namespace = (namespace == cx.app.namespace || provided.namespaces.contains(namespace))
            && failure.says(&format!("namespaces \"{namespace}\" not found"));
        let is_redefined = matches!(failure.cause, Cause::Invalid | Cause::Immutable)
            && redefined.contains(&(group(&object.id.api_version), object.id.kind.as_str()));
        let is_premature = is_new_namespace
            || is_redefined
            || provided.may_cure(object, &failure)
            || provided.has_missing_object(&failure)
            || failure.says("does not support dry run");
        if !is_premature {
            return Err(failure);
        }
    }
    Ok(())
}

/// Says whether it is a CustomResourceDefinition that changes.
async fn try_object(cx: &Context<'_>, object: &Object<'_>) -> Result<bool> {
    let tried = write::put(cx, object, Effect::DryRun).await?;
    if object.kind() != "CustomResourceDefinition" {
        return Ok(false);
    }
    let live = cx.api.get(&cx.locate(object).await?).await?;
    Ok(live.zip(tried).is_none_or(|(live, tried)| live["spec"] != tried["spec"]))
}

/// Finds an unknown kind, and two objects that are one because their kind has no namespaces.
async fn check_names(cx: &Context<'_>, objects: &[Object<'_>], provided: &Provided<'_>) -> Result<()> {
    let mut seen = HashSet::new();
    for object in objects {
        let title = match cx.locate(object).await {
            Ok(at) => at.title,
            Err(failure) if provided.may_cure(object, &failure) => {
                format!("{} {}/{}", object.id.kind, object.id.namespace, object.id.name)
            }
            Err(failure) => return Err(failure),
        };
        if !seen.insert((group(&object.id.api_version), title.clone())) {
            let text = "is in the app twice; rename or remove one";
            return Err(Failure::new(Cause::Invalid, &title, text));
        }
    }
    Ok(())
}

/// Whether an object is in the app's namespace, and the app does not make that itself.
pub async fn needs_namespace(cx: &Context<'_>, objects: &[Object<'_>]) -> bool {
    if objects.iter().any(|it| it.kind() == "Namespace" && it.id.name == cx.app.namespace && !it.is_hook()) {
        return false;
    }
    for object in objects {
        if object.id.namespace == cx.app.namespace && !cx.locate(object).await.is_ok_and(|at| at.namespace.is_none()) {
            return true;
        }
    }
    false
}
