//! The handlers for releases and upgrades.

use axum::response::Response;
use http::StatusCode;

use super::{
    extract::{ApiCall, Json, Param, Query},
    response::json,
    types::{AppQuery, Confirmation, NewRelease, NewUpgrade, UpgradeStatus},
};
use crate::{
    fleet::{Refusal, upgrades::no_upgrade},
    message::ClusterName,
};

pub async fn add_release(call: ApiCall, Json(new): Json<NewRelease>) -> Result<Response, Refusal> {
    let release = call.fleet.upgrades.add_release(&call.caller, new).await?;
    call.audit.detail(format!("{} ({})", release.id, release.version));
    Ok(json(&release))
}

pub async fn list_releases(call: ApiCall) -> Response {
    json(&call.fleet.upgrades.releases())
}

pub async fn remove_release(call: ApiCall, Param(release): Param<String>) -> Result<StatusCode, Refusal> {
    call.fleet.upgrades.remove_release(&release).await.map(|()| StatusCode::NO_CONTENT)
}

fn audited(call: &ApiCall, (status, clusters): (UpgradeStatus, Vec<ClusterName>)) -> Response {
    call.audit.detail(format!("{} ({})", status.revision, status.version));
    call.audit.clusters(&clusters);
    json(&status)
}

pub async fn start(call: ApiCall, Json(new): Json<NewUpgrade>) -> Result<Response, Refusal> {
    let names = call.select(&new.targets)?;
    let status = call.fleet.upgrades.start_upgrade(&call.caller, new, &names).await?;
    Ok(audited(&call, (status, names)))
}

pub async fn status(call: ApiCall, Query(query): Query<AppQuery>) -> Result<Response, Refusal> {
    Ok(json(&call.fleet.upgrades.status(&query).ok_or_else(no_upgrade)?))
}

pub async fn pause(call: ApiCall) -> Result<Response, Refusal> {
    Ok(audited(&call, call.fleet.upgrades.pause(&call.caller).await?))
}

pub async fn promote(call: ApiCall) -> Result<Response, Refusal> {
    Ok(audited(&call, call.fleet.upgrades.promote().await?))
}

pub async fn resume(call: ApiCall, Json(Confirmation { yes }): Json<Confirmation>) -> Result<Response, Refusal> {
    Ok(audited(&call, call.fleet.upgrades.resume(yes).await?))
}

pub async fn roll_back(call: ApiCall) -> Result<Response, Refusal> {
    Ok(audited(&call, call.fleet.upgrades.roll_back(&call.caller).await?))
}
