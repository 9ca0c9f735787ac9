//! How a browser proves who it is: first with a link, then with a session, and always from the dashboard's own page.

use std::sync::Arc;

use axum::{body::Body, response::Response};
use http::{HeaderMap, HeaderValue, Method, Request, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::sessions::{Guest, Halves, LINK_TTL, SESSION_TTL, Sessions};
use crate::{
    api::{
        endpoint::{Call, Endpoint, json, no_content},
        router::Visitor,
        types::{Role, Timestamp},
    },
    fleet::{Refusal, Refused},
};

/// POST gives a [`Link`].
pub const LINKS: &str = "/v1/dashboard/links";
const SESSION: &str = "/ui/session";
const SIGN_IN: &str = "dashboard.sign_in";
const REMEDY: &str = "run `clustercontroller ui` for a new link";

/// Signs one browser in as the caller, once.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Link {
    /// To be opened on the address of the root that gave it.
    pub path: String,
    pub expires: Timestamp,
}

pub fn link_endpoint() -> Endpoint {
    let summary = "Make a link that signs a browser in to the dashboard, once";
    Endpoint::new(Method::POST, LINKS, Role::Viewer, "dashboard.link", summary, |call| Box::pin(link(call)))
        .gives::<Link>()
}

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::new(Method::POST, SESSION, Role::Viewer, SIGN_IN, "Trade a link for a session", |call| {
            Box::pin(sign_in(call))
        }),
        Endpoint::new(Method::DELETE, SESSION, Role::Viewer, "dashboard.sign_out", "End the session", |call| {
            Box::pin(sign_out(call))
        }),
    ]
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Refuses what a page of another origin makes a browser send. That holds for a client certificate too, which a browser
/// shows to the root whoever asks it to.
pub fn check_origin(headers: &HeaderMap) -> Result<(), Refusal> {
    let own_site = text(headers, "sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"));
    let host = text(headers, "host").unwrap_or_default();
    let own_origin = text(headers, "origin").is_none_or(|origin| origin.strip_prefix("https://") == Some(host));
    // Programs that upgrade to a websocket, as kubectl may, name whatever origin they like. Browsers do not.
    let is_program = headers.contains_key(header::UPGRADE)
        && !text(headers, "user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"));
    if own_site && (own_origin || is_program) {
        return Ok(());
    }
    Err(Refused::Forbidden.because("the call comes from a page of another site; use the root's own dashboard"))
}

/// The holder of the link or session that `request` shows, if it shows one.
pub fn identify(
    sessions: &Sessions,
    endpoint: Option<&Endpoint>,
    request: &Request<Body>,
) -> Option<Result<Guest, Refusal>> {
    let headers = request.headers();
    let (scheme, secret) = text(headers, "authorization")?.split_once(' ')?;
    let refuse = |cause: &str| Refused::Unauthenticated.because(format!("{cause}; {REMEDY}"));
    let signs_in = endpoint.is_some_and(|endpoint| endpoint.action == SIGN_IN);
    Some(match scheme {
        "Link" if signs_in => check_origin(headers)
            .and_then(|()| sessions.redeem(secret).ok_or_else(|| refuse("this link has been used, or has run out"))),
        "Session" if !signs_in && endpoint.is_some_and(super::is_open_to_browsers) => halves(headers, secret)
            .and_then(|halves| sessions.find(&halves))
            .ok_or_else(|| refuse("the session has ended, or the root has restarted")),
        "Link" | "Session" => Err(Refused::Unauthenticated
            .because("this route is closed to the dashboard's sessions; call it with a client certificate")),
        _ => return None,
    })
}

/// Cookies know no ports, and two fleets may be reached on two ports of one host.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, "host").and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    format!("__Host-clustercontroller-{}", port.unwrap_or(443))
}

fn halves(headers: &HeaderMap, key: &str) -> Option<Halves> {
    let name = cookie_name(headers);
    let pairs = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    // Other programs on the host set cookies too, which need not be text.
    let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    pairs.find(|(found, _)| *found == name).map(|(_, cookie)| Halves { cookie: cookie.into(), key: key.into() })
}

fn with_cookie(mut response: Response, call: &Call, value: &str, seconds: u64) -> Response {
    let name = cookie_name(call.request.headers());
    let cookie = format!("{name}={value}; Max-Age={seconds}; Path=/; Secure; HttpOnly; SameSite=Strict");
    response.headers_mut().insert(header::SET_COOKIE, HeaderValue::try_from(cookie).expect("each part is ASCII"));
    response
}

fn visitor(call: &Call) -> &Visitor {
    call.request.extensions().get::<Arc<Visitor>>().expect("the server gives every request its visitor")
}

pub(super) fn guest(call: &Call) -> Result<&Guest, Refusal> {
    let only_browsers = || Refusal::invalid(format!("this route is for the dashboard's own page; {REMEDY}"));
    call.request.extensions().get().ok_or_else(only_browsers)
}

async fn link(call: Call) -> Result<Response, Refusal> {
    let Visitor { sessions, peer, .. } = visitor(&call);
    // A fragment is sent to no server, so fetching the link for a preview neither uses it up nor logs it.
    let path = format!("/#/sign-in/{}", sessions.invite(peer.clone()?));
    Ok(json(&Link { path, expires: Timestamp::now().plus(LINK_TTL) }))
}

async fn sign_in(call: Call) -> Result<Response, Refusal> {
    let Halves { cookie, key } = visitor(&call).sessions.begin(guest(&call)?.peer.clone());
    Ok(with_cookie(json(&json!({ "key": key })), &call, &cookie, SESSION_TTL.as_secs()))
}

async fn sign_out(call: Call) -> Result<Response, Refusal> {
    guest(&call)?.sign_out();
    Ok(with_cookie(no_content(), &call, "", 0))
}
