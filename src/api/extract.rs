//! The extractors that handlers take. Each rejects with a [`Refusal`], so that every error has the API's format.

use std::{convert::Infallible, error::Error, fmt::Display, str::FromStr, time::Duration};

use axum::{
    body::Body,
    extract::{FromRequest, FromRequestParts, RawPathParams, Request},
};
use http::{Method, Uri, request::Parts};
use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError};
use serde::de::DeserializeOwned;

use super::{connection::UNAUTHENTICATED_BYTES, types::Targets};
use crate::{
    fleet::{Audit, Caller, Fleet, Refusal, Refused},
    limits::{KIB, MAX_REQUEST_BODY_BYTES, MIB},
    message::ClusterName,
};

/// Escaped as `\u0000`, one byte of a request's body takes six bytes of JSON.
const MAX_JSON_BYTES: usize = 6 * MAX_REQUEST_BODY_BYTES + 16 * MIB;
/// Bounds the memory of parsing: a value of three bytes takes about thirty once it is parsed.
const MAX_JSON_VALUES: usize = 200_000;
/// This much of a body is not counted, so that a user whose uploads fill their share can still make ordinary calls.
pub const UNCOUNTED_BYTES: usize = 16 * KIB;
/// How long a client may send nothing in the middle of a body.
const BODY_PAUSE: Duration = Duration::from_secs(30);

/// A call whose user is authenticated and has the route's role. It is the axum state of every handler.
#[derive(Clone)]
pub struct ApiCall {
    pub fleet: Fleet,
    pub caller: Caller,
    pub audit: Audit,
}

impl ApiCall {
    /// Resolves `targets`, and notes the clusters in the audit entry. On a refusal it notes the names as they were given.
    pub fn select(&self, targets: &Targets) -> Result<Vec<ClusterName>, Refusal> {
        let selected = self.fleet.registry.select(&self.caller, targets);
        match &selected {
            Ok(names) => self.audit.clusters(names),
            Err(_) => self.audit.listed(targets.clusters.as_deref().unwrap_or_default()),
        }
        selected
    }
}

impl FromRequestParts<ApiCall> for ApiCall {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, call: &ApiCall) -> Result<Self, Infallible> {
        Ok(call.clone())
    }
}

/// The path's parameter at `INDEX`. It is parsed by `FromStr`, whose errors name the remedy, as serde's do not.
pub struct Param<T, const INDEX: usize = 0>(pub T);

impl<T: FromStr<Err: Display>, const INDEX: usize> FromRequestParts<ApiCall> for Param<T, INDEX> {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, call: &ApiCall) -> Result<Self, Refusal> {
        let not_text = |_| Refusal::invalid("the path is not UTF-8 once it is decoded; correct its % escapes");
        let params = RawPathParams::from_request_parts(head, call).await.map_err(not_text)?;
        params.iter().nth(INDEX).unwrap_or_default().1.parse().map(Self).map_err(Refusal::invalid)
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<ApiCall> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, _: &ApiCall) -> Result<Self, Refusal> {
        parse_query(&head.uri).map(Self)
    }
}

fn parse_query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    axum::extract::Query::try_from_uri(uri).map(|query| query.0).map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        Refusal::invalid(format!("the query is wrong: {cause}; see /v1/openapi.json"))
    })
}

/// The states that a query lists with commas between, each of which is one of `known`.
pub fn words(list: Option<&str>, known: &[&'static str]) -> Result<Vec<&'static str>, Refusal> {
    let word = |given: &str| {
        let found = known.iter().find(|it| **it == given.trim().to_ascii_lowercase().replace(['_', ' '], "-"));
        found
            .copied()
            .ok_or_else(|| Refusal::invalid(format!("\"{given:.80}\" is not a state; use {}", known.join(", "))))
    };
    list.into_iter().flat_map(|list| list.split(',')).map(word).collect()
}

/// A query that may also come in the body, with the method `QUERY`, because a list of clusters can be too long for a
/// URL. With that method, `clusters` and `labels` are in the [`Targets`] and not in the `T`.
pub struct LongQuery<T>(pub Targets, pub T);

impl Targets {
    /// The targets of a [`LongQuery`], with what its parsed query has in their place.
    pub(super) fn or(self, clusters: Option<String>, labels: Option<String>, all: bool) -> Self {
        Self { clusters: self.clusters.or(clusters), labels: self.labels.or(labels), all }
    }
}

impl<T: DeserializeOwned> FromRequest<ApiCall> for LongQuery<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, call: &ApiCall) -> Result<Self, Refusal> {
        let ((head, body), mut targets) = (request.into_parts(), Targets::default());
        if head.method != Method::QUERY {
            return Ok(Self(targets, parse_query(&head.uri)?));
        }
        let body = read(body, call).await?;
        let mut rest = form_urlencoded::Serializer::new(String::new());
        let in_url = head.uri.query().unwrap_or_default().as_bytes();
        for (name, value) in form_urlencoded::parse(in_url).chain(form_urlencoded::parse(&body)) {
            match &*name {
                "clusters" if targets.clusters.is_none() => targets.clusters = Some(value.into()),
                "labels" if targets.labels.is_none() => targets.labels = Some(value.into()),
                "clusters" | "labels" => {
                    return Err(Refusal::invalid(format!("the query has {name} twice; join them")));
                }
                _ => _ = rest.append_pair(&name, &value),
            }
        }
        call.audit.listed(targets.clusters.as_deref().unwrap_or_default());
        let too_long = |_| Refused::TooLarge.because("beside its clusters and labels, a query has at most 64 KiB");
        let uri = format!("{}?{}", head.uri.path(), rest.finish()).parse().map_err(too_long)?;
        Ok(Self(targets, parse_query(&uri)?))
    }
}

/// Unlike `axum::Json`, this ignores the content type, so that `curl -d` works, and reads an empty body as `{}`.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned> FromRequest<ApiCall> for Json<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, call: &ApiCall) -> Result<Self, Refusal> {
        let bytes = read(request.into_body(), call).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if has_too_many_values(text) {
            return Err(Refused::TooLarge.because(format!("a call takes at most {MAX_JSON_VALUES} values; send fewer")));
        }
        serde_json::from_slice(if text.is_empty() { b"{}" } else { text }).map(Self).map_err(|error| {
            // The parser's message may quote a secret from the body, so it stays out of the audit trail.
            call.audit.end("the body is not the JSON that the route takes");
            Refusal::invalid(body_fault(&error))
        })
    }
}

/// A malformed name or duration usually comes from a CLI flag, so its own message is shown, with no mention of JSON.
/// A body of the wrong shape comes from a program, whose author is sent to the OpenAPI document.
fn body_fault(error: &serde_json::Error) -> String {
    // serde has no kinds of error, but every message of its own starts with one of these.
    const SHAPE_FAULTS: [&str; 4] = ["invalid ", "unknown ", "missing ", "duplicate "];
    let text = error.to_string();
    if error.is_data() && !SHAPE_FAULTS.iter().any(|start| text.starts_with(start)) {
        return text.trim_end_matches(&format!(" at line {} column {}", error.line(), error.column())).to_owned();
    }
    format!("the body is not the JSON that this route takes: {text}; see /v1/openapi.json")
}

/// Counts the commas outside strings.
fn has_too_many_values(json: &[u8]) -> bool {
    let (mut commas, mut in_string, mut rest) = (0, false, json);
    // Stops once the rest is too short to reach the limit, which for most bodies is at once.
    while commas + rest.len() >= MAX_JSON_VALUES
        && commas < MAX_JSON_VALUES
        && let [byte, after @ ..] = rest
    {
        rest = after;
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => rest = rest.get(1..).unwrap_or_default(),
            b',' if !in_string => commas += 1,
            _ => {}
        }
    }
    commas >= MAX_JSON_VALUES
}

async fn read(mut body: Body, call: &ApiCall) -> Result<Vec<u8>, Refusal> {
    let (mut bytes, mut permit) = (Vec::new(), None);
    loop {
        if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > MAX_JSON_BYTES as u64 {
            return Err(Refused::TooLarge.because(format!(
                "a call takes at most {} MiB of JSON, and a request's body at most {} MiB; send more through the gateway",
                MAX_JSON_BYTES / MIB,
                MAX_REQUEST_BODY_BYTES / MIB
            )));
        }
        if let Some(counted) = bytes.len().checked_sub(UNCOUNTED_BYTES) {
            let permit = permit.get_or_insert_with(|| call.fleet.budgets.uploads.empty_permit(&call.caller.owner()));
            permit.try_grow(counted - permit.amount())?;
        }
        match tokio::time::timeout(BODY_PAUSE, body.frame()).await {
            Ok(None) => return Ok(bytes),
            Ok(Some(Ok(frame))) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Ok(Some(Err(error))) if error.source().is_some_and(|cause| cause.is::<LengthLimitError>()) => {
                let text =
                    format!("a call without credentials takes at most {} KiB; send less", UNAUTHENTICATED_BYTES / KIB);
                return Err(Refused::TooLarge.because(text));
            }
            Ok(Some(Err(_))) | Err(_) => return Err(Refusal::invalid("the body broke off; send it again, whole")),
        }
    }
}
