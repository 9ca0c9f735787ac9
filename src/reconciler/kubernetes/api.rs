//! Calls to the API server, with objects as plain JSON.

use std::time::Duration;

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use http::{Method, Request, header};
use http_body_util::{BodyExt, Limited};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    failure::{Cause, Failure, Result},
    fields::MANAGER,
    json::{text, uid},
};
use crate::{limits::MIB, message::payload::Impersonation, shim::Kube};

/// For all of a cluster's apps together. Each call takes a connection, and more make a small API server no faster.
const MAX_CALLS: usize = 8;
/// Longer than the 30 s that a webhook may take, so that the server names one that hangs.
const CALL_TIMEOUT: Duration = Duration::from_secs(40);
const MAX_ANSWER_BYTES: usize = 32 * MIB;
const PAGE_ITEMS: usize = 50;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
const JSON: &str = "application/json";
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub struct Connection {
    pub kube: Kube,
    calls: Semaphore,
}

/// A connection, as one user.
#[derive(Clone, Copy)]
pub struct Api<'a> {
    connection: &'a Connection,
    user: Option<&'a Impersonation>,
}

/// Where an object is, or would be.
#[derive(Clone)]
pub struct Address {
    /// The path of the list that holds it.
    pub collection: String,
    /// `None` for a kind that has no namespaces.
    pub namespace: Option<String>,
    pub name: String,
    /// Such as `Deployment shop/till`.
    pub title: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Real,
    DryRun,
}

impl Address {
    /// `base` is the path of the group and version, such as `/apis/apps/v1`.
    pub fn new(base: &str, plural: &str, kind: &str, namespace: Option<&str>, name: &str) -> Self {
        let title = namespace.map_or_else(|| format!("{kind} {name}"), |it| format!("{kind} {it}/{name}"));
        let collection = collection(base, plural, namespace);
        Self { collection, namespace: namespace.map(Into::into), name: name.into(), title }
    }

    pub fn of_pod(namespace: &str, name: &str) -> Self {
        Self::new("/api/v1", "pods", "Pod", Some(namespace), name)
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection, encode(&self.name))
    }
}

pub fn collection(base: &str, plural: &str, namespace: Option<&str>) -> String {
    let within = namespace.map(|it| format!("/namespaces/{}", encode(it))).unwrap_or_default();
    format!("{base}{within}/{}", encode(plural))
}

fn encode(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// Works on a few items at a time, and gives the results in the items' order.
pub fn concurrently<'a, T: Sync, R: Send + 'a>(
    items: &'a [T],
    work: impl Fn(&'a T) -> BoxFuture<'a, R> + Send + 'a,
) -> BoxStream<'a, (&'a T, R)> {
    stream::iter(items).map(move |item| work(item).map(move |result| (item, result))).buffered(MAX_CALLS).boxed()
}

impl Connection {
    pub fn new(kube: Kube) -> Self {
        Self { kube, calls: Semaphore::new(MAX_CALLS) }
    }

    pub fn acting_as<'a>(&'a self, user: Option<&'a Impersonation>) -> Api<'a> {
        Api { connection: self, user }
    }
}

impl Api<'_> {
    pub async fn get(self, at: &Address) -> Result<Option<Value>> {
        self.get_path(&at.title, &at.path()).await
    }

    pub async fn get_path(self, subject: &str, path: &str) -> Result<Option<Value>> {
        match self.call(subject, Method::GET, path, JSON, None).await {
            Err(failure) if failure.cause == Cause::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// Hands over one item at a time, so that a long list is never whole in memory.
    pub async fn list(self, subject: &str, list: List<'_>, each: &mut (dyn FnMut(Value) + Send)) -> Result<()> {
        let (accept, labels) = (if list.only_metadata { ONLY_METADATA } else { JSON }, encode(list.labels).to_string());
        let mut next = String::new();
        loop {
            let path = format!("{}?limit={PAGE_ITEMS}&labelSelector={labels}&continue={next}", list.collection);
            let mut page = self.call(subject, Method::GET, &path, accept, None).await?;
            next = encode(text(&page["metadata"]["continue"])).to_string();
            if let Some(Value::Array(items)) = page.get_mut("items").map(Value::take) {
                items.into_iter().for_each(&mut *each);
            }
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    /// Server-side apply, which takes the fields from whoever has them.
    pub async fn apply(self, at: &Address, manager: &str, object: &Value, effect: Effect) -> Result<Value> {
        let path = format!("{}?force=true&{}", at.path(), write_options(manager, effect));
        self.call(&at.title, Method::PATCH, &path, JSON, Some(("application/apply-patch+yaml", object))).await
    }

    pub async fn create(self, at: &Address, object: &Value, effect: Effect) -> Result<Value> {
        let path = format!("{}?{}", at.collection, write_options(MANAGER, effect));
        self.call(&at.title, Method::POST, &path, JSON, Some((JSON, object))).await
    }

    pub async fn patch_metadata(self, at: &Address, metadata: Value) -> Result<Value> {
        let (path, patch) = (format!("{}?fieldManager={MANAGER}", at.path()), json!({"metadata": metadata}));
        self.call(&at.title, Method::PATCH, &path, JSON, Some(("application/merge-patch+json", &patch))).await
    }

    /// Deletes `live` and what it has made, but no later object of its name. Says whether finalizers may hold it.
    pub async fn delete(self, at: &Address, live: &Value) -> Result<bool> {
        let options = json!({"preconditions": {"uid": uid(live)}, "propagationPolicy": "Background"});
        match self.call(&at.title, Method::DELETE, &at.path(), JSON, Some((JSON, &options))).await {
            Err(failure) if matches!(failure.cause, Cause::NotFound | Cause::Conflict) => Ok(false),
            other => other.map(|answer| answer["kind"] != "Status"),
        }
    }

    pub async fn wait_until_gone(self, at: &Address, old_uid: &str) -> Result<()> {
        while self.get(at).await?.is_some_and(|live| uid(&live) == old_uid) {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    /// The API server's time in Unix seconds, which may be far from the site's.
    pub async fn now(self) -> Option<i64> {
        let request = Request::get("/version").body(Bytes::new()).ok()?;
        let (head, _) = self.exchange(request).await.ok()?;
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(head.headers.get(header::DATE)?);
        Some(date.ok()?.as_second())
    }

    async fn call(
        self,
        subject: &str,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value> {
        let request = Request::builder().method(method).uri(path).header(header::ACCEPT, accept);
        let request = match body {
            Some((kind, body)) => request.header(header::CONTENT_TYPE, kind).body(encode_body(body)),
            None => request.body(Bytes::new()),
        };
        let request = request.map_err(|error| Failure::new(Cause::Other, subject, error))?;
        let unavailable = |text: String| Failure::new(Cause::Unavailable, subject, text);
        let (head, body) = self.exchange(request).await.map_err(unavailable)?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match head.status.as_u16() {
            200..300 if answer.is_object() => Ok(answer),
            200..300 => Err(unavailable("the API server's answer is not JSON".into())),
            code => Err(Failure::of_status(subject, code, &answer, self.user)),
        }
    }

    async fn exchange(self, request: Request<Bytes>) -> std::result::Result<(http::response::Parts, Bytes), String> {
        let _permit = self.connection.calls.acquire().await;
        let exchange = Box::pin(async {
            let response = self.connection.kube.call(request, self.user).await;
            let (head, body) = response.map_err(|reason| reason.to_string())?.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
            Ok((head, body.map_err(|error| format!("the API server broke off its answer: {error}"))?.to_bytes()))
        });
        let late = |_| Err(format!("the API server gave no answer in {} s", CALL_TIMEOUT.as_secs()));
        tokio::time::timeout(CALL_TIMEOUT, exchange).await.unwrap_or_else(late)
    }
}

#[derive(Clone, Copy, Default)]
pub struct List<'a> {
    pub collection: &'a str,
    /// A label selector. Empty is all.
    pub labels: &'a str,
    pub only_metadata: bool,
}

fn write_options(manager: &str, effect: Effect) -> String {
    let dry_run = if effect == Effect::DryRun { "&dryRun=All" } else { "" };
    format!("fieldManager={manager}&fieldValidation=Strict{dry_run}")
}

/// The server reads an apply as YAML, which refuses or folds some characters that JSON leaves bare.
fn encode_body(body: &Value) -> Bytes {
    let is_special =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let json = body.to_string();
    if !json.contains(is_special) {
        return json.into();
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_special(c) { escaped.push_str(&format!("\\u{:04x}", u32::from(c))) } else { escaped.push(c) }
    }
    escaped.into()
}
