//! The root with its store, and its `Cluster` objects, in a real API server.

use std::time::{Duration, Instant};

use crate::{
    RELAYS,
    support::{Controller, Lab},
    trial::{MIB, Trial},
};

const CLUSTERS: &str = "/apis/ote.baidu.com/v1/namespaces/kube-system/clusters?resourceVersion=0";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets?labelSelector=ote.baidu.com/clustercontroller";

pub fn measure(clusters: usize) -> Trial {
    let lab = Lab::start();
    let root = Controller::root(&["--store", "kubernetes", "-k", lab.kubeconfig()]);
    let start = Instant::now();
    let mut trial = Trial::enrol(root, clusters, RELAYS);
    // A listing is dear, so it is made seldom. The root has an object too.
    trial.wait("each object to say online", Duration::from_secs(3), || {
        lab.kubectl(&["get", "--raw", CLUSTERS]).stdout.matches(r#""status":"online""#).count() > clusters
    });
    trial.note("from the start until each `Cluster` object says online", format!("{} s", start.elapsed().as_secs()));
    trial.settle();
    trial.memory("the root's memory");

    let secrets = lab.kubectl(&["get", "--raw", SECRETS]).json();
    let secrets = secrets["items"].as_array().unwrap();
    let coded = secrets.iter().flat_map(|secret| secret["data"].as_object().unwrap().values());
    let bytes = coded.map(|text| text.as_str().unwrap().len() * 3 / 4).sum::<usize>() as f64;
    trial.note("the store", format!("{} Secrets, {:.1} MiB", secrets.len(), bytes / MIB));
    let objects = lab.kubectl(&["get", "--raw", CLUSTERS]).stdout.len() as f64;
    trial.note("the `Cluster` objects, as JSON", format!("{:.1} MiB", objects / MIB));
    let metrics = lab.kubectl(&["get", "--raw", "/metrics"]).ok();
    let size = metrics.lines().find(|line| line.starts_with("apiserver_storage_size_bytes")).unwrap();
    let size: f64 = size.rsplit(' ').next().unwrap().parse().unwrap();
    trial.note("etcd's file, with all history", format!("{:.0} MiB", size / MIB));

    trial.restart();
    trial
}
