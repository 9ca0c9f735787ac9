//! Helm's install and upgrade hooks, which run once for each revision.

use serde_json::json;

use super::{
    api::Effect,
    context::Context,
    failure::Result,
    json::{annotation, listed},
    marks::KEY_PREFIX,
    object::{HOOK, Object, Phase, Stage, stays},
    own, wait, write,
};
use crate::reconciler::deployer::Occasion;

/// On one ordinary object: the revision whose hooks have all run. It outlasts the site's disk, and deleted hooks.
const ALL_RAN: &str = "clustercontroller/hooks-ran";

/// The hooks of one revision.
pub struct Hooks<'a> {
    objects: &'a [Object<'a>],
    /// `install` or `upgrade`, if they are to run.
    event: Option<&'static str>,
}

pub fn ever_runs(object: &Object<'_>) -> bool {
    ["pre-install", "post-install", "pre-upgrade", "post-upgrade"].iter().any(|event| runs_at(object, event))
}

fn runs_at(object: &Object<'_>, event: &str) -> bool {
    listed(object.source, HOOK).any(|it| it.eq_ignore_ascii_case(event))
}

impl<'a> Hooks<'a> {
    pub async fn due(cx: &Context<'_>, objects: &'a [Object<'a>], occasion: Occasion) -> Result<Self> {
        let mut hooks = Self { objects, event: None };
        if occasion.goes_back() || !objects.iter().any(ever_runs) {
            return Ok(hooks);
        }
        let current = format!("{KEY_PREFIX}{} ", cx.app.digest);
        cx.change_finished(|all| all.retain(|key| !key.starts_with(KEY_PREFIX) || key.starts_with(&current))).await?;
        let live = match hooks.marked_object() {
            Some(object) => cx.api.get(&cx.locate(object).await?).await?.filter(|live| cx.owns(live)),
            None => None,
        };
        hooks.event = match live.as_ref().map_or("", |live| annotation(live, ALL_RAN)) {
            digest if digest == cx.app.digest => None,
            "" if occasion == Occasion::Install => Some("install"),
            _ => Some("upgrade"),
        };
        Ok(hooks)
    }

    /// The object that carries [`ALL_RAN`].
    fn marked_object(&self) -> Option<&'a Object<'a>> {
        let lasts = |it: &&Object<'_>| !it.is_hook() && !matches!(it.kind(), "Job" | "Pod");
        self.objects.iter().filter(lasts).find(|it| !matches!(it.stage, Stage::Definitions | Stage::CustomResources))
    }

    pub async fn run(&self, cx: &Context<'_>, phase: Phase) -> Result<()> {
        let Some(event) = self.event else { return Ok(()) };
        let phase_key = format!("{KEY_PREFIX}{} {}", cx.app.digest, phase.name());
        if !cx.has_finished(&phase_key) {
            let event = format!("{}-{event}", phase.name());
            let hooks = self.objects.iter().filter(|object| runs_at(object, &event));
            let mut hooks = Vec::from_iter(hooks.map(|hook| Object { phase: Some(phase), ..hook.clone() }));
            let weight = |hook: &Object<'_>| annotation(hook.source, "helm.sh/hook-weight").trim().parse().unwrap_or(0);
            hooks.sort_by_cached_key(|hook| -> (i64, _, _) { (weight(hook), hook.stage, hook.id.name.clone()) });
            run_in_order(cx, &hooks).await?;
            cx.change_finished(|finished| _ = finished.insert(phase_key)).await?;
        }
        if let Some(object) = self.marked_object().filter(|it| phase == Phase::Post && !own::is_deployment(cx, it)) {
            cx.api.patch_metadata(&cx.locate(object).await?, json!({"annotations": {ALL_RAN: cx.app.digest}})).await?;
        }
        Ok(())
    }
}

/// As in Helm, those that have succeeded are deleted only at the end, since a later one may need them.
async fn run_in_order(cx: &Context<'_>, hooks: &[Object<'_>]) -> Result<()> {
    for (index, hook) in hooks.iter().enumerate() {
        match run_one(cx, hook).await {
            Err(failure) if !failure.is_transient() => {
                // The hook's own failure is the one to tell.
                let _ = delete_by_policy(cx, &hooks[index..=index], "hook-failed").await;
                let _ = delete_by_policy(cx, &hooks[..index], "hook-succeeded").await;
                return Err(failure);
            }
            other => other?,
        }
    }
    delete_by_policy(cx, hooks, "hook-succeeded").await
}

async fn run_one(cx: &Context<'_>, hook: &Object<'_>) -> Result<()> {
    if cx.has_run(hook) {
        return Ok(());
    }
    write::put(cx, hook, Effect::Real).await?;
    if matches!(hook.kind(), "Job" | "Pod" | "CustomResourceDefinition") {
        wait::until_healthy(cx, vec![hook]).await?;
    }
    let Some(key) = cx.success_key(hook) else { return Ok(()) };
    cx.change_finished(|finished| _ = finished.insert(key)).await
}

async fn delete_by_policy(cx: &Context<'_>, hooks: &[Object<'_>], policy: &str) -> Result<()> {
    for hook in hooks.iter().rev() {
        if !listed(hook.source, "helm.sh/hook-delete-policy").any(|it| it == policy) {
            continue;
        }
        let at = cx.locate(hook).await?;
        let Some(live) = cx.api.get(&at).await? else { continue };
        if cx.owns(&live) && !stays(&live) && !own::is_needed(cx, &live).await? {
            cx.api.delete(&at, &live).await?;
        }
    }
    Ok(())
}
