//! The handlers for registries, and for the images in the sites' mirrors.

use axum::response::Response;
use http::StatusCode;

use super::{
    extract::{ApiCall, Json, LongQuery, Param},
    response::json,
    types::{ImageQuery, NewPull, NewRegistry, Ordered, Targets},
};
use crate::{fleet::Refusal, message::ClusterName, oci::Prefix};

pub async fn add_registry(call: ApiCall, Json(new): Json<NewRegistry>) -> Result<Response, Refusal> {
    let labels = new.labels.as_ref().map(|labels| format!(" -l {labels}"));
    call.audit.detail(format!("{}{}", new.registry, labels.unwrap_or_default()));
    Ok(json(&Box::pin(call.fleet.images.add_registry(new)).await?))
}

pub async fn list_registries(call: ApiCall) -> Response {
    json(&call.fleet.images.registries())
}

pub async fn remove_registry(call: ApiCall, Param(prefix): Param<Prefix>) -> Result<StatusCode, Refusal> {
    call.audit.detail(prefix.to_string());
    call.fleet.images.remove_registry(&prefix).await.map(|()| StatusCode::NO_CONTENT)
}

fn select(call: &ApiCall, NewPull { images, targets }: &NewPull) -> Result<Vec<ClusterName>, Refusal> {
    call.audit.detail(Vec::from_iter(images.iter().map(ToString::to_string)).join(" "));
    call.select(targets)
}

pub async fn pull(call: ApiCall, Json(new): Json<NewPull>) -> Result<Response, Refusal> {
    let clusters = select(&call, &new)?;
    let warnings = Box::pin(call.fleet.images.pull(&new.images, &clusters)).await?;
    Ok(json(&Ordered { clusters, warnings }))
}

pub async fn cancel(call: ApiCall, Json(new): Json<NewPull>) -> Result<Response, Refusal> {
    let clusters = select(&call, &new)?;
    call.fleet.images.cancel(&new.images, &clusters).await?;
    Ok(json(&Ordered { clusters, warnings: Vec::new() }))
}

pub async fn list(call: ApiCall, LongQuery(long, query): LongQuery<ImageQuery>) -> Result<Response, Refusal> {
    let targets = long.or(query.clusters, query.labels, query.all);
    let sites =
        if targets == Targets::default() { call.fleet.images.mirrors(&call.caller) } else { call.select(&targets)? };
    Ok(json(&Box::pin(call.fleet.images.list(&call.caller, sites)).await))
}
