//! The handlers of webhooks. A URL is a secret, so no reply and no audit entry has more of it than its host.

use axum::response::Response;
use http::StatusCode;

use super::{
    extract::{ApiCall, Json, Param},
    response::json,
    types::NewWebhook,
};
use crate::fleet::Refusal;

pub async fn add(call: ApiCall, Json(asked): Json<NewWebhook>) -> Result<Response, Refusal> {
    let added = call.fleet.webhooks.add(asked)?;
    let labels = added.labels.as_ref().map(|labels| format!(" -l {labels}")).unwrap_or_default();
    call.audit.detail(format!(
        "{} at {} --format {} --for {}{labels}",
        added.name,
        added.host,
        added.format.name(),
        added.r#for
    ));
    call.fleet.writer.commit_applied().await.map(|()| json(&added))
}

pub async fn list(call: ApiCall) -> Response {
    json(&call.fleet.webhooks.list())
}

pub async fn test(call: ApiCall, Param(name): Param<String>) -> Result<StatusCode, Refusal> {
    call.fleet.webhooks.test(&name, &call.caller.name).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn remove(call: ApiCall, Param(name): Param<String>) -> Result<StatusCode, Refusal> {
    call.fleet.webhooks.remove(&name)?;
    call.fleet.writer.commit_applied().await.map(|()| StatusCode::NO_CONTENT)
}
