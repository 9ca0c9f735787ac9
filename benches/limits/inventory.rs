//! The rows that the root holds and stores, from real sites that share one API server.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    root::{MIB, Root},
    support::Lab,
    swarm::shop,
};

/// Nearly the 3 MiB that one cluster may have of a kind, in few objects.
fn add_nodes(lab: &Lab) {
    let long = |start: String| format!("{start:x<253}");
    let node = |number| {
        let conditions = (0..24).map(|it| json!({"type": long(format!("c{it}")), "status": long("s".into())}));
        let status = json!({"conditions": Value::from_iter(conditions)});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("n{number}")}, "status": status})
    };
    lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter((0..240).map(node))}).to_string());
}

pub fn rows(root: &mut Root) -> String {
    const CLUSTERS: usize = 500;
    let lab = Lab::start();
    add_nodes(&lab);
    root.start_ready(&[]);
    let flags = ["-k", lab.kubeconfig(), "--inventory", "nodes"];
    let sites = Vec::from_iter((0..CLUSTERS).map(|number| root.join(&shop(number), root, &flags)));
    let held_mib = |root: &Root| root.metric("inventory_bytes") as usize / MIB;
    let count = |state: &str| {
        let clusters = root.json(&["cluster", "list"]);
        clusters.as_array().unwrap().iter().filter(|it| it["inventory"]["nodes"]["state"] == state).count()
    };
    root.wait("each list to be held or capped", || count("current") + count("capped") == CLUSTERS);
    let (held, capped) = (held_mib(root), count("capped"));
    assert!((1020..=1024).contains(&held), "{held} MiB are held");

    // The root saves 256 KiB a second, so this takes 17 minutes.
    let written = || std::fs::metadata(root.data_dir().join("fleet.redb")).unwrap().modified().unwrap();
    root.wait("the last write", || written().elapsed().is_ok_and(|since| since > Duration::from_secs(30)));
    drop(sites);
    root.restart();
    root.cli(&["get", "nodes", "-c", &shop(0)]).ok();
    let restored = held_mib(root);
    assert!((252..=256).contains(&restored), "{restored} MiB were stored");
    format!("{held} MiB held and {capped} of {CLUSTERS} clusters `capped`; {restored} MiB are back after a restart")
}
