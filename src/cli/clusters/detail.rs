//! The text that `cluster get` prints.

use std::time::Duration;

use super::{remark, role, round_trip, settings, versions};
use crate::{
    api::types::{Change, ClusterDetail, Coverage, Summary, Tally, Timestamp},
    cli::output::{self, Table},
};

pub fn text(detail: &ClusterDetail, now: Timestamp) -> String {
    let cluster = &detail.cluster;
    let mut facts = Table::without_headings();
    let mut fact = |name: &str, value: String| {
        if !value.is_empty() {
            facts.row([format!("{name}:"), value]);
        }
    };
    fact("Name", cluster.name.to_string());
    fact(
        "State",
        format!(
            "{} for {}, since {}",
            if cluster.online { "online".to_owned() } else { cluster.state().to_owned() },
            output::span(now.since(cluster.since)),
            cluster.since
        ),
    );
    fact("Note", remark(cluster, now));
    fact(if cluster.online { "Path" } else { "Last path" }, cluster.path.join(" > "));
    fact("Role", role(cluster));
    fact("Labels", output::labels(&cluster.labels));
    fact("Settings", settings(cluster));
    fact("Version", cluster.version.clone().unwrap_or_default());
    fact("Binary", cluster.binary.as_ref().map(|digest| format!("SHA-256 {digest}")).unwrap_or_default());
    fact("Upgrades", versions::acceptance(cluster).to_owned());
    fact(
        "Upgrade",
        cluster.upgrade.as_ref().map(|it| format!("{}, {}", it.state, versions::upgrade(it))).unwrap_or_default(),
    );
    fact("Sealed", if cluster.sealed { "yes" } else { "no" }.to_owned());
    fact("Kubernetes", cluster.kubernetes_version.clone().unwrap_or_default());
    if let Some(Summary { nodes, pods, services, deployments, capacity, .. }) = &cluster.inventory {
        for (name, kind) in [("Nodes", nodes), ("Pods", pods), ("Services", services), ("Deployments", deployments)] {
            fact(name, tally(kind, now));
        }
        fact("Capacity", output::labels(capacity));
    }
    fact("Address", cluster.address.as_ref().map(ToString::to_string).unwrap_or_default());
    fact("Round trip", round_trip(cluster));
    fact("Clock", cluster.skew_millis.map(skew).unwrap_or_default());
    fact(
        if cluster.imported {
            "Imported"
        } else if cluster.plain {
            "First seen"
        } else {
            "Enrolled"
        },
        detail.enrolled.to_string(),
    );
    fact("Certificate", detail.certificate_expires.map(|end| format!("until {end}")).unwrap_or_default());
    if detail.history.is_empty() {
        return facts.to_string();
    }
    let mut history = Table::new(["WHEN", "AGO", "CHANGE"]);
    for change in &detail.history {
        history.row([change.at.to_string(), output::span(now.since(change.at)), event(change)]);
    }
    format!("{facts}\n\n{history}")
}

fn tally(tally: &Tally, now: Timestamp) -> String {
    let parts = [
        (tally.total > 0 || tally.state == Coverage::Current).then(|| tally.total.to_string()),
        (tally.unhealthy > 0).then(|| format!("{} unhealthy", tally.unhealthy)),
        tally.as_of.map(|as_of| format!("stale by {}", output::span(now.since(as_of)))),
        tally.note.clone().filter(|_| tally.state != Coverage::Off),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn event(change: &Change) -> String {
    match (change.online, &change.parent, &change.reason) {
        (true, Some(parent), _) => format!("online below {parent}"),
        (true, None, _) => "online".to_owned(),
        (false, _, Some(reason)) => format!("offline: {reason}"),
        (false, _, None) => "offline".to_owned(),
    }
}

pub fn skew(millis: i64) -> String {
    let by = output::span(Duration::from_millis(millis.unsigned_abs()));
    match millis {
        ..=-1000 => format!("{by} behind the root's"),
        1000.. => format!("{by} ahead of the root's"),
        _ => "within 1s of the root's".to_owned(),
    }
}
