//! Trouble that a cluster's link and its API server do not show.

use super::browser::Browser;
use crate::{faults::machine::set_clock, inventory::health::kubeconfig_as, support::*};

const OBJECTS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: attention}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: till, namespace: attention}
spec:
  selector: {matchLabels: {app: till}}
  template:
    metadata: {labels: {app: till}}
    spec: {hostNetwork: true, containers: [{name: till, image: localhost/missing, imagePullPolicy: Never}]}
";

#[test]
fn the_page_shows_a_refused_list_a_site_that_stays_away_and_why_a_rollout_is_stuck() {
    let lab = Lab::shared_node();
    lab.apply(OBJECTS);
    let mut root = Controller::new("root");
    set_clock(&mut root, 0);
    root.start();
    root.wait_ready();
    let mut relay = root.join_relay("relay", &root, &[]);
    let kiosk = root.join("kiosk", &relay, &["--failover", "configured"]);
    let browser = Browser::start();
    browser.open(&root.cli(&["ui"]).ok());
    browser.sees(".title", "all is well");

    let _barred = root.join("barred", &root, &["-k", &kubeconfig_as(lab, "barred")]);
    browser.sees(".title", "1 needs attention");
    browser.sees("#row-barred", "Degraded");
    browser.sees("#row-barred", "may not list and watch nodes");

    relay.kill();
    browser.sees("#row-kiosk", "Cut off");
    kiosk.kill();
    relay.start();
    root.wait_online("relay");
    set_clock(&mut root, 61);
    browser.sees("#row-kiosk", "Offline");
    browser.sees("#row-kiosk", "when its parent relay returned");

    let _shop = root.join("shop", &root, &["-k", lab.kubeconfig(), "--inventory-namespaces", "attention"]);
    browser.sees("#row-shop", "unhealthy");
    browser.click("#row-shop");
    browser.click("[data-key=deployments]");
    browser.sees("tbody tr", "incomplete: ErrImageNeverPull");
    browser.click("[data-key=pods]");
    browser.sees("tbody tr", "lab-node localhost/missing");
    browser.review("attention");
}
