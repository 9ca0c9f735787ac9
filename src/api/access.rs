//! The routes that decide who gets in: tokens, users, the CA, and the audit trail. All are for admins.

use axum::response::Response;
use http::Method;

use super::{
    endpoint::{Call, Endpoint, json, no_content},
    types::{
        AUDIT, AuditEntry, AuditQuery, CA_ROTATE, CaInfo, CreatedToken, CreatedUser, NewToken, NewUser, Role, TOKENS,
        TokenInfo, USERS, User,
    },
};
use crate::fleet::Refusal;

pub fn endpoints() -> Vec<Endpoint> {
    let route = |method, path: &str, action, summary, handler| {
        Endpoint::new(method, path, Role::Admin, action, summary, handler)
    };
    vec![
        route(Method::POST, TOKENS, "token.create", "Make a join token", |call| Box::pin(create_token(call)))
            .body::<NewToken>()
            .gives::<CreatedToken>(),
        route(Method::GET, TOKENS, "token.list", "List join tokens, without their secrets", |call| {
            Box::pin(async move { Ok(json(&call.fleet.tokens())) })
        })
        .gives::<Vec<TokenInfo>>(),
        route(Method::DELETE, &format!("{TOKENS}/{{id}}"), "token.delete", "Delete a join token", |call| {
            Box::pin(delete_token(call))
        }),
        route(Method::POST, USERS, "user.add", "Add a user, and issue their credentials", |call| {
            Box::pin(add_user(call))
        })
        .body::<NewUser>()
        .gives::<CreatedUser>(),
        route(Method::GET, USERS, "user.list", "List users", |call| {
            Box::pin(async move { Ok(json(&call.fleet.users())) })
        })
        .gives::<Vec<User>>(),
        route(
            Method::DELETE,
            &format!("{USERS}/{{name}}"),
            "user.remove",
            "Remove a user, and end their streams",
            |call| Box::pin(remove_user(call)),
        ),
        route(Method::GET, AUDIT, "audit.list", "Show the latest calls, oldest first", |call| {
            Box::pin(async move { Ok(json(&call.fleet.audit_entries(&call.query()?))) })
        })
        .query::<AuditQuery>()
        .gives::<Vec<AuditEntry>>(),
        route(Method::POST, CA_ROTATE, "ca.rotate", "Replace the fleet's CA", |call| {
            Box::pin(async move { Ok(json(&call.fleet.rotate_ca().await?)) })
        })
        .gives::<CaInfo>(),
    ]
}

async fn create_token(mut call: Call) -> Result<Response, Refusal> {
    let asked: NewToken = call.json().await?;
    call.audit.clusters(asked.name.as_slice());
    let created = call.fleet.create_token(asked).await?;
    let TokenInfo { id, expires, relay, replace, .. } = &created.info;
    let (relay, replace) = (if *relay { " --relay" } else { "" }, if *replace { " --replace" } else { "" });
    call.audit.detail(format!("{id}{relay}{replace} until {expires}"));
    Ok(json(&created))
}

async fn delete_token(call: Call) -> Result<Response, Refusal> {
    let id = call.param("id").to_owned();
    let token = call.fleet.tokens().into_iter().find(|token| token.id == id);
    call.audit.clusters(token.and_then(|token| token.name).as_slice());
    call.fleet.delete_token(&id).await.map(|()| no_content())
}

async fn add_user(mut call: Call) -> Result<Response, Refusal> {
    let asked: NewUser = call.json().await?;
    let labels = asked.labels.as_ref().map(|labels| format!(" -l {labels}")).unwrap_or_default();
    call.audit.detail(format!("{} --role {}{labels}", asked.name, asked.role));
    Ok(json(&call.fleet.add_user(asked).await?))
}

async fn remove_user(call: Call) -> Result<Response, Refusal> {
    let name = call.param("name").to_owned();
    call.fleet.remove_user(&name).await.map(|()| no_content())
}
