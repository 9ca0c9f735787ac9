//! A cluster's page, with a real API server behind it.

use std::time::Instant;

use super::browser::Browser;
use crate::support::*;

const OBJECTS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: dashboard}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: till, namespace: dashboard}
spec:
  replicas: 0
  selector: {matchLabels: {app: till}}
  template:
    metadata: {labels: {app: till}}
    spec: {containers: [{name: till, image: '<img src=x>'}]}
";

#[test]
fn the_open_page_follows_a_sites_objects_and_its_api_and_marks_what_is_stale() {
    let (lab, root) = (Lab::shared(1), Controller::root(&[]));
    lab.apply(OBJECTS);
    let tap = Tap::start(lab.address());
    let site = root.join("shop", &root, &["-k", &lab.kubeconfig_via(&tap)]);
    let browser = Browser::start();
    browser.open(&root.cli(&["ui"]).ok());
    browser.sees("#row-shop .version", "v1.");
    browser.click("#row-shop");
    browser.click("[data-key=deployments]");
    browser.press("/dashboard/till");
    browser.sees("tbody tr", "dashboard / till Healthy 0/0 0 <img src=x>");

    lab.kubectl(&["-n", "dashboard", "scale", "deployment", "till", "--replicas=2"]).ok();
    let changed = Instant::now();
    browser.sees("tbody tr:has(.warn)", "0/2");
    eprintln!("the change showed after {:?}", changed.elapsed());
    browser.sees(".title", "Degraded");
    browser.review("cluster");

    tap.refuse();
    browser.sees(".title", "API down");
    site.kill();
    browser.sees(".title", "Offline");
    browser.sees(".notice", "Stale: last known");
    browser.sees("tbody tr", "dashboard / till");
    browser.review("stale");

    root.cli(&["cluster", "import", "depot", "--kube-config", lab.kubeconfig()]).ok();
    browser.click(".brand");
    browser.sees("#row-depot .tag", "imported");
    browser.click("#row-depot");
    browser.sees(".title", "depot Degraded imported");
    browser.sees("[data-key=deployments]", "unhealthy");
    browser.review("imported");
    root.kill();
    browser.sees("#outage", "may be out of date");
}
