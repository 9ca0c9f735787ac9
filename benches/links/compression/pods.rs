//! Pods as twenty Deployments and their kubelets would write them, with random names, ids, digests and times.

use std::{
    io::{self, Write},
    net::{SocketAddr, TcpStream},
};

use fastrand::Rng;
use serde_json::{Value, json};

pub const COUNT: usize = 300;
pub const PATH: &str = "/api/v1/namespaces/default/pods";
const APPS: [&str; 20] = [
    "basket", "billing", "camera", "catalog", "checkout", "coupons", "display", "gateway", "kiosk", "labels", "ledger",
    "loyalty", "orders", "payments", "pricing", "printer", "scanner", "search", "stock", "till",
];
const SETTINGS: [&str; 8] = ["DATABASE", "CACHE", "QUEUE", "AUTH", "TRACING", "STORAGE", "FEATURES", "MAIL"];

pub struct Pods {
    api: SocketAddr,
    random: Rng,
    /// The name and the status of each.
    pods: Vec<(String, Value)>,
}

fn hex(random: &mut Rng, digits: usize) -> String {
    (0..digits).map(|_| random.digit(16)).collect()
}

fn time(random: &mut Rng) -> String {
    format!("2025-03-{:02}T{:02}:{:02}:{:02}Z", random.u8(1..29), random.u8(..24), random.u8(..60), random.u8(..60))
}

fn container(random: &mut Rng, name: &str) -> Value {
    let port = random.u16(3000..9000);
    let probe = |path| json!({"httpGet": {"path": path, "port": "http"}, "initialDelaySeconds": port % 20});
    let mut env = vec![json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})];
    for setting in random.choose_multiple(SETTINGS, usize::from(2 + port % 6)) {
        let url = format!("https://{}.shop.svc.cluster.local:{}", APPS[random.usize(..20)], random.u16(3000..9000));
        env.push(json!({"name": format!("{}_{setting}_URL", name.to_uppercase()), "value": url}));
    }
    json!({
        "name": name, "image": format!("registry.example.com/shop/{name}:1.{}.{}", random.u8(..40), random.u8(..9)),
        "args": [format!("--listen=:{port}"), format!("--config=/etc/{name}/config.yaml")], "env": env,
        "ports": [{"name": "http", "containerPort": port}],
        "resources": {
            "requests": {"cpu": format!("{}0m", random.u8(1..50)), "memory": "128Mi"}, "limits": {"memory": "1Gi"},
        },
        "livenessProbe": probe("/healthz"), "readinessProbe": probe("/readyz"),
        "volumeMounts": [{"name": "config", "mountPath": format!("/etc/{name}"), "readOnly": true}],
    })
}

fn template(random: &mut Rng, app: &str) -> Value {
    let (hash, mut containers) = (hex(random, 10), vec![container(random, app)]);
    containers.extend((random.u8(..3) == 0).then(|| container(random, "envoy")));
    let uid = [8, 4, 4, 4, 12].map(|digits| hex(random, digits)).join("-");
    json!({
        "metadata": {
            "generateName": format!("{app}-{hash}-"),
            "labels": {"app.kubernetes.io/name": app, "app.kubernetes.io/part-of": "shop", "pod-template-hash": hash},
            "annotations": {"checksum/config": hex(random, 64), "prometheus.io/scrape": "true"},
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{hash}"), "uid": uid,
                "controller": true, "blockOwnerDeletion": true,
            }],
        },
        "spec": {"containers": containers, "volumes": [{"name": "config", "configMap": {"name": app}}]},
    })
}

fn status(random: &mut Rng, pod: &Value, node: u8) -> Value {
    let (created, started, ip) = (time(random), time(random), format!("10.42.{node}.{}", random.u8(2..)));
    let conditions =
        ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"].map(|kind| {
            let time = if kind.contains("Ready") { &started } else { &created };
            json!({"type": kind, "status": "True", "lastTransitionTime": time})
        });
    let containers = Vec::from_iter(pod["spec"]["containers"].as_array().unwrap().iter().map(|container| {
        let image = container["image"].as_str().unwrap();
        let digest =
            hex(&mut Rng::with_seed(image.bytes().fold(0, |seed, byte| seed.rotate_left(5) ^ u64::from(byte))), 64);
        json!({
            "name": container["name"], "image": image, "imageID": format!("{image}@sha256:{digest}"),
            "containerID": format!("containerd://{}", hex(random, 64)), "ready": true, "started": true,
            "restartCount": 0, "state": {"running": {"startedAt": started}},
        })
    }));
    let host = format!("192.168.10.{node}");
    json!({
        "phase": "Running", "conditions": conditions, "containerStatuses": containers, "startTime": created,
        "hostIP": host, "hostIPs": [{"ip": host}], "podIP": ip, "podIPs": [{"ip": ip}],
    })
}

impl Pods {
    /// `api` serves the API in plain HTTP.
    pub fn create(api: SocketAddr) -> Self {
        let mut this = Self { api, random: Rng::with_seed(1), pods: Vec::new() };
        this.call("POST", "/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": "shop"}}));
        for mut pod in APPS.map(|app| template(&mut this.random, app)).into_iter().cycle().take(COUNT) {
            let node = this.random.u8(1..7);
            pod["spec"]["nodeName"] = format!("node-{node}").into();
            pod["spec"]["serviceAccountName"] = "shop".into();
            let created = this.call("POST", &format!("{PATH}?fieldManager=kube-controller-manager"), &pod);
            let name = created["metadata"]["name"].as_str().unwrap().to_owned();
            this.pods.push((name, status(&mut this.random, &pod, node)));
            this.write_status(this.pods.len() - 1);
        }
        this
    }

    /// Restarts a container of any one pod.
    pub fn change_one(&mut self) {
        let (at, now) = (self.random.usize(..COUNT), time(&mut self.random));
        let container = &mut self.pods[at].1["containerStatuses"][0];
        container["lastState"] = json!({"terminated": {
            "containerID": container["containerID"], "exitCode": 137, "reason": "OOMKilled",
            "startedAt": container["state"]["running"]["startedAt"], "finishedAt": now,
        }});
        container["containerID"] = format!("containerd://{}", hex(&mut self.random, 64)).into();
        container["restartCount"] = (container["restartCount"].as_u64().unwrap() + 1).into();
        container["state"] = json!({"running": {"startedAt": now}});
        self.write_status(at);
    }

    /// A watch of the changes from now on.
    pub fn watch_uri(&self) -> String {
        let list = self.call("GET", &format!("{PATH}?limit=1"), &Value::Null);
        format!("{PATH}?watch=true&resourceVersion={}", list["metadata"]["resourceVersion"].as_str().unwrap())
    }

    fn write_status(&self, at: usize) {
        let (name, status) = &self.pods[at];
        self.call("PATCH", &format!("{PATH}/{name}/status?fieldManager=kubelet"), &json!({"status": status}));
    }

    fn call(&self, method: &str, uri: &str, body: &Value) -> Value {
        let (mut stream, body) = (TcpStream::connect(self.api).unwrap(), body.to_string());
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let head = format!("Host: {}\r\nContent-Type: application/{kind}\r\nContent-Length: {}", self.api, body.len());
        stream.write_all(format!("{method} {uri} HTTP/1.0\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let response = io::read_to_string(stream).unwrap();
        assert!(response.starts_with("HTTP/1.0 20"), "{response}");
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}
