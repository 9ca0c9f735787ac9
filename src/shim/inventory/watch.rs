//! Lists one kind in pages, and then watches it. One page and one object are in memory at a time.
//!
//! kube's own watcher parses a whole page into objects, which is most of a small site's memory.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, sleep, timeout};

use super::{Shared, extract, ledger::Subject, table::Table};
use crate::{
    limits::MIB,
    message::{
        codec,
        inventory::{Resource, WatchState},
    },
    shim::{Kube, endpoints},
    text,
};

const PAGE_OBJECTS: usize = 200;
/// Of a page, or of one event.
const MAX_JSON_BYTES: usize = 64 * MIB;
/// Longer than the API server's own timeout of a minute.
const CALL_TIMEOUT: Duration = Duration::from_secs(75);
const WATCH_SPAN: Duration = Duration::from_secs(300);
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// An API server that has just started may refuse until it has read its roles, which must not cost the rows.
const DOUBTED_REFUSALS: u32 = 3;

enum Fault {
    Forbidden,
    Expired,
    /// The connection failed in the middle of an answer.
    Broken(String),
    Other(String),
}

impl Fault {
    fn of(code: u64) -> Self {
        match code {
            403 => Self::Forbidden,
            410 => Self::Expired,
            _ => Self::Other(format!("the Kubernetes API answered {code}")),
        }
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Fault> {
    // The parser's own words would quote the object.
    serde_json::from_slice(json).map_err(|_| Fault::Other("the Kubernetes API sent what is not its JSON".into()))
}

/// Appends to `buffer`, and says whether there may be more.
async fn read(body: &mut Incoming, buffer: &mut Vec<u8>, time_limit: Duration) -> Result<bool, Fault> {
    let frame = timeout(time_limit, body.frame()).await;
    let Some(frame) = frame.map_err(|_| Fault::Broken("the Kubernetes API fell silent".into()))? else {
        return Ok(false);
    };
    let frame =
        frame.map_err(|error| Fault::Broken(format!("the Kubernetes API broke off: {}", text::causes(&error))))?;
    buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
    if buffer.len() > MAX_JSON_BYTES {
        return Err(Fault::Other(format!("a page of its objects is over the limit of {} MiB", MAX_JSON_BYTES / MIB)));
    }
    Ok(true)
}

pub struct Watch<'a> {
    kube: &'a Kube,
    shared: &'a Shared,
    subject: Subject,
    /// Whether it follows Endpoints, as the API server is too old for EndpointSlices.
    lacks_slices: bool,
    delay: Duration,
    /// How many more refusals are taken for a passing fault.
    doubts: u32,
    is_failing: bool,
}

impl<'a> Watch<'a> {
    pub fn new(kube: &'a Kube, shared: &'a Shared, subject: Subject) -> Self {
        Self {
            kube,
            shared,
            subject,
            lacks_slices: false,
            delay: FIRST_DELAY,
            doubts: DOUBTED_REFUSALS,
            is_failing: false,
        }
    }

    /// The path of the API, and the name of the objects in it.
    fn source(&self) -> (&'static str, &'static str) {
        match self.subject.resource {
            _ if self.lacks_slices => ("/api/v1", "endpoints"),
            _ if self.subject.slices => (endpoints::SLICES_API, "endpointslices"),
            resource @ Resource::Deployments => ("/apis/apps/v1", resource.name()),
            resource => ("/api/v1", resource.name()),
        }
    }

    fn row(&self, object: &Value) -> Bytes {
        if self.lacks_slices {
            codec::encode(&extract::endpoints(object))
        } else if self.subject.slices {
            codec::encode(&extract::slice(object))
        } else {
            extract::item(self.subject.resource, object).encode()
        }
    }

    pub async fn run(mut self) {
        loop {
            if let Err(fault) = self.follow().await {
                self.report(fault);
                self.back_off().await;
            }
        }
    }

    async fn back_off(&mut self) {
        sleep(self.delay.mul_f32(0.75 + fastrand::f32() / 4.0)).await;
        self.delay = (self.delay * 2).min(MAX_DELAY);
    }

    fn report(&mut self, fault: Fault) {
        let Subject { namespace, .. } = &self.subject;
        let place = namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
        let what = format!("{}{place}", self.source().1);
        let (state, note) = match &fault {
            Fault::Forbidden => (
                if self.doubts == 0 { WatchState::Forbidden } else { WatchState::Failing },
                format!("its account may not list and watch {what}; grant that, or narrow its --inventory"),
            ),
            Fault::Expired => (WatchState::Listing, format!("its watch of {what} expired, and it lists them again")),
            Fault::Broken(cause) | Fault::Other(cause) => {
                (WatchState::Failing, format!("it cannot follow {what}: {cause}"))
            }
        };
        if matches!(fault, Fault::Broken(_) | Fault::Other(_)) {
            self.shared.doubt.notify_one();
        }
        self.doubts = self.doubts.saturating_sub(matches!(fault, Fault::Forbidden).into());
        if self.shared.edit(|ledger| ledger.handle_fault(&self.subject, state, &note)) {
            if matches!(fault, Fault::Expired) {
                tracing::debug!(cluster = %self.shared.name, cause = note, "the inventory is incomplete");
            } else if !std::mem::replace(&mut self.is_failing, true) {
                tracing::warn!(cluster = %self.shared.name, cause = note, "the inventory is incomplete");
            }
        }
    }

    /// Ends well when a new list is due.
    async fn follow(&mut self) -> Result<(), Fault> {
        if self.subject.slices {
            let has_slices = endpoints::has_slices(self.kube).await;
            self.lacks_slices = !has_slices.map_err(|reason| Fault::Other(reason.to_string()))?;
        }
        let (table, mut version) = self.list().await?;
        // A list counts only once it is watched, or an account that may only list would flap.
        let (mut events, listed) = (self.watch(&version).await?, Instant::now());
        self.shared.edit(|ledger| ledger.handle_list(&self.subject, table));
        self.doubts = DOUBTED_REFUSALS;
        if std::mem::take(&mut self.is_failing) {
            tracing::info!(cluster = %self.shared.name, kind = self.source().1, "the inventory is followed again");
        }
        loop {
            let opened = Instant::now();
            let ended = self.take_events(events, &mut version).await;
            let has_lasted = opened.elapsed() >= MAX_DELAY;
            if has_lasted {
                self.delay = FIRST_DELAY;
            }
            // A load balancer cuts quiet connections, which must cost neither a list nor a word to the root.
            if !(has_lasted && matches!(ended, Err(Fault::Broken(_)))) {
                ended?;
            }
            if listed.elapsed() >= WATCH_SPAN && self.shared.ledger.lock().is_capped(&self.subject) {
                return Ok(());
            }
            if !has_lasted {
                self.back_off().await;
            }
            events = self.watch(&version).await?;
        }
    }

    async fn get(&self, query: &[(&str, &str)]) -> Result<Incoming, Fault> {
        let given = query.iter().filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let (api, plural) = self.source();
        let place = self.subject.namespace.as_ref().map(|it| format!("/namespaces/{it}")).unwrap_or_default();
        let request = Request::get(format!("{api}{place}/{plural}?{query}")).header("accept", "application/json");
        let request = request.body(Bytes::new()).map_err(|error| Fault::Other(error.to_string()))?;
        let response = timeout(CALL_TIMEOUT, self.kube.call(request, None)).await;
        let response = response.map_err(|_| Fault::Other("the Kubernetes API gave no answer in time".into()))?;
        let response = response.map_err(|reason| Fault::Other(reason.to_string()))?;
        match response.status() {
            StatusCode::OK => Ok(response.into_body()),
            code => Err(Fault::of(code.as_u16().into())),
        }
    }

    async fn list(&self) -> Result<(Table, String), Fault> {
        let permit = self.shared.budget.as_ref().map(|(budget, owner)| budget.empty_permit(owner));
        let (mut table, mut next, mut buffer) = (Table::new(permit), String::new(), Vec::new());
        loop {
            let mut body = self.get(&[("limit", &PAGE_OBJECTS.to_string()), ("continue", &next)]).await?;
            buffer.clear();
            while read(&mut body, &mut buffer, CALL_TIMEOUT).await? {}
            let Page { metadata, items } = parse(&buffer)?;
            for object in items.unwrap_or_default() {
                let object = parse(object.get().as_bytes())?;
                table.put(&extract::key_of(&object), self.row(&object));
                // Heartbeats and requests share this thread.
                tokio::task::yield_now().await;
            }
            next = metadata["continue"].as_str().unwrap_or_default().to_owned();
            if next.is_empty() || table.is_capped {
                return Ok((table, metadata["resourceVersion"].as_str().unwrap_or_default().to_owned()));
            }
        }
    }

    async fn watch(&self, version: &str) -> Result<Incoming, Fault> {
        let span = WATCH_SPAN.as_secs().to_string();
        self.get(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &span),
            ("resourceVersion", version),
        ])
        .await
    }

    /// Until the watch ends cleanly.
    async fn take_events(&self, mut events: Incoming, version: &mut String) -> Result<(), Fault> {
        let mut buffer = Vec::new();
        loop {
            let unsearched = buffer.len();
            if !read(&mut events, &mut buffer, WATCH_SPAN + CALL_TIMEOUT).await? {
                return Ok(());
            }
            let Some(end) = buffer[unsearched..].iter().rposition(|byte| *byte == b'\n') else { continue };
            let rest = buffer.split_off(unsearched + end + 1);
            for line in buffer.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
                self.take_event(&parse(line)?, version)?;
                tokio::task::yield_now().await;
            }
            buffer = rest;
        }
    }

    fn take_event(&self, event: &Value, version: &mut String) -> Result<(), Fault> {
        let object = &event["object"];
        let set = |row| self.shared.edit(|ledger| ledger.handle_row(&self.subject, &extract::key_of(object), row));
        match event["type"].as_str() {
            Some("ADDED" | "MODIFIED") => set(Some(self.row(object))),
            Some("DELETED") => set(None),
            Some("BOOKMARK") => {}
            _ => return Err(Fault::of(object["code"].as_u64().unwrap_or(500))),
        }
        if let Some(reached) = object["metadata"]["resourceVersion"].as_str() {
            reached.clone_into(version);
        }
        Ok(())
    }
}
