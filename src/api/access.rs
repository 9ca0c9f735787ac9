//! The handlers that manage access: tokens, users, the CA, and the audit trail. All are for admins.

use axum::response::Response;
use http::StatusCode;

use super::{
    extract::{ApiCall, Json, Param, Query},
    response::json,
    types::{AuditQuery, NewToken, NewUser, TokenInfo},
};
use crate::fleet::Refusal;

pub async fn create_token(call: ApiCall, Json(asked): Json<NewToken>) -> Result<Response, Refusal> {
    call.audit.clusters(asked.name.as_slice());
    let created = call.fleet.registry.create_token(asked).await?;
    let TokenInfo { id, expires, relay, replace, .. } = &created.info;
    let (relay, replace) = (if *relay { " --relay" } else { "" }, if *replace { " --replace" } else { "" });
    call.audit.detail(format!("{id}{relay}{replace} until {expires}"));
    Ok(json(&created))
}

pub async fn list_tokens(call: ApiCall) -> Response {
    json(&call.fleet.registry.tokens())
}

pub async fn delete_token(call: ApiCall, Param(id): Param<String>) -> Result<StatusCode, Refusal> {
    let token = call.fleet.registry.tokens().into_iter().find(|token| token.id == id);
    call.audit.clusters(token.and_then(|token| token.name).as_slice());
    call.fleet.registry.delete_token(&id).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn add_user(call: ApiCall, Json(asked): Json<NewUser>) -> Result<Response, Refusal> {
    let labels = asked.labels.as_ref().map(|labels| format!(" -l {labels}")).unwrap_or_default();
    call.audit.detail(format!("{} --role {}{labels}", asked.name, asked.role));
    let added = call.fleet.access.add_user(asked).await;
    call.fleet.apps.follow_users();
    Ok(json(&added?))
}

pub async fn list_users(call: ApiCall) -> Response {
    json(&call.fleet.access.users())
}

pub async fn remove_user(call: ApiCall, Param(name): Param<String>) -> Result<StatusCode, Refusal> {
    let removed = call.fleet.access.remove_user(&name).await;
    call.fleet.apps.follow_users();
    removed.map(|()| StatusCode::NO_CONTENT)
}

pub async fn list_audit(call: ApiCall, Query(query): Query<AuditQuery>) -> Response {
    json(&call.fleet.audit.search(&query))
}

pub async fn rotate_ca(call: ApiCall) -> Result<Response, Refusal> {
    Ok(json(&call.fleet.registry.rotate_ca().await?))
}
