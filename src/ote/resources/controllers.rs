//! Runs each `ClusterController` as a queued task, and copies the task's results into its status.
//!
//! The task's id is the object's UID, and submitting a known id changes nothing. That is what runs an object once,
//! however many leaders see it. A task is forgotten after days, and by then its object is too old to be run.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    runtime::watcher::Event,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

use super::{
    Backoff, Objects,
    definitions::{ClusterControllerSpec, Results},
    status,
};
use crate::{
    fleet::{
        Caller, Fleet, Refusal, Refused, Timestamp,
        dispatch::check_request,
        tasks::{Submission, TaskId},
    },
    limits::MIB,
    message::{ClusterName, payload::Request},
    ote::selector,
    selector::{Labels, Selector},
    store::objects,
    text,
};

/// As with OTE-Stack, an older object is not started. It is also how long one waits for clusters that are offline.
const FRESH_FOR: Duration = Duration::from_secs(3600);
const TIMEOUT: Duration = Duration::from_secs(30);
/// Each status is over a megabyte at worst.
const STATUSES_AT_ONCE: usize = 4;
/// Lets results gather, as every write sends the whole status.
const BETWEEN_WRITES: Duration = Duration::from_millis(250);

pub(super) async fn run(fleet: Fleet, objects: Objects) {
    let (api, status_permits) = (objects.api.clone(), Arc::new(Semaphore::new(STATUSES_AT_ONCE)));
    // Dropping a guard tells the object's worker that the object is gone.
    let mut workers: HashMap<String, DropGuard> = HashMap::new();
    let (mut events, mut listed) = (objects.watch(), HashSet::new());
    while let Some(event) = events.next().await {
        let object = match event {
            Event::Init => {
                listed.clear();
                continue;
            }
            Event::InitApply(object) => {
                listed.extend(object.uid());
                object
            }
            Event::InitDone => {
                workers.retain(|uid, _| listed.remove(uid));
                continue;
            }
            Event::Delete(object) => {
                workers.remove(&object.uid().unwrap_or_default());
                continue;
            }
            Event::Apply(object) => object,
        };
        let Some(uid) = object.uid().filter(|uid| !workers.contains_key(uid)) else { continue };
        let Ok(id) = uid.parse() else { continue };
        let has_status = object.data["status"].as_object().is_some_and(|status| !status.is_empty());
        if has_status && !fleet.tasks.contains(&id) {
            continue;
        }
        let deleted = CancellationToken::new();
        workers.insert(uid, deleted.clone().drop_guard());
        let worker = Worker::new(fleet.clone(), api.clone(), status_permits.clone(), id, &object);
        fleet.term.spawn(worker.run(object, deleted));
    }
    std::future::pending().await
}

struct Worker {
    fleet: Fleet,
    api: Api<DynamicObject>,
    status_permits: Arc<Semaphore>,
    id: TaskId,
    name: String,
    /// The size of the object without its status.
    object_bytes: usize,
    /// A hash of the status that the object has.
    shown: u64,
    /// The entries of the status that are not the task's: those of names that were unknown when it was submitted.
    unknown: Results,
}

fn hash(status: &Results) -> u64 {
    let mut hasher = DefaultHasher::new();
    status.hash(&mut hasher);
    hasher.finish()
}

/// Whether the same call may pass later.
fn is_transient(refusal: &Refusal) -> bool {
    matches!(refusal.kind, Refused::Overloaded | Refused::NotLeader | Refused::Storage | Refused::Unavailable)
}

impl Worker {
    fn new(
        fleet: Fleet,
        api: Api<DynamicObject>,
        status_permits: Arc<Semaphore>,
        id: TaskId,
        object: &DynamicObject,
    ) -> Self {
        let object_bytes = status::stored_len(&json!([object.annotations(), object.data["spec"]]).to_string());
        let status = Results::deserialize(&object.data["status"]).unwrap_or_default();
        let shown = hash(&status);
        // These start as too many, and `share` takes out the task's clusters. Once written, an edit cannot add to them.
        let unknown = match read_spec(&object.data["spec"]) {
            Ok((Selector { names: Some(names), .. }, _)) if status.0.is_empty() => {
                status::of_unknown(names.exact().iter())
            }
            _ => status,
        };
        Self { fleet, api, status_permits, id, name: object.name_any(), object_bytes, shown, unknown }
    }

    /// The room for the answer of each of the task's clusters.
    fn share<'a>(&mut self, clusters: impl ExactSizeIterator<Item = &'a ClusterName> + Clone) -> Option<usize> {
        clusters.clone().for_each(|name| drop(self.unknown.0.remove(name.as_str())));
        status::share(self.object_bytes + json!(self.unknown).to_string().len(), clusters)
    }

    async fn run(mut self, object: DynamicObject, deleted: CancellationToken) {
        let mut backoff = Backoff::new(format!("run the ClusterController {}", self.name));
        // A submission is never cut short, or it could be stored after the cancel below.
        while !deleted.is_cancelled() && !self.fleet.tasks.contains(&self.id) {
            let outcome = match self.submit(&object).await {
                Ok(()) => break,
                Err(refusal) if is_transient(&refusal) => Err(refusal.text),
                Err(refusal) => self.show(status::of_error(refusal.kind.status(), &refusal.text)).await,
            };
            match outcome {
                Ok(()) => return,
                Err(cause) => backoff.wait(Some(cause)).await,
            }
        }
        drop(object);
        let gone = deleted.run_until_cancelled(self.follow(backoff)).await.is_none();
        // The guards are also dropped when the term ends, and then nothing was deleted.
        if gone
            && self.fleet.term.leads().is_ok()
            && self.fleet.tasks.contains(&self.id)
            && let Err(refusal) = self.fleet.tasks.cancel(&self.id).await
        {
            warn!(task = %self.id, cause = %refusal.text, "cannot cancel the task of a deleted ClusterController");
        }
    }

    async fn submit(&mut self, object: &DynamicObject) -> Result<(), Refusal> {
        let created = object.creation_timestamp().and_then(|time| u64::try_from(time.0.as_second()).ok());
        let age = Timestamp::now().since(Timestamp::from_unix(Duration::from_secs(created.unwrap_or(0))));
        if age >= FRESH_FOR {
            return Err(Refused::Invalid.because("the object is over an hour old, and too old to start"));
        }
        let (selector, request) = read_spec(&object.data["spec"]).map_err(|fault| Refused::Invalid.because(fault))?;
        check_request(&request)?;
        // A name that the root does not know may be of a cluster that has been offline since the move from OTE-Stack.
        let mut clusters = self.fleet.registry.names(&Caller::admin());
        clusters.retain(|name| selector.matches(name, &Labels::new()));
        if clusters.is_empty() {
            clusters = self.fleet.registry.select_by(&Caller::admin(), &selector)?;
        }
        let count = clusters.len();
        if self.share(clusters.iter()).is_none() {
            return Err(Refused::TooLarge.because(format!(
                "with the codes of its clusters ({count}), this object would be over {} MiB; select fewer, send less, \
                 or use `request --queue`",
                status::MAX_OBJECT_BYTES as f64 / MIB as f64
            )));
        }
        let submission =
            Submission { id: self.id.clone(), targets: None, clusters, request, ttl: FRESH_FOR, timeout: TIMEOUT };
        self.fleet.tasks.submit(&Caller::admin(), submission).await?;
        info!(name = %self.name, task = %self.id, clusters = count, "running a ClusterController");
        Ok(())
    }

    /// Until the task is forgotten, since `task retry` can change a result at any time before that.
    async fn follow(&mut self, mut backoff: Backoff) {
        let mut changes = self.fleet.tasks.watch(&self.id);
        while self.fleet.tasks.contains(&self.id) {
            changes.mark_unchanged();
            if let Err(cause) = self.show_results().await {
                backoff.wait(Some(cause)).await;
                continue;
            }
            backoff.reset();
            tokio::time::sleep(BETWEEN_WRITES).await;
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn show_results(&mut self) -> Result<(), String> {
        let _permit = self.status_permits.clone().acquire_owned().await;
        let results =
            self.fleet.tasks.get(&Caller::admin(), &self.id, 0).await.map_err(|refusal| refusal.text)?.results;
        let share = self.share(results.iter().map(|result| &result.cluster)).unwrap_or(0);
        let results =
            self.fleet.tasks.get(&Caller::admin(), &self.id, share).await.map_err(|refusal| refusal.text)?.results;
        let mut status = status::of_task(results, share);
        status.0.extend(self.unknown.0.clone());
        self.show(status).await
    }

    async fn show(&mut self, status: Results) -> Result<(), String> {
        let wanted = hash(&status);
        if wanted == self.shown || status.0.is_empty() {
            return Ok(());
        }
        self.fleet.term.leads().map_err(|refusal| refusal.text)?;
        // The UID keeps the status off a later object of the same name.
        let patch = Patch::Merge(json!({ "metadata": { "uid": self.id.to_string() }, "status": status }));
        let params = PatchParams::default();
        let mut written = objects::call(self.api.patch_status(&self.name, &params, &patch)).await;
        if written.as_ref().is_err_and(|error| error.code == Some(404)) {
            // OTE-Stack's definition has no status subresource.
            written = objects::call(self.api.patch(&self.name, &params, &patch)).await;
        }
        match written {
            Err(error) if error.code != Some(404) => return Err(error.to_string()),
            _ => self.shown = wanted,
        }
        Ok(())
    }
}

fn read_spec(spec: &Value) -> Result<(Selector, Request), String> {
    let spec = ClusterControllerSpec::deserialize(spec)
        .map_err(|error| format!("the spec is malformed: {}", text::line(&error.to_string())))?;
    let given = |field: Option<String>| field.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    let request = Request {
        destination: given(spec.destination).unwrap_or_else(|| "api".into()),
        method: given(spec.method).map_or_else(|| "GET".into(), |method| method.to_ascii_uppercase()),
        uri: given(spec.url).ok_or("spec.url is missing; give a path such as /version")?,
        headers: Vec::new(),
        body: spec.body.unwrap_or_default().into(),
        user: None,
    };
    Ok((selector::written(&spec.cluster_selector.unwrap_or_default())?, request))
}
