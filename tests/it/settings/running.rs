//! The heartbeat, the log level and the inventory change in a running site, and hold when it restarts cut off.

use super::{assert_never_offline, set, wait_not_taken, wait_taken, wait_unset};
use crate::support::*;

const PING: &str = "frame=Ping";

#[test]
fn a_heartbeat_and_a_log_level_beat_the_flags_on_links_that_are_up_until_they_are_unset() {
    let root = Controller::root(&[]);
    let (way_up, token) = (Tap::start(&root.tunnel), root.token(&[]));
    let mut hub = root.admit(Controller::site("hub", &way_up, &token).with(&["--heartbeat", "1h"]));
    let shop = root.join("shop", &hub, &[]);
    let attachments = |site: &Controller| site.log().matches(" attached ").count();
    let count = |site: &Controller, side: &str, frame: &str| {
        site.log().lines().filter(|line| line.contains(side) && line.contains(frame)).count()
    };
    assert!(!hub.log().contains("TRACE"));

    set(&root, "hub --heartbeat 3s --log-level 5");
    wait_taken(&root, "hub", "heartbeat");
    eventually("probes on both links", || count(&hub, "Parent", PING) >= 3 && count(&hub, "Child", "frame=Pong") >= 3);
    assert!(attachments(&hub) >= 2 && attachments(&shop) >= 2);
    assert!(!hub.log().contains(token.rsplit('.').next().unwrap()));
    assert_never_offline(&root, "hub");
    assert_never_offline(&root, "shop");

    way_up.refuse();
    hub.restart();
    eventually("probes from the child while the root is out of reach", || count(&hub, "Parent", PING) >= 3);
    way_up.resume();
    root.wait_answers("hub,shop");
    // With the flag's heartbeat, this would take an hour to find.
    way_up.discard();
    hub.wait_for_log("heartbeat_timeout");

    root.wait_answers("hub,shop");
    let before = attachments(&shop);
    set(&root, "hub --unset heartbeat --unset log-level");
    wait_unset(&root, "hub");
    eventually("the child to take the flag's heartbeat", || attachments(&shop) > before);
    let logged = hub.log().len();
    root.wait_answers("hub,shop");
    hub.terminate().ok();
    let since = hub.log().split_off(logged);
    assert!(since.contains("stopping") && !since.contains("TRACE"), "{since}");
}

#[test]
fn the_inventory_narrows_within_the_sites_own_and_its_rows_go_and_return() {
    let (root, lab) = (Controller::root(&[]), Lab::shared(0));
    lab.apply(
        "
{apiVersion: v1, kind: Namespace, metadata: {name: narrowed}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: narrowed}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: narrowed}, spec: {containers: [{name: c, image: web}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: narrowed}, spec: {ports: [{port: 80}]}}",
    );
    let own = ["-k", lab.kubeconfig(), "--inventory", "pods,services", "--inventory-namespaces", "narrowed"];
    let shop = root.join("shop", &root, &own);
    let wait_rows = |pods: usize, services: usize| {
        let shown = root.wait_cluster("shop", &format!("shown with {pods} pods and {services} services"), |shop| {
            let has = |kind: &str, total: usize| {
                let tally = &shop["inventory"][kind];
                tally["total"] == total && tally["state"] == if total == 0 { "off" } else { "current" }
            };
            has("pods", pods) && has("services", services) && has("deployments", 0) && has("nodes", 0)
        });
        assert_eq!(root.json(&["get", "pods", "-c", "shop"]).as_array().unwrap().len(), pods, "{shown}");
    };
    wait_rows(1, 1);

    set(&root, "shop --inventory svc");
    wait_taken(&root, "shop", "inventory");
    wait_rows(0, 1);
    set(&root, "shop --inventory pods,deployments");
    wait_not_taken(&root, "shop", "inventory", "own --inventory leaves out deployments");
    wait_rows(1, 0);
    set(&root, "shop --inventory none");
    wait_rows(0, 0);
    set(&root, "shop --unset inventory");
    wait_rows(1, 1);
    assert_eq!(shop.log().matches("starting").count(), 1);
}

#[test]
fn a_site_that_enrols_again_drops_the_settings_of_its_earlier_life() {
    let root = Controller::root(&[]);
    let (_hub, mut shop) = (root.join("hub", &root, &[]), root.join("shop", &root, &[]));
    set(&root, "shop --parent hub");
    wait_taken(&root, "shop", "parent");
    shop.terminate().ok();
    root.cli(&["cluster", "remove", "shop"]).ok();

    shop = shop.env("CLUSTERCONTROLLER_TOKEN", root.token(&[]));
    shop.start();
    shop.wait_for_log("took settings from the root");
    root.wait_below("shop", "root");
}

#[test]
fn a_heartbeat_that_is_too_short_for_a_link_loses_no_site_and_an_older_release_takes_none() {
    let root = Controller::root(&[]);
    let link = Pace { bits_per_second: 1e8, one_way: std::time::Duration::from_millis(300) }.link(&root.tunnel);
    let mut site = root.admit(Controller::site("ship", &link, &root.token(&[])).with(&["--failover", "configured"]));
    set(&root, "ship --heartbeat 200ms");
    wait_taken(&root, "ship", "heartbeat");
    site.restart();
    site.wait_for_log("the heartbeat is too short for this link");
    root.wait_answers("ship");

    site.terminate().ok();
    let _site = site.released().started();
    wait_not_taken(&root, "ship", "heartbeat", "release");
}
