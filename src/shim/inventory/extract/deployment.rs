//! A Deployment's row, whose rollout is complete exactly when `kubectl rollout status` says so.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{MAX_ENTRIES, condition, each, given, key, number, text};
use crate::message::inventory::{DeploymentFacts, Facts, Item, PodFacts, Resource};

pub fn row(deployment: &Value) -> (Option<String>, Facts) {
    let (spec, status) = (&deployment["spec"], &deployment["status"]);
    let replicas = if spec["replicas"].is_null() { 1 } else { number(&spec["replicas"]) };
    let [existing, updated, available] =
        ["replicas", "updatedReplicas", "availableReplicas"].map(|count| number(&status[count]));
    // Until the controller has seen the latest change, the counts are those of the template before it.
    let is_observed = deployment["metadata"]["generation"].as_u64() <= status["observedGeneration"].as_u64();
    let rollout = if is_observed && condition(deployment, "Progressing")["reason"] == "ProgressDeadlineExceeded" {
        "failed"
    } else if is_observed && updated >= replicas && existing <= updated && available >= updated {
        "complete"
    } else if spec["paused"] == true {
        "paused"
    } else {
        "incomplete"
    };

    let fault = |name, bad: &str| {
        let condition = condition(deployment, name);
        given(&condition["reason"]).filter(|_| condition["status"] == bad)
    };
    let shortfall = match rollout {
        _ if available < replicas => Some("ReplicasUnavailable"),
        _ if replicas == 0 && existing == 0 => None,
        "complete" => None,
        "paused" => Some("RolloutPaused"),
        _ => Some("RolloutIncomplete"),
    };
    let problem = fault("ReplicaFailure", "True").or(fault("Progressing", "False")).or(shortfall.map(str::to_owned));

    let images = each(&spec["template"]["spec"]["containers"]).take(MAX_ENTRIES).map(|it| text(&it["image"]));
    let facts = DeploymentFacts {
        replicas,
        // OTE-Stack's light reports lack it, and whatever is available is ready.
        ready_replicas: number(&status["readyReplicas"]).max(available),
        updated_replicas: updated,
        available_replicas: available,
        images: images.collect(),
        rollout: Some(rollout.to_owned()),
        old_replicas: Some(existing.saturating_sub(updated)),
        pod_problems: Vec::new(),
    };
    (problem, Facts::Deployment(facts))
}

/// The problems in these rows of pods, by the key of their Deployment.
pub fn pod_problems<'a>(pods: impl Iterator<Item = &'a [u8]>) -> BTreeMap<String, BTreeSet<String>> {
    let mut problems = BTreeMap::<_, BTreeSet<_>>::new();
    let unhealthy = pods.filter(|row| Item::is_unhealthy(row)).flat_map(|row| Item::decode(Resource::Pods, row));
    for Item { problem, namespace, facts, .. } in unhealthy {
        // A pod that has failed stays for days, though its Deployment has replaced it.
        if let Facts::Pod(PodFacts { deployment: Some(deployment), phase, .. }) = facts
            && phase != "Failed"
        {
            problems.entry(key(&namespace, &deployment)).or_default().extend(problem);
        }
    }
    problems
}

/// Says why a Deployment has its problem. Its own status does not, for as long as its deadline runs.
pub fn with_pod_problems(mut item: Item, problems: &BTreeMap<String, BTreeSet<String>>) -> Item {
    if let Facts::Deployment(DeploymentFacts { pod_problems, .. }) = &mut item.facts {
        let own = problems.get(&key(&item.namespace, &item.name));
        *pod_problems = own.into_iter().flatten().take(MAX_ENTRIES).cloned().collect();
    }
    item
}
