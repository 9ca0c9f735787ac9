//! Relays that die and return, and parents that make a loop.

use serde_json::json;

use crate::support::{Controller, eventually};

/// Waits until `site` has saved that it may fail over to `candidate`, which it does in the background.
#[track_caller]
pub fn wait_learned(site: &Controller, candidate: &Controller) {
    eventually(&format!("{} to learn of {}", site.name, candidate.name), || {
        let saved = std::fs::read_to_string(site.data_dir().join("parents.json"));
        saved.is_ok_and(|saved| saved.contains(&candidate.tunnel.to_string()))
    });
}

#[test]
fn a_subtree_moves_to_a_sibling_of_its_dead_relay_and_goes_home_when_it_returns() {
    let root = Controller::root(&[]);
    let sibling = root.join_relay("relay-b", &root, &[]);
    let mut home = root.join_relay("relay-a", &root, &[]);
    let shop = root.join("shop", &home, &[]);
    let till = root.join("till", &shop, &[]);
    let pinned = root.join("pinned", &home, &["--failover", "configured"]);
    let mut rebooted = root.join("rebooted", &home, &[]);
    root.wait_answers("shop,till,pinned,rebooted");

    [&shop, &rebooted].into_iter().for_each(|site| wait_learned(site, &sibling));
    rebooted.kill();
    home.kill();
    root.wait_below("shop", "relay-b");
    root.wait_answers("shop,till");
    assert_eq!(root.wait_online("till")["path"], json!(["root", "relay-b", "shop", "till"]));

    // It can only know of the sibling from its disk.
    rebooted.start();
    root.wait_below("rebooted", "relay-b");

    eventually("several dials by the pinned site", || {
        pinned.metric(r#"handshake_failures_total{peer="parent""#) >= 3.0
    });
    let result = &root.request(&["-c", "pinned", "-d", "status", "/"])[0];
    assert!(result["code"] == 503 && result["outcome"] == "not-sent", "{result}");

    home.start();
    for name in ["pinned", "shop", "rebooted"] {
        root.wait_below(name, "relay-a");
    }
    root.wait_answers("shop,till,pinned,rebooted");
    assert_eq!(root.wait_online("till")["path"], json!(["root", "relay-a", "shop", "till"]));
    assert_eq!(till.metric("link_closes_total"), 0.0, "the subtree stays attached through both moves");
}

#[test]
fn only_the_relay_role_makes_a_sibling_a_candidate_and_other_addresses_come_first() {
    let root = Controller::root(&[]);
    let spare = root.join("spare", &root, &[]);
    let backup = root.join("backup", &root, &[]);
    let orphan_moves = |name: &str, args: &[&str], new_parent: &str| {
        let parent = root.join(&format!("{name}-parent"), &root, &[]);
        let site = root.join(name, &parent, args);
        root.wait_answers(name);
        wait_learned(&site, if new_parent == spare.name { &spare } else { &root });
        parent.kill();
        root.wait_below(name, new_parent);
    };

    orphan_moves("first", &[], "root");
    root.cli(&["cluster", "set", "spare", "--relay", "true"]).ok();
    orphan_moves("second", &[], &spare.name);
    orphan_moves("third", &["-p", &backup.tunnel.to_string()], "backup");
    root.cli(&["cluster", "set", "spare", "--relay", "false"]).ok();
    orphan_moves("fourth", &[], "root");
}

#[test]
fn a_loop_of_parents_is_named_and_never_preferred_to_a_way_out() {
    let root = Controller::root(&[]);
    let [mut a, mut b] = ["a", "b"].map(|name| root.join(name, &root, &["--failover", "configured"]));
    a.kill();
    b.kill();
    a.set("-p", &b.tunnel);
    b.set("-p", &a.tunnel);
    a.start();
    b.start();
    eventually("one of them to name the loop", || {
        let causes = [a.readiness().unwrap_err(), b.readiness().unwrap_err()];
        causes.iter().any(|cause| cause.contains("loop")).then_some(()).ok_or(causes)
    });

    b.set("-p", format!("{},{}", a.tunnel, root.tunnel));
    a.kill();
    b.restart();
    root.wait_below("b", "root");
    a.start();
    // Its first address is now alive and reaches the root, but only through itself.
    b.wait_for_log("loop");
    root.wait_answers("a,b");
    assert_eq!(root.wait_online("a")["path"], json!(["root", "b", "a"]));
}
