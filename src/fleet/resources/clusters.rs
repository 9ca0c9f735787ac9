//! Keeps one `Cluster` object for each cluster. Only what differs is written, and changes that come faster than the
//! API server takes them are merged.

use std::{
    collections::BTreeSet,
    iter,
    ops::Bound::{Excluded, Unbounded},
};

use aws_lc_rs::digest::{SHA256, digest};
use futures::{StreamExt, future::join_all};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
    runtime::watcher::Event,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;

use super::{
    Objects, Trouble,
    definitions::{Cluster, ClusterSpec, ClusterStatus},
    status::seconds,
};
use crate::{
    fleet::{Caller, Fleet, types},
    message::{ClusterName, limits::MAX_NAME_BYTES},
    store::objects::{self, CallError},
};

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "clustercontroller");
const PLAIN: &str = "clustercontroller/plain";
const WRITES_AT_ONCE: usize = 8;

/// The clusters whose objects may be out of date.
#[derive(Default)]
struct Stale {
    names: Mutex<BTreeSet<ClusterName>>,
    added: Notify,
}

impl Stale {
    fn add(&self, names: impl IntoIterator<Item = ClusterName>) {
        self.names.lock().extend(names);
        self.added.notify_one();
    }

    /// The next few after `last`, in a circle, so that no name waits for ever behind others that keep changing.
    async fn take(&self, last: Option<&ClusterName>) -> Vec<ClusterName> {
        while self.names.lock().is_empty() {
            self.added.notified().await;
        }
        let mut names = self.names.lock();
        let mut taken: Vec<_> = match last {
            Some(last) => {
                names.extract_if((Excluded(last.clone()), Unbounded), |_| true).take(WRITES_AT_ONCE).collect()
            }
            None => Vec::new(),
        };
        let room = WRITES_AT_ONCE - taken.len();
        taken.extend(iter::from_fn(|| names.pop_first()).take(room));
        taken
    }
}

pub(super) async fn publish(fleet: Fleet, objects: Objects) {
    let (api, stale, listed) = (objects.api.clone(), Stale::default(), Notify::new());
    let mut changes = fleet.subscribe();
    let follow_fleet = async {
        loop {
            stale.add(changes.next().await);
        }
    };
    let follow_objects = async {
        let (mut events, mut unseen) = (objects.watch(), BTreeSet::new());
        while let Some(event) = events.next().await {
            match event {
                Event::Init => unseen = fleet.names(&Caller::admin()).into_iter().collect(),
                Event::InitApply(object) | Event::Apply(object) => {
                    let Some(name) = cluster_of(&object) else { continue };
                    unseen.remove(&name);
                    // An object of OTE-Stack's, for a cluster that has not moved to this root, is left alone.
                    let is_ours = object.labels().get(MANAGED_BY.0).is_some_and(|by| by == MANAGED_BY.1);
                    if fleet.cluster(&name).map_or(is_ours, |cluster| !shows(&object, &wanted(cluster))) {
                        stale.add([name]);
                    }
                }
                Event::InitDone => {
                    stale.add(std::mem::take(&mut unseen));
                    listed.notify_one();
                }
                Event::Delete(object) => stale.add(cluster_of(&object).filter(|name| fleet.cluster(name).is_some())),
            }
        }
    };
    let write = async {
        listed.notified().await;
        let (mut trouble, mut last) = (Trouble::new("write Cluster objects".into()), None);
        loop {
            let names = stale.take(last.as_ref()).await;
            if fleet.leads().is_err() {
                return;
            }
            last = names.last().cloned();
            let written = join_all(names.iter().map(|name| write(&api, name, fleet.cluster(name)))).await;
            let failed = names.into_iter().zip(written).filter_map(|(name, written)| Some((name, written.err()?)));
            let (again, mut errors): (Vec<_>, Vec<_>) = failed.unzip();
            stale.add(again);
            match errors.pop() {
                Some(error) => trouble.wait(Some(error.to_string())).await,
                None => trouble.ended(),
            }
        }
    };
    tokio::select! { () = follow_fleet => {}, () = follow_objects => {}, () = write => {} }
}

async fn write(api: &Api<DynamicObject>, name: &ClusterName, cluster: Option<types::Cluster>) -> Result<(), CallError> {
    let name = object_name(name);
    let Some(wanted) = cluster.map(wanted) else {
        return objects::call(api.delete_opt(&name, &DeleteParams::default())).await.map(drop);
    };
    // Where the definition has no status subresource, the first call writes the status too.
    let (params, patch) = (PatchParams::apply(MANAGED_BY.1).force(), Patch::Apply(json!(wanted)));
    if shows(&objects::call(api.patch(&name, &params, &patch)).await?, &wanted) {
        return Ok(());
    }
    match objects::call(api.patch_status(&name, &params, &patch)).await {
        Err(error) if error.code != Some(404) => Err(error),
        _ => Ok(()),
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
    object
}

/// A label of somebody else's makes this false, which costs one write that changes nothing.
fn shows(object: &DynamicObject, wanted: &Cluster) -> bool {
    object.labels() == wanted.labels()
        && object.data["spec"]["name"] == wanted.spec.name
        && ClusterStatus::deserialize(&object.data["status"]).ok() == wanted.status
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
