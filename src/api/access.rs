//! The handlers that manage access: tokens, users, groups, the CA, and the audit trail. All are for admins.

use axum::response::Response;
use http::StatusCode;

use super::{
    extract::{ApiCall, Json, Param, Query},
    response::json,
    types::{AuditQuery, NewGroup, NewToken, NewUser, Role, TokenInfo, UserPatch},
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

/// Rights as the flags that give them.
fn flags(role: Option<Role>, labels: Option<&str>, allow: Option<&[String]>) -> String {
    let labels =
        labels.map(|labels| if labels.is_empty() { " --unset labels".into() } else { format!(" -l {labels}") });
    let allow = allow
        .map(|allow| if allow.is_empty() { " --unset allow".into() } else { format!(" --allow {}", allow.join(",")) });
    [role.map(|role| format!(" --role {role}")), labels, allow].into_iter().flatten().collect()
}

/// For a change of rights that is in force.
async fn save_rights(call: &ApiCall) -> Result<(), Refusal> {
    call.fleet.apps.follow_users();
    call.fleet.writer.commit_applied().await
}

pub async fn add_user(call: ApiCall, Json(asked): Json<NewUser>) -> Result<Response, Refusal> {
    let allow = Some(&asked.allow[..]).filter(|allow| !allow.is_empty());
    call.audit.detail(asked.name.clone() + &flags(Some(asked.role), asked.labels.as_deref(), allow));
    let added = call.fleet.access.add_user(asked).await;
    call.fleet.apps.follow_users();
    Ok(json(&added?))
}

pub async fn list_users(call: ApiCall) -> Response {
    json(&call.fleet.access.users())
}

pub async fn change_user(
    call: ApiCall,
    Param(name): Param<String>,
    Json(patch): Json<UserPatch>,
) -> Result<Response, Refusal> {
    call.audit.detail(name.clone() + &flags(patch.role, patch.labels.as_deref(), patch.allow.as_deref()));
    let user = call.fleet.access.change_user(&name, patch)?;
    save_rights(&call).await.map(|()| json(&user))
}

pub async fn remove_user(call: ApiCall, Param(name): Param<String>) -> Result<StatusCode, Refusal> {
    call.fleet.access.remove_user(&name)?;
    save_rights(&call).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn add_group(call: ApiCall, Json(asked): Json<NewGroup>) -> Result<Response, Refusal> {
    call.audit.detail(asked.name.clone() + &flags(Some(asked.role), asked.labels.as_deref(), None));
    let group = call.fleet.access.add_group(asked)?;
    save_rights(&call).await.map(|()| json(&group))
}

pub async fn list_groups(call: ApiCall) -> Response {
    json(&call.fleet.access.groups())
}

pub async fn remove_group(call: ApiCall, Param(name): Param<String>) -> Result<StatusCode, Refusal> {
    call.fleet.access.remove_group(&name)?;
    save_rights(&call).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn list_audit(call: ApiCall, Query(query): Query<AuditQuery>) -> Response {
    json(&call.fleet.audit.search(&query))
}

pub async fn rotate_ca(call: ApiCall) -> Result<Response, Refusal> {
    Ok(json(&call.fleet.registry.rotate_ca().await?))
}
