//! An object's health, with what its pods or its storage class add to its own status.

use serde_json::Value;

use super::{
    api::Address,
    context::Context,
    failure::{Result, if_visible},
    health::{Health, Strictness, by_status},
    json::{is_terminating, text},
    object::{kind_of, runs_pods},
    pods,
};

/// Also asks for the object's pods, or a claim's class. The text names the object.
pub async fn check(cx: &Context<'_>, at: &Address, live: &Value, strictness: Strictness) -> Result<Health> {
    let health = match (kind_of(live), by_status(live)) {
        (_, health) if is_terminating(live) => health,
        ("PersistentVolumeClaim", Health::Progressing(_)) if waits_for_consumer(cx, live).await? => Health::Healthy,
        ("Job", Health::Healthy) => Health::Healthy,
        ("Pod", _) if live["status"]["phase"] == "Succeeded" => Health::Healthy,
        (kind, health) if runs_pods(kind) => {
            let must_end = kind == "Pod" && strictness == Strictness::Hook && health == Health::Healthy;
            let health = if must_end { Health::Progressing("is still running".into()) } else { health };
            match (health, pods::check(cx, at, live, strictness).await?) {
                (Health::Failed(own), Health::Troubled(cause)) => Health::Failed(format!("{own}; {cause}")),
                (own, of_pods) => own.or_worse(of_pods),
            }
        }
        (_, health) => health,
    };
    Ok(health.of(&at.title))
}

/// Where the user may not read classes, the claim gets the benefit of the doubt: a pod that uses it tells the truth.
async fn waits_for_consumer(cx: &Context<'_>, claim: &Value) -> Result<bool> {
    let class = text(&claim["spec"]["storageClassName"]);
    if class.is_empty() {
        return Ok(false);
    }
    let at = Address::new("/apis/storage.k8s.io/v1", "storageclasses", "StorageClass", None, class);
    let class = if_visible(cx.api.get(&at).await)?;
    Ok(class.is_none_or(|class| class.is_some_and(|it| it["volumeBindingMode"] == "WaitForFirstConsumer")))
}
