//! Keeps a site that runs in a pod from cutting itself off with an app that holds its own controller.

use serde_json::Value;

use super::{
    api::{List, collection},
    context::Context,
    controller::{IDENTITY_SECRET, OwnController},
    failure::{Result, if_visible},
    json::name,
    object::{Object, kind_of},
};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub fn is_deployment(cx: &Context<'_>, object: &Object<'_>) -> bool {
    let is_it = |own: &OwnController| object.id.namespace == own.namespace && own.runs_in(object.source);
    object.kind() == "Deployment" && cx.cluster.own.as_ref().is_some_and(is_it)
}

/// Whether the site could not go on without this live object.
pub async fn is_needed(cx: &Context<'_>, live: &Value) -> Result<bool> {
    let Some(own) = &cx.cluster.own else { return Ok(false) };
    let namespace = live["metadata"]["namespace"].as_str();
    let is_here = namespace == Some(&own.namespace);
    Ok(match kind_of(live) {
        "Namespace" => name(live) == own.namespace,
        "Deployment" => is_here && own.runs_in(live),
        "ServiceAccount" => is_here && name(live) == own.account,
        "Secret" => is_here && name(live) == IDENTITY_SECRET,
        "RoleBinding" | "ClusterRoleBinding" => own.is_subject_of(live),
        "Role" => is_bound(cx, own, live, &collection(RBAC, "rolebindings", namespace)).await?,
        "ClusterRole" => {
            is_bound(cx, own, live, &collection(RBAC, "clusterrolebindings", None)).await?
                || is_bound(cx, own, live, &collection(RBAC, "rolebindings", Some(&own.namespace))).await?
        }
        _ => false,
    })
}

/// If neither the site nor the user may list the bindings, it has to be assumed.
async fn is_bound(cx: &Context<'_>, own: &OwnController, role: &Value, collection: &str) -> Result<bool> {
    for api in [cx.cluster.as_site(), cx.api] {
        let mut is_bound = false;
        let mut note = |binding: Value| {
            let bound = &binding["roleRef"];
            is_bound |= bound["kind"] == role["kind"] && bound["name"] == name(role) && own.is_subject_of(&binding);
        };
        if if_visible(api.list("the site's bindings", List { collection, ..List::default() }, &mut note).await)?
            .is_some()
        {
            return Ok(is_bound);
        }
    }
    Ok(true)
}
