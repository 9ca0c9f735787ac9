//! A row of the inventory as cells: a few for a table, and all for CSV.

use serde_json::Value;

use crate::{
    api::types::{Row, Timestamp},
    cli::output,
    message::inventory::{Facts, Resource},
};

pub fn headings(kind: Resource) -> [&'static str; 9] {
    match kind {
        Resource::Nodes => ["CLUSTER", "NAME", "STATUS", "ROLES", "VERSION", "ADDRESS", "CPU", "MEMORY", "STALE"],
        Resource::Pods => ["CLUSTER", "NAMESPACE", "NAME", "READY", "PHASE", "REASON", "RESTARTS", "NODE", "STALE"],
        Resource::Services => {
            ["CLUSTER", "NAMESPACE", "NAME", "TYPE", "CLUSTER-IP", "PORTS", "ENDPOINTS", "PROBLEM", "STALE"]
        }
        Resource::Deployments => {
            ["CLUSTER", "NAMESPACE", "NAME", "READY", "UP-TO-DATE", "AVAILABLE", "PROBLEM", "IMAGES", "STALE"]
        }
    }
}

pub fn brief(row: &Row, now: Timestamp) -> [String; 9] {
    let or_empty = |text: Option<&String>| text.cloned().unwrap_or_default();
    let (namespace, name, problem) =
        (or_empty(row.namespace.as_ref()), row.name.clone(), or_empty(row.problem.as_ref()));
    let [a, b, c, d, e, f, g] = match &row.facts {
        Facts::Node(node) => [
            name,
            row.problem.as_deref().unwrap_or("Ready").to_owned()
                + if node.schedulable { "" } else { ",SchedulingDisabled" },
            node.roles.join(","),
            node.kubelet_version.clone(),
            or_empty(node.addresses.first()),
            or_empty(node.capacity.get("cpu")),
            or_empty(node.capacity.get("memory")),
        ],
        Facts::Pod(pod) => [
            namespace,
            name,
            format!("{}/{}", pod.ready_containers, pod.containers),
            pod.phase.clone(),
            or_empty(pod.reason.as_ref().or(row.problem.as_ref().filter(|problem| **problem != pod.phase))),
            pod.restarts.to_string(),
            or_empty(pod.node.as_ref()),
        ],
        Facts::Service(service) => [
            namespace,
            name,
            service.r#type.clone(),
            or_empty(service.cluster_ip.as_ref()),
            service.ports.join(","),
            service.ready_endpoints.map(|ready| ready.to_string()).unwrap_or_default(),
            problem,
        ],
        Facts::Deployment(deployment) => [
            namespace,
            name,
            format!("{}/{}", deployment.ready_replicas, deployment.replicas),
            deployment.updated_replicas.to_string(),
            deployment.available_replicas.to_string(),
            problem,
            deployment.images.join(","),
        ],
    };
    let age = || row.as_of.map_or("yes".to_owned(), |as_of| output::span(now.since(as_of)));
    [row.cluster.to_string(), a, b, c, d, e, f, g, if row.stale { age() } else { String::new() }]
}

/// The columns of CSV, which are the fields of the JSON. A later one goes last.
pub fn fields(kind: Resource) -> Vec<&'static str> {
    let own = match kind {
        Resource::Nodes => {
            "ready schedulable conditions roles addresses kubeletVersion runtimeVersion kernelVersion osImage architecture \
             capacity allocatable"
        }
        Resource::Pods => "phase ready readyContainers containers restarts node reason",
        Resource::Services => "type clusterIp ports readyEndpoints",
        Resource::Deployments => "replicas readyReplicas updatedReplicas availableReplicas images",
    };
    ["cluster", "namespace", "name", "problem", "stale", "asOf"].into_iter().chain(own.split(' ')).collect()
}

pub fn flat(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(flat).collect::<Vec<_>>().join(" "),
        Value::Object(map) => {
            map.iter().map(|(key, value)| format!("{key}={}", flat(value))).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

/// Text that a spreadsheet shows and does not run, even one that ignores the quotes and splits it at `,` or `;`.
pub fn inert(cell: &str) -> String {
    let mut inert = String::new();
    for piece in output::harmless(cell).replace('\n', "\\n").replace('\t', "\\t").split_inclusive([',', ';']) {
        let start = piece.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        inert.extend(start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']).then_some('\''));
        inert.push_str(piece);
    }
    inert
}
