//! Whether an autoscaler, and not the app, decides a workload's replicas.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    api::{List, collection},
    caches::{Autoscalers, Scaler, Target},
    context::Context,
    failure::{Result, if_visible},
    fields::Manager,
    json::{name, text},
};

fn read(cx: &Context<'_>, scaler: &Value, namespace: &str) -> Option<(Target, Scaler)> {
    let target = &scaler["spec"]["scaleTargetRef"];
    let target = [namespace, target["kind"].as_str().unwrap_or("Deployment"), target["name"].as_str()?];
    // The items of a list have no kind. KEDA makes a HorizontalPodAutoscaler, and copies its own labels to it.
    let is_made = scaler["metadata"]["ownerReferences"].is_array();
    let is_plain = matches!(text(&scaler["kind"]), "" | "HorizontalPodAutoscaler") && !is_made;
    let reaches_zero = !is_plain || scaler["spec"]["minReplicas"] == 0;
    Some((target.map(String::from), Scaler { reaches_zero, is_own: cx.owns(scaler) }))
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
        if !running.is_number() || wanted == running || *wanted == 0 || (wanted.is_null() && setters.is_empty()) {
            return Ok(false);
        }
        // Scaling to zero records no manager, so only the scaler itself can tell that apart from a hand edit.
        let is_at_work = |scaler: &Scaler| *running != 0 || scaler.reaches_zero;
        let namespace = text(&live["metadata"]["namespace"]);
        let target = [namespace, text(&live["kind"]), name(live)].map(String::from);
        let in_revision = self.in_revision.get_or_init(|| {
            cx.app.objects.iter().filter_map(|it| read(cx, it, &cx.app.ref_of(it).namespace)).collect()
        });
        if let Some(scaler) = in_revision.get(&target) {
            return Ok(is_at_work(scaler));
        }
        let mut in_cluster = self.in_cluster.lock().await;
        if !namespace.is_empty() && !in_cluster.contains_key(namespace) {
            let collection = collection("/apis/autoscaling/v1", "horizontalpodautoscalers", Some(namespace));
            let (list, mut found) = (List { collection: &collection, ..List::default() }, HashMap::new());
            let mut note = |scaler: Value| found.extend(read(cx, &scaler, namespace));
            if_visible(cx.api.list("the autoscalers", list, &mut note).await)?;
            in_cluster.insert(namespace.into(), found);
        }
        // Before an adoption, the last one to have set them may well be another deployer.
        let is_scaler = |it: &&Manager<'_>| it.is_controller() && (cx.owns(live) || it.entry["subresource"] == "scale");
        Ok(match in_cluster.get(namespace).and_then(|found| found.get(&target)) {
            // One of the app's own that this revision lacks is about to be pruned.
            Some(scaler) => !scaler.is_own && is_at_work(scaler),
            None => !setters.is_empty() && setters.iter().all(is_scaler),
        })
    }
}
