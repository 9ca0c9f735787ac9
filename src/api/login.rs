//! The routes of single sign-on, which need no credentials. The caller keeps the state of a flow, and the root none.

use axum::response::Response;
use http::StatusCode;

use super::{
    extract::{ApiCall, Json},
    response::json,
    types::{LoginSecret, NewBrowserFlow, NewLogin, SignedIn},
};
use crate::{fleet::Refusal, identity::Peer};

pub async fn begin_browser(call: ApiCall, Json(asked): Json<NewBrowserFlow>) -> Result<Response, Refusal> {
    let (provider, _permit) = call.fleet.access.provider().await?;
    Ok(json(&provider.begin_browser(&asked.redirect_uri).await?))
}

pub async fn begin_device(call: ApiCall) -> Result<Response, Refusal> {
    let (provider, _permit) = call.fleet.access.provider().await?;
    Ok(json(&provider.begin_device().await?))
}

/// These routes are routine, so that polling and renewals stay out of the audit trail. This is for what belongs there.
fn record(call: &ApiCall, code: StatusCode, outcome: &str) {
    let entry = call.audit.another();
    entry.end(outcome);
    entry.replied(code.as_u16());
}

pub async fn sign_in(call: &ApiCall, asked: NewLogin) -> Result<(SignedIn, Peer), Refusal> {
    call.audit.detail(match asked {
        NewLogin::Browser { .. } => "with a browser",
        NewLogin::DeviceCode(_) => "with a device code",
        NewLogin::IdToken(_) => "with an ID token",
    });
    let (signed_in, peer) = call.fleet.access.sign_in(asked, |name| call.audit.user(name)).await?;
    record(call, StatusCode::OK, &format!("signed in as {}", signed_in.renewal.role));
    Ok((signed_in, peer))
}

pub async fn login(call: ApiCall, Json(asked): Json<NewLogin>) -> Result<Response, Refusal> {
    Ok(json(&sign_in(&call, asked).await?.0))
}

fn find(call: &ApiCall, secret: &str) -> Result<String, Refusal> {
    let (id, user) = call.fleet.access.find_login(secret)?;
    call.audit.user(&user);
    Ok(id)
}

pub async fn renew(call: ApiCall, Json(asked): Json<LoginSecret>) -> Result<Response, Refusal> {
    Ok(json(&call.fleet.access.renew(&find(&call, &asked.secret)?, asked.id_token).await?))
}

pub async fn logout(call: ApiCall, Json(asked): Json<LoginSecret>) -> Result<StatusCode, Refusal> {
    call.fleet.access.log_out(&find(&call, &asked.secret)?).await?;
    record(&call, StatusCode::NO_CONTENT, "signed out");
    Ok(StatusCode::NO_CONTENT)
}
