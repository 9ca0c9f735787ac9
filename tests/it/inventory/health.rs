//! Clusters whose trouble could pass unseen.

use serde_json::json;

use super::columns::table;
use crate::{faults::machine::set_clock, support::*};

/// The path of a kubeconfig that acts as this user.
pub fn kubeconfig_as(lab: &Lab, user: &str) -> String {
    let mut config = lab.kubectl(&["config", "view", "--raw", "-o", "json"]).json();
    config["users"][0]["user"]["as"] = json!(user);
    let path = format!("{}-{}", lab.kubeconfig(), user.replace(':', "-"));
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

/// The STATE and NOTE of a cluster, which `cluster list` and `tree` must agree on.
#[track_caller]
fn listed(root: &Controller, name: &str) -> (String, String) {
    let row = table(&root.cli(&["cluster", "list"]).ok()).remove(name).unwrap();
    let tree = root.cli(&["tree", "--no-probe"]).ok();
    let line = tree.lines().find(|line| line.contains(&format!("─ {name} "))).unwrap();
    assert!(line.contains(&row["STATE"]) && line.ends_with(&row["NOTE"]), "{tree}");
    (row["STATE"].clone(), row["NOTE"].clone())
}

#[test]
fn a_site_that_may_list_nothing_needs_attention_until_it_may() {
    let (lab, root) = (Lab::shared(0), Controller::root(&[]));
    let _site = root.join("shop", &root, &["-k", &kubeconfig_as(lab, "may-list-nothing")]);
    eventually("the cause of each kind", || {
        let series = |kind| format!(r#"inventory_incomplete{{cluster="shop",kind="{kind}",state="forbidden"}}"#);
        ["nodes", "pods", "services", "deployments"].iter().all(|kind| root.metric(&series(kind)) == 1.0)
    });
    let cause = "its inventory of nodes, pods, services, deployments is incomplete: \
                 its account may not list and watch nodes; grant that, or narrow its --inventory";
    assert_eq!(listed(&root, "shop"), ("degraded".into(), cause.into()));
    assert!(root.cli(&["cluster", "get", "shop"]).ok().contains(cause));
    assert_eq!(root.json(&["cluster", "get", "shop"])["inventoryError"], cause);

    let binding = ["create", "clusterrolebinding", "may-list-nothing", "--user=may-list-nothing"];
    lab.kubectl(&[&binding[..], &["--clusterrole=cluster-admin"]].concat()).ok();
    root.wait_cluster("shop", "well again", |cluster| cluster["inventoryError"].is_null());
    assert_eq!(listed(&root, "shop"), ("online".into(), "-".into()));
    assert_eq!(root.metric("inventory_incomplete"), 0.0);
}

/// The root's date is moved on, rather than the minute waited out.
#[test]
fn a_site_that_does_not_return_with_its_relay_is_offline_also_across_a_restart_of_the_root() {
    let mut root = Controller::new("root");
    set_clock(&mut root, 0);
    root.start();
    root.wait_ready();
    let [mut first, mut second] = [("first", "a"), ("second", "b")].map(|(relay, site)| {
        let relay = root.join_relay(relay, &root, &[]);
        let site = root.join(site, &relay, &["--failover", "configured"]);
        relay.kill();
        root.wait_cluster(&site.name, "cut off", |cluster| cluster["health"] == "cut_off");
        relay
    });
    let down =
        |root: &Controller, name, state| root.metric(&format!(r#"cluster_down{{cluster="{name}",state="{state}"}}"#));
    let return_for_a_minute = |root: &mut Controller, relay: &mut Controller, site, ahead| {
        let since = root.wait_offline(site)["since"].take();
        assert_eq!((down(root, site, "offline"), down(root, site, "cut_off")), (0.0, 1.0));
        relay.start();
        root.wait_online(&relay.name);
        set_clock(root, ahead);
        let cluster = root.wait_cluster(site, "offline by itself", |cluster| cluster["health"] == "offline");
        assert_eq!((&cluster["reasonCode"], &cluster["since"]), (&json!("offline"), &since));
        let cause = format!("it did not attach again when its parent {} returned", relay.name);
        assert_eq!(listed(root, site), ("offline".into(), cause));
        assert_eq!((down(root, site, "offline"), down(root, site, "cut_off")), (1.0, 0.0));
    };
    return_for_a_minute(&mut root, &mut first, "a", 61);

    root.terminate().ok();
    root.start();
    assert_eq!(root.wait_offline("a")["health"], "offline");
    return_for_a_minute(&mut root, &mut second, "b", 122);
}
