//! The handlers for apps and their rollouts.

use axum::response::Response;

use super::{
    extract::{ApiCall, Json, Param, Query},
    response::json,
    types::{AppName, AppQuery, Applied, AppsQuery, Confirmation, DeleteApp, NewApp, RenderQuery, RollBack},
};
use crate::{fleet::Refusal, message::ClusterName};

/// The audit entry names the app also when the call is refused.
async fn audited(
    call: &ApiCall,
    name: &AppName,
    flags: &[(&str, bool)],
    change: impl Future<Output = Result<(Applied, Vec<ClusterName>), Refusal>>,
) -> Result<Response, Refusal> {
    let flags = String::from_iter(flags.iter().filter(|(_, is_given)| *is_given).map(|(flag, _)| format!(" --{flag}")));
    call.audit.detail(format!("{name}{flags}"));
    let (applied, clusters) = Box::pin(change).await?;
    call.audit.detail(format!("{name}{flags}: revision {}", applied.app.revision));
    call.audit.clusters(&clusters);
    Ok(json(&applied))
}

pub async fn apply(call: ApiCall, Json(new): Json<NewApp>) -> Result<Response, Refusal> {
    call.audit.listed(new.targets.as_ref().and_then(|targets| targets.clusters.as_deref()).unwrap_or_default());
    let (name, flags) = (new.name.clone(), [("dry-run", new.dry_run), ("adopt", new.adopt), ("yes", new.yes)]);
    audited(&call, &name, &flags, call.fleet.apps.apply(&call.caller, new)).await
}

pub async fn list(call: ApiCall, Query(query): Query<AppsQuery>) -> Response {
    json(&call.fleet.apps.list(&call.caller, query.cluster.as_ref()))
}

pub async fn status(
    call: ApiCall,
    Param(name): Param<AppName>,
    Query(query): Query<AppQuery>,
) -> Result<Response, Refusal> {
    Ok(json(&call.fleet.apps.status(&name, &call.caller, &query)?))
}

pub async fn history(call: ApiCall, Param(name): Param<AppName>) -> Result<Response, Refusal> {
    Ok(json(&call.fleet.apps.history(&name, &call.caller)?))
}

pub async fn render(
    call: ApiCall,
    Param(name): Param<AppName>,
    Param(cluster): Param<ClusterName, 1>,
    Query(query): Query<RenderQuery>,
) -> Result<Response, Refusal> {
    Ok(json(&Box::pin(call.fleet.apps.render(&name, &call.caller, &cluster, query.revision)).await?))
}

pub async fn pause(call: ApiCall, Param(name): Param<AppName>) -> Result<Response, Refusal> {
    audited(&call, &name, &[], call.fleet.apps.pause(&name, &call.caller)).await
}

pub async fn promote(call: ApiCall, Param(name): Param<AppName>) -> Result<Response, Refusal> {
    audited(&call, &name, &[], call.fleet.apps.promote(&name, &call.caller)).await
}

pub async fn resume(
    call: ApiCall,
    Param(name): Param<AppName>,
    Json(Confirmation { yes }): Json<Confirmation>,
) -> Result<Response, Refusal> {
    audited(&call, &name, &[("yes", yes)], call.fleet.apps.resume(&name, &call.caller, yes)).await
}

pub async fn roll_back(
    call: ApiCall,
    Param(name): Param<AppName>,
    Json(how): Json<RollBack>,
) -> Result<Response, Refusal> {
    audited(&call, &name, &[], call.fleet.apps.roll_back(&name, &call.caller, how)).await
}

pub async fn delete(
    call: ApiCall,
    Param(name): Param<AppName>,
    Query(how): Query<DeleteApp>,
) -> Result<Response, Refusal> {
    let flags = [("keep-objects", how.keep_objects), ("yes", how.yes)];
    audited(&call, &name, &flags, call.fleet.apps.delete(&name, &call.caller, how)).await
}
