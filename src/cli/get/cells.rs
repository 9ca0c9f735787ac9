//! A row of the inventory as cells: a few for a table, and all for CSV.

use serde_json::Value;

use crate::{
    api::types::{Row, Timestamp},
    cli::output::{self, Table},
    message::inventory::{Facts, Resource},
};

pub fn table(kind: Resource, rows: &[Row], now: Timestamp) -> String {
    let rows = rows.iter().map(|row| brief(row, now));
    match kind {
        Resource::Nodes => {
            align(["CLUSTER", "NAME", "STATUS", "ROLES", "VERSION", "ADDRESS", "CPU", "MEMORY", "STALE"], rows)
        }
        Resource::Pods => align(
            ["CLUSTER", "NAMESPACE", "NAME", "READY", "PHASE", "REASON", "RESTARTS", "NODE", "IMAGES", "STALE"],
            rows,
        ),
        Resource::Services => align(
            ["CLUSTER", "NAMESPACE", "NAME", "TYPE", "CLUSTER-IP", "PORTS", "ENDPOINTS", "PROBLEM", "STALE"],
            rows,
        ),
        Resource::Deployments => align(
            [
                "CLUSTER",
                "NAMESPACE",
                "NAME",
                "READY",
                "UP-TO-DATE",
                "AVAILABLE",
                "PROBLEM",
                "IMAGES",
                "ROLLOUT",
                "STALE",
            ],
            rows,
        ),
    }
}

fn align<const COLUMNS: usize>(headings: [&str; COLUMNS], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new(headings);
    for mut cells in rows.map(Vec::into_iter) {
        table.row(std::array::from_fn(|_| cells.next().unwrap_or_default()));
    }
    table.to_string()
}

/// With commas and no spaces, so that it stays one column for `awk`.
fn list<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    words.into_iter().map(String::as_str).collect::<Vec<_>>().join(",")
}

fn brief(row: &Row, now: Timestamp) -> Vec<String> {
    let or_empty = |text: Option<&String>| text.cloned().unwrap_or_default();
    let (namespace, name) = (or_empty(row.namespace.as_ref()), row.name.clone());
    let own = match &row.facts {
        Facts::Node(node) => {
            let readiness = match node.conditions.get("Ready") {
                _ if node.ready => "Ready",
                Some(_) => "NotReady",
                None => "Unknown",
            };
            let cordon = (!node.schedulable).then_some("SchedulingDisabled");
            let pressures = row.problem.iter().flat_map(|it| it.split(',')).filter(|fault| *fault != "NotReady");
            vec![
                name,
                [readiness].into_iter().chain(cordon).chain(pressures).collect::<Vec<_>>().join(","),
                list(&node.roles),
                node.kubelet_version.clone(),
                or_empty(node.addresses.first()),
                or_empty(node.capacity.get("cpu")),
                or_empty(node.capacity.get("memory")),
            ]
        }
        Facts::Pod(pod) => {
            let problem = row.problem.iter().filter(|it| **it != pod.phase && row.problem != pod.reason);
            vec![
                namespace,
                name,
                format!("{}/{}", pod.ready_containers, pod.containers),
                pod.phase.clone(),
                list(pod.reason.iter().chain(problem)),
                pod.restarts.to_string(),
                or_empty(pod.node.as_ref()),
                list(&pod.images),
            ]
        }
        Facts::Service(service) => vec![
            namespace,
            name,
            service.r#type.clone(),
            or_empty(service.cluster_ip.as_ref()),
            list(&service.ports),
            service.ready_endpoints.map(|ready| ready.to_string()).unwrap_or_default(),
            list(&row.problem),
        ],
        Facts::Deployment(deployment) => vec![
            namespace,
            name,
            format!("{}/{}", deployment.ready_replicas, deployment.replicas),
            deployment.updated_replicas.to_string(),
            deployment.available_replicas.to_string(),
            list(row.problem.iter().chain(&deployment.pod_problems)),
            list(&deployment.images),
            or_empty(deployment.rollout.as_ref()),
        ],
    };
    let age = || row.as_of.map_or("yes".to_owned(), |as_of| output::span(now.since(as_of)));
    [row.cluster.to_string()].into_iter().chain(own).chain(row.stale.then(age)).collect()
}

/// The columns of CSV, which are the fields of the JSON. A later one goes last.
pub fn fields(kind: Resource) -> Vec<&'static str> {
    let own = match kind {
        Resource::Nodes => {
            "ready schedulable conditions roles addresses kubeletVersion runtimeVersion kernelVersion osImage architecture \
             capacity allocatable"
        }
        Resource::Pods => "phase ready readyContainers containers restarts node reason images deployment digests",
        Resource::Services => "type clusterIp ports readyEndpoints",
        Resource::Deployments => {
            "replicas readyReplicas updatedReplicas availableReplicas images rollout oldReplicas podProblems"
        }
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
