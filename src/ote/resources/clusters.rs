//! Keeps one `Cluster` object for each cluster. Only our own fields are compared and written, and changes that come
//! faster than the API server takes them are merged.

use std::{collections::BTreeSet, iter};

use aws_lc_rs::digest::{SHA256, digest};
use futures::{StreamExt, future::join_all};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams},
    runtime::watcher::Event,
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::{sync::Notify, time::Instant};

use super::{
    Backoff, Objects,
    definitions::{Cluster, ClusterSpec, ClusterStatus},
    schedule::Schedule,
    status::seconds,
};
use crate::{
    fleet::{Caller, Fleet, types},
    limits::MAX_NAME_BYTES,
    message::ClusterName,
    store::objects::{self, CallError},
    timer::Timer,
};

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "clustercontroller");
const PLAIN: &str = "clustercontroller/plain";
/// The maps of an object to which others may add keys.
const SHARED_MAPS: [(&str, &str); 3] = [("metadata", "labels"), ("status", "capacity"), ("status", "allocatable")];
/// An annotation that lists our keys in those maps, so that one which we no longer want can be told from another's.
const OWN_KEYS: &str = "clustercontroller/keys";
const WRITES_AT_ONCE: usize = 8;

/// The clusters whose objects may be out of date.
#[derive(Default)]
struct WorkQueue {
    schedule: Mutex<Schedule>,
    added: Notify,
}

impl WorkQueue {
    fn add(&self, names: impl IntoIterator<Item = ClusterName>) {
        let (mut schedule, now) = (self.schedule.lock(), Instant::now());
        names.into_iter().for_each(|name| schedule.add(name, now));
        self.added.notify_one();
    }

    /// The next few that may be written.
    async fn take(&self) -> Vec<ClusterName> {
        loop {
            let (due, deadline) = {
                let (mut schedule, now) = (self.schedule.lock(), Instant::now());
                let due: Vec<_> = iter::from_fn(|| schedule.poll_due(now)).take(WRITES_AT_ONCE).collect();
                (due, schedule.poll_deadline())
            };
            if !due.is_empty() {
                return due;
            }
            let mut timer = Timer::default();
            tokio::select! { () = self.added.notified() => {}, () = timer.until(deadline.map(Instant::into_std)) => {} }
        }
    }

    /// Notes what came of one write. The error is handed back if it is the API server's, and not this object's.
    fn handle_written(&self, name: ClusterName, written: Result<bool, CallError>) -> Option<CallError> {
        if matches!(written, Ok(false)) {
            return None;
        }
        let is_slowest = self.schedule.lock().handle_write(name.clone(), Instant::now());
        self.add(written.is_err().then(|| name.clone()));
        let cause = match written {
            Err(error) if !matches!(error.code, Some(400 | 409 | 413 | 422)) => return Some(error),
            Err(error) => error.to_string(),
            Ok(_) => "the cluster keeps changing, or something else keeps editing the root's fields".into(),
        };
        if is_slowest {
            tracing::warn!(cluster = %name, %cause, "writes to a Cluster object are slowed down");
        }
        None
    }
}

pub(super) async fn publish(fleet: Fleet, objects: Objects) {
    let (api, queue, listed) = (objects.api.clone(), WorkQueue::default(), Notify::new());
    let mut changes = fleet.subscribe();
    let follow_fleet = async {
        loop {
            queue.add(changes.next().await);
        }
    };
    let follow_objects = async {
        let (mut events, mut unseen) = (objects.watch(), BTreeSet::new());
        while let Some(event) = events.next().await {
            match event {
                Event::Init => unseen = fleet.registry.names(&Caller::admin()).into_iter().collect(),
                Event::InitApply(object) | Event::Apply(object) => {
                    let Some(name) = cluster_of(&object) else { continue };
                    unseen.remove(&name);
                    // An object of OTE-Stack's, for a cluster that has not moved to this root, is left alone.
                    let is_ours = object.labels().get(MANAGED_BY.0).is_some_and(|by| by == MANAGED_BY.1);
                    if fleet.cluster(&name).map_or(is_ours, |cluster| difference(&object, &wanted(cluster)).is_some()) {
                        queue.add([name]);
                    }
                }
                Event::InitDone => {
                    queue.add(std::mem::take(&mut unseen));
                    listed.notify_one();
                }
                Event::Delete(object) => queue.add(cluster_of(&object).filter(|name| fleet.cluster(name).is_some())),
            }
        }
    };
    let write = async {
        listed.notified().await;
        let mut backoff = Backoff::new("write Cluster objects".into());
        loop {
            let names = queue.take().await;
            if fleet.term.leads().is_err() {
                return;
            }
            let written = join_all(names.iter().map(|name| write(&api, name, fleet.cluster(name)))).await;
            let written = names.into_iter().zip(written);
            let mut errors: Vec<_> =
                written.filter_map(|(name, written)| queue.handle_written(name, written)).collect();
            match errors.pop() {
                Some(error) => backoff.wait(Some(error.to_string())).await,
                None => backoff.reset(),
            }
        }
    };
    tokio::select! { () = follow_fleet => {}, () = follow_objects => {}, () = write => {} }
}

/// True if anything had to be written.
async fn write(
    api: &Api<DynamicObject>,
    name: &ClusterName,
    cluster: Option<types::Cluster>,
) -> Result<bool, CallError> {
    let name = object_name(name);
    let Some(wanted) = cluster.map(wanted) else {
        return objects::call(api.delete_opt(&name, &DeleteParams::default())).await.map(|_| true);
    };
    // A root has the right to list these objects, and none to get one.
    let only = ListParams::default().fields(&format!("metadata.name={name}"));
    let (mut object, mut has_written) = match objects::call(api.list(&only)).await?.items.pop() {
        Some(object) => (object, false),
        None => {
            let new = serde_json::from_value(json!(wanted)).expect("every object is a dynamic one");
            (objects::call(api.create(&PostParams::default(), &new)).await?, true)
        }
    };
    // The status goes first, while the annotation still lists the keys that must leave it.
    let params = PatchParams { field_manager: Some(MANAGED_BY.1.into()), ..PatchParams::default() };
    if let Some(status) = difference(&object, &wanted).and_then(|mut patch| patch.as_object_mut()?.remove("status")) {
        match objects::call(api.patch_status(&name, &params, &Patch::Merge(json!({ "status": status })))).await {
            Ok(patched) => (object, has_written) = (patched, true),
            // OTE-Stack's definition has no status subresource, and there the next call writes the status too.
            Err(error) if error.code == Some(404) => {}
            Err(error) => return Err(error),
        }
    }
    match difference(&object, &wanted) {
        Some(patch) => objects::call(api.patch(&name, &params, &Patch::Merge(patch))).await.map(|_| true),
        None => Ok(has_written),
    }
}

fn wanted(mut cluster: types::Cluster) -> Cluster {
    const IMPORTED: &str = "clustercontroller/imported";
    cluster.labels.remove(IMPORTED);
    cluster.labels.extend(cluster.imported.then(|| (IMPORTED.into(), "true".into())));
    let mut object = Cluster::new(&object_name(&cluster.name), ClusterSpec { name: cluster.name.to_string() });
    object.labels_mut().extend(cluster.labels);
    object.labels_mut().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
    let (capacity, allocatable) = cluster.inventory.map(|it| (it.capacity, it.allocatable)).unwrap_or_default();
    object.labels_mut().remove(PLAIN);
    object.labels_mut().extend(cluster.plain.then(|| (PLAIN.into(), "true".into())));
    object.status = Some(ClusterStatus {
        status: if cluster.online { "online" } else { "offline" }.into(),
        parent_name: cluster.parent.unwrap_or_default(),
        listen: cluster.address.map(String::from).unwrap_or_default(),
        version: cluster.version.unwrap_or_default(),
        reason: cluster.reason.unwrap_or_default(),
        since: cluster.since.to_string(),
        timestamp: seconds(cluster.since),
        capacity,
        allocatable,
    });
    let json = json!(object);
    let keys =
        |(part, map): (&str, &str)| Some((map.to_owned(), json[part][map].as_object()?.keys().cloned().collect()));
    let keys: Map<_, _> = SHARED_MAPS.into_iter().filter_map(keys).collect();
    object.annotations_mut().insert(OWN_KEYS.into(), Value::from(keys).to_string());
    object
}

/// The merge patch that puts our fields right and touches no other, if any is wrong.
fn difference(object: &DynamicObject, wanted: &Cluster) -> Option<Value> {
    let mut wanted = json!({ "metadata": wanted.metadata, "spec": wanted.spec, "status": wanted.status });
    let written = object.annotations().get(OWN_KEYS).and_then(|keys| serde_json::from_str::<Value>(keys).ok());
    for (part, map) in SHARED_MAPS {
        for key in written.iter().filter_map(|keys| keys[map].as_array()).flatten().filter_map(Value::as_str) {
            // Null removes the key, unless it is still wanted.
            let value = wanted[part][map][key].take();
            wanted[part][map][key] = value;
        }
    }
    missing_from(&json!(object), &wanted)
}

/// The part of `wanted` that `found` does not have.
fn missing_from(found: &Value, wanted: &Value) -> Option<Value> {
    let Some(fields) = wanted.as_object() else { return (found != wanted).then(|| wanted.clone()) };
    let fields: Map<_, _> =
        fields.iter().filter_map(|(key, it)| Some((key.clone(), missing_from(&found[key], it)?))).collect();
    (!fields.is_empty()).then(|| fields.into())
}

fn cluster_of(object: &DynamicObject) -> Option<ClusterName> {
    let own = object.name_any();
    let named = object.data["spec"]["name"].as_str().and_then(|name| name.parse().ok());
    named.filter(|name| object_name(name) == own).or_else(|| own.parse().ok())
}

/// Kubernetes takes neither capitals nor `_`. The hash keeps `Shop_1` apart from `shop-1`.
fn object_name(name: &ClusterName) -> String {
    let plain = name.as_str().to_ascii_lowercase().replace('_', "-");
    if plain == name.as_str() {
        return plain;
    }
    let hash: String =
        digest(&SHA256, name.as_str().as_bytes()).as_ref()[..4].iter().map(|b| format!("{b:02x}")).collect();
    let kept = &plain[..plain.len().min(MAX_NAME_BYTES - 1 - hash.len())];
    format!("{}-{hash}", kept.trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cluster_gets_its_own_valid_object_name() {
        let long = format!("{}.{}", "A".repeat(243), "b".repeat(9));
        let names = ["shop-1", "Shop-1", "shop_1", &long].map(|name| object_name(&name.parse().unwrap()));
        assert_eq!(names[0], "shop-1");
        assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), names.len());
        for name in names {
            assert_eq!(object_name(&name.parse().unwrap()), name);
        }
    }
}
