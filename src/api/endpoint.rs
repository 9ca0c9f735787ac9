//! One row of the route table, and what its handler is given.

use std::time::Duration;

use axum::{body::Body, response::Response};
use futures::future::BoxFuture;
use http::{
    HeaderValue, Method, Request, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use http_body::Body as _;
use http_body_util::BodyExt;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};

use super::types::{Role, Targets};
use crate::{
    fleet::{Audit, Caller, Fleet, Refusal, Refused},
    limits::{KIB, MAX_REQUEST_BODY_BYTES, MIB},
    message::ClusterName,
};

pub const JSON: &str = "application/json";
/// JSON may spend six bytes on one of a request's body.
const MAX_JSON_BYTES: usize = 6 * MAX_REQUEST_BODY_BYTES + 16 * MIB;
/// A value of three bytes takes ten times that once it is parsed.
const MAX_JSON_VALUES: usize = 200_000;
/// This much of a body is not counted, so that a user whose uploads fill their share can still make ordinary calls.
const UNCOUNTED_BYTES: usize = 16 * KIB;
/// The longest pause in a body that is read whole.
const BODY_PAUSE: Duration = Duration::from_secs(30);

type Handler = fn(Call) -> BoxFuture<'static, Result<Response, Refusal>>;
pub type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

pub struct Endpoint {
    /// `None` takes any.
    pub(super) method: Option<Method>,
    pub(super) path: String,
    /// The least role that may call it.
    pub(super) role: Role,
    /// Its name in the audit trail, the metrics and the OpenAPI document.
    pub(super) action: &'static str,
    pub(super) summary: &'static str,
    pub(super) handler: Handler,
    pub(super) query: Option<SchemaOf>,
    /// Whether it also takes the method `QUERY`, for [`Call::long_targets`].
    has_targets: bool,
    pub(super) body: Option<SchemaOf>,
    pub(super) status: StatusCode,
    /// The media type of a reply that has a body, and its schema if it has one.
    pub(super) reply: Option<(&'static str, Option<SchemaOf>)>,
}

impl Endpoint {
    pub fn new(
        method: Method,
        path: impl Into<String>,
        role: Role,
        action: &'static str,
        summary: &'static str,
        handler: Handler,
    ) -> Self {
        let status = if method == Method::DELETE { StatusCode::NO_CONTENT } else { StatusCode::OK };
        let (method, path) = (Some(method), path.into());
        Self {
            method,
            path,
            role,
            action,
            summary,
            handler,
            query: None,
            has_targets: false,
            body: None,
            status,
            reply: None,
        }
    }

    pub fn any_method(self) -> Self {
        Self { method: None, ..self }
    }

    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub fn query_with_targets<T: JsonSchema>(self) -> Self {
        Self { has_targets: true, ..self.query::<T>() }
    }

    pub(super) fn takes(&self, method: &Method) -> bool {
        self.method.as_ref().is_none_or(|own| own == method) || (self.has_targets && method == Method::QUERY)
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn gives<T: JsonSchema>(self) -> Self {
        self.gives_as(JSON, Some(SchemaGenerator::subschema_for::<T>))
    }

    /// For a reply that is not one JSON value.
    pub fn gives_as(self, media_type: &'static str, schema: Option<SchemaOf>) -> Self {
        Self { status: StatusCode::OK, reply: Some((media_type, schema)), ..self }
    }

    /// For a route that answers 101, and then carries bytes.
    pub fn upgrades(self) -> Self {
        Self { status: StatusCode::SWITCHING_PROTOCOLS, ..self }
    }
}

/// A call whose caller is authenticated and has the endpoint's role.
pub struct Call {
    pub fleet: Fleet,
    pub caller: Caller,
    pub audit: Audit,
    pub request: Request<Body>,
    pub(super) params: Vec<(String, String)>,
}

impl Call {
    /// The decoded value of `{name}` in the endpoint's path.
    pub fn param(&self, name: &str) -> &str {
        self.params.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    /// The clusters that `targets` select. The audit entry gets them, or if they are refused, those that they name.
    pub fn select(&self, targets: &Targets) -> Result<Vec<ClusterName>, Refusal> {
        let selected = self.fleet.select(&self.caller, targets);
        match &selected {
            Ok(names) => self.audit.clusters(names),
            Err(_) => self.audit.listed(targets.clusters.as_deref().unwrap_or_default()),
        }
        selected
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let query = axum::extract::Query::try_from_uri(self.request.uri()).map_err(|error| {
            let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
            Refusal::invalid(format!("the query is wrong: {cause}; see /v1/openapi.json"))
        });
        query.map(|query| query.0)
    }

    /// The method `QUERY` has its query in the body. This gives the `clusters` and the `labels` in it, which may be too
    /// long for a URL, and leaves the rest for [`Call::query`].
    pub async fn long_targets(&mut self) -> Result<Targets, Refusal> {
        let mut targets = Targets::default();
        if self.request.method() != Method::QUERY {
            return Ok(targets);
        }
        let body = read(std::mem::take(self.request.body_mut()), &self.fleet, &self.caller).await?;
        let mut rest = form_urlencoded::Serializer::new(String::new());
        let in_url = self.request.uri().query().unwrap_or_default().as_bytes();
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
        self.audit.listed(targets.clusters.as_deref().unwrap_or_default());
        let too_long = |_| Refused::TooLarge.because("beside its clusters and labels, a query has at most 64 KiB");
        *self.request.uri_mut() =
            format!("{}?{}", self.request.uri().path(), rest.finish()).parse().map_err(too_long)?;
        Ok(targets)
    }

    /// Reads the body, whatever type it is said to have. An empty one is `{}`.
    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        let bytes = read(std::mem::take(self.request.body_mut()), &self.fleet, &self.caller).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if has_too_many_values(text) {
            return Err(Refused::TooLarge.because(format!("a call takes at most {MAX_JSON_VALUES} values; send fewer")));
        }
        serde_json::from_slice(if text.is_empty() { b"{}" } else { text }).map_err(|error| {
            // The parser's words may quote the body, so the audit trail gets none of them.
            self.audit.end("the body is not the JSON that the route takes");
            Refusal::invalid(body_fault(&error))
        })
    }
}

/// A bad name or duration was typed by a person, who may have written no JSON, and its own error has the remedy. A
/// body of the wrong shape is a programmer's mistake.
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
    // Most calls are too short to need a look.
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

async fn read(mut body: Body, fleet: &Fleet, caller: &Caller) -> Result<Vec<u8>, Refusal> {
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
            let permit = permit.get_or_insert_with(|| fleet.budgets().uploads.empty_permit(&caller.owner()));
            permit.try_grow(counted - permit.amount())?;
        }
        match tokio::time::timeout(BODY_PAUSE, body.frame()).await {
            Ok(None) => return Ok(bytes),
            Ok(Some(Ok(frame))) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Ok(Some(Err(_))) | Err(_) => return Err(Refusal::invalid("the body broke off; send it again, whole")),
        }
    }
}

pub fn json(value: &impl Serialize) -> Response {
    let mut text = serde_json::to_vec(value).expect("the API's types have only text keys");
    text.push(b'\n');
    typed(JSON, text.into())
}

pub fn typed(media_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// For a refusal that had no effect and will soon pass. Client-go tries ten more times, and 20 s outlast the default
/// lease of a leader that has died.
pub fn ask_to_retry(response: &mut Response) {
    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("2"));
}

pub fn no_content() -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}
