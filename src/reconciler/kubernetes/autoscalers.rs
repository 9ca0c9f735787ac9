//! Whether an autoscaler, and not the app, decides a workload's replicas.

use std::{
    collections::{HashMap, HashSet},
    sync::OnceLock,
};

use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    api::{List, collection},
    context::Context,
    failure::{Result, if_visible},
    fields::Manager,
    json::{name, text},
};

/// A workload's namespace, kind and name.
type Target = [String; 3];

/// Each is looked up at most once in a call on an app.
#[derive(Default)]
pub struct Autoscalers {
    /// Whatever has a `scaleTargetRef`, and so also KEDA's objects.
    in_revision: OnceLock<HashSet<Target>>,
    /// By namespace. With each target, whether the app owns its autoscaler.
    in_cluster: Mutex<HashMap<String, HashMap<Target, bool>>>,
}

fn target_of(scaler: &Value, namespace: &str) -> Option<Target> {
    let target = &scaler["spec"]["scaleTargetRef"];
    Some([namespace, target["kind"].as_str().unwrap_or("Deployment"), target["name"].as_str()?].map(String::from))
}

impl Autoscalers {
    /// Whether to keep the replicas of `live` in place of `wanted`. `setters` are the managers that have set them.
    pub async fn decide(
        &self,
        cx: &Context<'_>,
        wanted: &Value,
        live: &Value,
        setters: &[&Manager<'_>],
    ) -> Result<bool> {
        let running = &live["spec"]["replicas"];
        if !running.is_number() || wanted == running || (wanted.is_null() && setters.is_empty()) {
            return Ok(false);
        }
        // Before an adoption, the last one to have set them may well be another deployer.
        let is_scaler = |it: &&Manager<'_>| it.is_controller() && (cx.owns(live) || it.entry["subresource"] == "scale");
        let set_by_scaler = !setters.is_empty() && setters.iter().all(is_scaler);
        // A HorizontalPodAutoscaler leaves a workload without replicas alone, so the app must start or stop it.
        if *wanted == 0 || *running == 0 {
            return Ok(set_by_scaler && *wanted != 0);
        }
        let namespace = text(&live["metadata"]["namespace"]);
        let target = [namespace, text(&live["kind"]), name(live)].map(String::from);
        let in_revision = self.in_revision.get_or_init(|| {
            cx.app.objects.iter().filter_map(|it| target_of(it, &cx.app.ref_of(it).namespace)).collect()
        });
        if in_revision.contains(&target) {
            return Ok(true);
        }
        let mut in_cluster = self.in_cluster.lock().await;
        if !namespace.is_empty() && !in_cluster.contains_key(namespace) {
            let collection = collection("/apis/autoscaling/v1", "horizontalpodautoscalers", Some(namespace));
            let mut found = HashMap::new();
            let mut note = |scaler: Value| found.extend(target_of(&scaler, namespace).map(|it| (it, cx.owns(&scaler))));
            let list = List { collection: &collection, ..List::default() };
            if_visible(cx.api.list("the autoscalers", list, &mut note).await)?;
            in_cluster.insert(namespace.into(), found);
        }
        // One of the app's own that this revision lacks is about to be pruned.
        Ok(in_cluster.get(namespace).and_then(|found| found.get(&target)).map_or(set_by_scaler, |is_own| !is_own))
    }
}
