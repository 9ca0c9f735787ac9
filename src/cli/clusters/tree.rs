//! `tree`. An offline cluster is shown below its last parent.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{detail, remark, role, round_trip};
use crate::{
    api::types::{CLUSTERS, Cluster, Timestamp},
    cli::{
        client::Connection,
        output::{self, Output, Table},
    },
    limits::MAX_DEPTH,
    message::Code,
};

/// Less than this is the ordinary drift of a clock without NTP.
const NOTABLE_SKEW_MILLIS: u64 = 60_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Do not measure round trips, which asks every cluster
    #[arg(long)]
    no_probe: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    cluster: &'a Cluster,
    depth: usize,
    #[serde(skip)]
    branch: String,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let route = format!("{CLUSTERS}?probe={}", !arguments.no_probe);
    let clusters: Vec<Cluster> = arguments.connection.open()?.get(&route).await?;
    arguments.output.show(&rows(&clusters), || table(&clusters, Timestamp::now()))?;
    if !arguments.output.is_json() {
        let online = clusters.iter().filter(|cluster| cluster.online).count();
        output::note(format_args!("{online} of {} online", output::count(clusters.len(), "cluster")));
    }
    Ok(())
}

/// Each cluster once, parents first. Last-seen parents may be unknown or form a loop; such clusters start at the
/// margin.
fn rows(clusters: &[Cluster]) -> Vec<Row<'_>> {
    let names: BTreeSet<_> = clusters.iter().map(|cluster| cluster.name.as_str()).collect();
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for cluster in clusters {
        children.entry(cluster.parent.as_deref().filter(|parent| names.contains(parent))).or_default().push(cluster);
    }
    let mut tops = children.remove(&None).unwrap_or_default();
    tops.sort_by_key(|cluster| !cluster.name.is_root());

    let (mut rows, mut shown) = (Vec::new(), BTreeSet::new());
    for top in tops.into_iter().chain(clusters) {
        let mut stack = vec![(Row { cluster: top, depth: 0, branch: String::new() }, String::new())];
        while let Some((row, indent)) = stack.pop() {
            if !shown.insert(&row.cluster.name) {
                continue;
            }
            let below = children.get(&Some(row.cluster.name.as_str())).filter(|_| row.depth < MAX_DEPTH);
            let below = below.into_iter().flatten().filter(|child| !shown.contains(&child.name));
            for (index, cluster) in below.rev().enumerate() {
                let (twig, trunk) = if index == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                let child = Row { cluster, depth: row.depth + 1, branch: format!("{indent}{twig}") };
                stack.push((child, format!("{indent}{trunk}")));
            }
            rows.push(row);
        }
    }
    rows
}

pub fn is_cut_off(cluster: &Cluster) -> bool {
    cluster.reason_code.as_deref() == Some(Code::CUT_OFF.label())
}

pub fn table(clusters: &[Cluster], now: Timestamp) -> Table<6> {
    let mut table = Table::new(["CLUSTER", "STATE", "FOR", "RTT", "ROLE", "NOTE"]);
    let mut online_above = Vec::new();
    for Row { cluster, depth, branch } in rows(clusters) {
        online_above.truncate(depth);
        // One lost relay is explained once, on its own row.
        let explained = is_cut_off(cluster) && online_above.last() == Some(&false);
        online_above.push(cluster.online);
        let clock = cluster.skew_millis.filter(|skew| skew.unsigned_abs() >= NOTABLE_SKEW_MILLIS);
        let notes = [
            (!explained).then(|| remark(cluster, now)).filter(|remark| !remark.is_empty()),
            clock.map(|skew| format!("its clock is {}", detail::skew(skew))),
        ];
        table.row([
            format!("{branch}{}", cluster.name),
            if explained { "cut off".to_owned() } else { cluster.state().to_owned() },
            output::span(now.since(cluster.since)),
            round_trip(cluster),
            role(cluster),
            notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]);
    }
    table
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn cluster(name: &str, parent: Option<&str>, reason: Option<&str>) -> Cluster {
        let fields = json!({
            "name": name, "online": reason.is_none(), "parent": parent, "path": [], "labels": {}, "relay": false,
            "sealed": true, "unsealedReason": null,
            "since": "1970-01-01T00:00:00Z", "reason": reason, "reasonCode": reason,
        });
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_lost_relay_is_explained_once() {
        let clusters = [
            cluster("a", Some("root"), Some("shutdown")),
            cluster("a1", Some("a"), Some("cut_off")),
            cluster("a2", Some("a1"), Some("cut_off")),
            cluster("b", Some("root"), None),
            cluster("root", None, None),
        ];
        let expected = "\
CLUSTER      STATE    FOR  RTT  ROLE  NOTE
root         online   0s   -    root  -
├─ a         offline  0s   -    site  shutdown
│  └─ a1     cut off  0s   -    site  -
│     └─ a2  cut off  0s   -    site  -
└─ b         online   0s   -    site  -";
        assert_eq!(table(&clusters, Timestamp::default()).to_string(), expected);
    }

    #[test]
    fn loops_and_orphans_are_each_shown_once() {
        let gone = Some("offline");
        let clusters = [
            cluster("a", Some("b"), gone),
            cluster("b", Some("a"), gone),
            cluster("c", Some("(hidden)"), None),
            cluster("d", Some("d"), gone),
            cluster("root", None, None),
        ];
        let shown: Vec<_> = rows(&clusters).iter().map(|row| (row.cluster.name.as_str(), row.depth)).collect();
        assert_eq!(shown, [("root", 0), ("c", 0), ("a", 0), ("b", 1), ("d", 0)]);
    }
}
