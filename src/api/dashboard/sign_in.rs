//! How a browser proves who it is: first with a link or the identity provider's code, then with a session, and always
//! from the dashboard's own page.

use std::sync::Arc;

use axum::{
    Extension,
    extract::FromRequestParts,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, StatusCode, header, request::Parts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::sessions::{BrowserSession, LINK_TTL, SESSION_TTL, SessionSecret, Sessions};
use crate::{
    api::{
        connection::ConnectionInfo,
        extract::{ApiCall, Json},
        login,
        response::json,
        route::BrowserCredential,
        types::{NewLogin, Timestamp},
    },
    fleet::{Refusal, Refused},
    net::Address,
};

/// POST gives a [`Link`].
pub const LINKS: &str = "/v1/dashboard/links";
const REMEDY: &str = "run `clustercontroller ui` for a new link";

/// Signs one browser in as the caller, once.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Link {
    /// To be opened on the address of the root that gave it.
    pub path: String,
    pub expires: Timestamp,
    /// With `--api-cert`, an address at which a browser trusts the root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub server: Option<Address>,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Refuses cross-site requests (CSRF). It applies to client certificates too, as a browser presents its certificate
/// whichever page made the request.
pub fn check_origin(headers: &HeaderMap) -> Result<(), Refusal> {
    let own_site = text(headers, "sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"));
    let host = text(headers, "host").unwrap_or_default();
    let own_origin = text(headers, "origin").is_none_or(|origin| origin.strip_prefix("https://") == Some(host));
    // Websocket clients such as kubectl send an arbitrary `Origin`, so an upgrade's counts only if it is a browser's.
    let is_program = headers.contains_key(header::UPGRADE)
        && !text(headers, "user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"));
    if own_site && (own_origin || is_program) {
        return Ok(());
    }
    Err(Refused::Forbidden.because("the call comes from a page of another site; use the root's own dashboard"))
}

/// Checks the sign-in link or session in `headers` against what the route accepts. `None` if they hold neither.
pub fn identify(
    sessions: &Sessions,
    accepted: Option<BrowserCredential>,
    headers: &HeaderMap,
) -> Option<Result<BrowserSession, Refusal>> {
    let (scheme, secret) = text(headers, "authorization")?.split_once(' ')?;
    let refuse = |cause: &str| Refused::Unauthenticated.because(format!("{cause}; {REMEDY}"));
    Some(match scheme {
        "Link" if accepted == Some(BrowserCredential::SignInLink) => check_origin(headers)
            .and_then(|()| sessions.redeem(secret).ok_or_else(|| refuse("this link has been used, or has run out"))),
        "Session" if accepted == Some(BrowserCredential::Session) => session_secret(headers, secret)
            .and_then(|secret| sessions.find(&secret))
            .ok_or_else(|| refuse("the session has ended, or the root has restarted")),
        "Link" | "Session" => Err(Refused::Unauthenticated
            .because("this route is closed to the dashboard's sessions; call it with a client certificate")),
        _ => return None,
    })
}

/// The name includes the port, because browsers share cookies between ports and one host may serve two fleets.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, "host").and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    format!("__Host-clustercontroller-{}", port.unwrap_or(443))
}

fn session_secret(headers: &HeaderMap, key: &str) -> Option<SessionSecret> {
    let name = cookie_name(headers);
    let pairs = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    // Other programs on the host set cookies too, which need not be text.
    let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    pairs.find(|(found, _)| *found == name).map(|(_, cookie)| SessionSecret { cookie: cookie.into(), key: key.into() })
}

fn with_cookie(mut response: Response, headers: &HeaderMap, value: &str, seconds: u64) -> Response {
    let name = cookie_name(headers);
    let cookie = format!("{name}={value}; Max-Age={seconds}; Path=/; Secure; HttpOnly; SameSite=Strict");
    response.headers_mut().insert(header::SET_COOKIE, HeaderValue::try_from(cookie).expect("each part is ASCII"));
    response
}

impl FromRequestParts<ApiCall> for BrowserSession {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, _: &ApiCall) -> Result<Self, Refusal> {
        let only_browsers = || Refusal::invalid(format!("this route is for the dashboard's own page; {REMEDY}"));
        head.extensions.remove().ok_or_else(only_browsers)
    }
}

pub async fn create_link(
    call: ApiCall,
    connection: Extension<Arc<ConnectionInfo>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    // A URL's fragment is not sent to servers, so fetching the link for a preview neither redeems nor logs the code.
    let path = format!("/#/sign-in/{}", connection.sessions.create_link(connection.peer.clone()?));
    let server = connection.public_certificate.as_ref().and_then(|certificate| {
        let dialled = Address::with_default_port(text(&headers, "host")?, 443).ok()?;
        let known = [&dialled, call.fleet.access.api_address()].into_iter().find(|it| certificate.holds(it.host()));
        known.cloned().or_else(|| Address::with_default_port(&certificate.first_host()?, dialled.port()).ok())
    });
    Ok(json(&Link { path, expires: Timestamp::now().plus(LINK_TTL), server }))
}

fn hand_over(SessionSecret { cookie, key }: SessionSecret, headers: &HeaderMap) -> Response {
    with_cookie(json(&json!({ "key": key })), headers, &cookie, SESSION_TTL.as_secs())
}

pub async fn sign_in(connection: Extension<Arc<ConnectionInfo>>, link: BrowserSession, headers: HeaderMap) -> Response {
    hand_over(connection.sessions.begin(link.peer), &headers)
}

/// Whether the page is to offer single sign-on.
pub async fn offer(call: ApiCall) -> Response {
    json(&json!({ "singleSignOn": call.fleet.access.has_sso() }))
}

pub async fn login(
    call: ApiCall,
    connection: Extension<Arc<ConnectionInfo>>,
    headers: HeaderMap,
    Json(asked): Json<NewLogin>,
) -> Result<Response, Refusal> {
    let secret = connection.sessions.begin(login::sign_in(&call, asked).await?.1);
    // Nothing else uses this login, so the root need not keep its refresh token any longer than the session.
    if let Some(session) = connection.sessions.find(&secret) {
        let (access, login) = (call.fleet.access.clone(), session.peer.credential.key.to_hex());
        call.fleet.term.spawn(async move {
            session.ended().await;
            let _ = access.log_out(&login).await;
        });
    }
    Ok(hand_over(secret, &headers))
}

pub async fn sign_out(session: BrowserSession, headers: HeaderMap) -> Response {
    session.sign_out();
    with_cookie(StatusCode::NO_CONTENT.into_response(), &headers, "", 0)
}
