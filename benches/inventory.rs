//! A site with 5,000 pods in a real API server: its memory, how soon a change shows, and what it costs while idle.
//!
//! docs/performance.md gives the method.

#[path = "../tests/it/inventory/meter.rs"]
pub mod meter;
#[path = "../tests/it/support/mod.rs"]
pub mod support;

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use support::{Controller, Lab, Tap, eventually};

const PODS: usize = 5000;
const CHANGES: usize = 20;
const MAX_RESIDENT_MIB: f64 = 40.0;
const MAX_DELAY: Duration = Duration::from_secs(2);

fn name(number: usize) -> String {
    format!("checkout-7d9f8b6c5d-{number:05}")
}

/// About the size of a real workload's, as the API server sends it.
fn pod(number: usize) -> Pod {
    let env = Value::from_iter((0..20).map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(40)})));
    let container = json!({"name": "app", "image": "registry.example.com/shop/checkout:1.2.3", "env": env});
    let metadata =
        json!({"name": name(number), "labels": {"app": "checkout"}, "annotations": {"config": "x".repeat(1000)}});
    serde_json::from_value(json!({"metadata": metadata, "spec": {"nodeName": "node-1", "containers": [container]}}))
        .unwrap()
}

async fn set_status(pods: &Api<Pod>, number: usize, is_ready: bool) {
    let container = json!({"name": "app", "ready": is_ready, "restartCount": 0, "image": "checkout", "imageID": ""});
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let status = json!({"status": {"phase": "Running", "conditions": [ready], "containerStatuses": [container]}});
    pods.patch_status(&name(number), &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
}

async fn fill(lab: &Lab) -> Api<Pod> {
    let kubeconfig = kube::config::Kubeconfig::read_from(lab.kubeconfig()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.proxy_url = None;
    let pods = Api::namespaced(kube::Client::try_from(config).unwrap(), "default");
    let create = async |number| {
        pods.create(&PostParams::default(), &pod(number)).await.unwrap();
        set_status(&pods, number, true).await;
    };
    stream::iter(0..PODS).for_each_concurrent(16, create).await;
    pods
}

fn peak_mib(site: &Controller) -> f64 {
    site.peak_memory_bytes() as f64 / f64::from(1 << 20)
}

fn main() {
    let (lab, runtime) = (Lab::start(), tokio::runtime::Runtime::new().unwrap());
    lab.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: default}}");
    lab.apply("{apiVersion: v1, kind: Node, metadata: {name: node-1}}");
    meter::renew(&lab, "node-1", true);
    let pods = runtime.block_on(fill(&lab));

    let root = Controller::root(&[]);
    let (tap, start) = (Tap::start(&root.tunnel), Instant::now());
    let mut site = root.admit(Controller::site("site", &tap, &root.token(&[])).with(&["-k", lab.kubeconfig()]));
    let wait_whole = || {
        let is_whole = |pods: &Value| pods["total"] == PODS && pods["stale"] == false;
        root.wait_cluster("site", "listed", |cluster| is_whole(&cluster["inventory"]["pods"]))
    };
    wait_whole();
    println!("first inventory: {:.1} s, {} kB on the link", start.elapsed().as_secs_f64(), tap.bytes() / 1000);

    let before = tap.bytes();
    let mut delays: [Duration; CHANGES] = std::array::from_fn(|number| {
        let start = Instant::now();
        runtime.block_on(set_status(&pods, number, false));
        eventually("the change to show", || {
            root.json(&["get", "pods", "--unhealthy"]).as_array().unwrap().len() > number
        });
        start.elapsed()
    });
    delays.sort();
    let (median, worst, bytes) = (delays[CHANGES / 2], delays[CHANGES - 1], (tap.bytes() - before) / CHANGES as u64);
    println!("a change shows in get: median {median:.0?}, worst {worst:.0?} of {CHANGES}; {bytes} bytes on the link");
    let resident = peak_mib(&site);
    let bare = root.join("bare", &root, &["-k", lab.kubeconfig(), "--inventory", "none"]);
    root.wait_cluster("bare", "healthy", |cluster| cluster["health"] == "healthy");
    println!("the site's peak resident memory: {resident:.1} MiB, and {:.1} MiB without inventory", peak_mib(&bare));

    site.terminate().ok();
    root.wait_offline("site");
    site.set("--heartbeat", humantime::format_duration(meter::HEARTBEAT));
    site.start();
    wait_whole();
    let (per_heartbeat, daily) = meter::idle_rate(&tap, &lab, "node-1");
    println!("idle: {per_heartbeat:.0} bytes a heartbeat, {:.2} MB a day", daily / 1e6);

    assert!(resident < MAX_RESIDENT_MIB && worst < MAX_DELAY && daily < meter::DAILY_BUDGET_BYTES, "over a target");
}
