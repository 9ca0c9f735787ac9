//! Inventory and health against a real API server, with the root's state in it too.

use serde_json::json;

use super::{get, meter::renew, wait_rows};
use crate::support::*;

const OBJECTS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: shop}}
---
apiVersion: v1
kind: Node
metadata: {name: n1, labels: {node-role.kubernetes.io/worker: ''}, annotations: {note: hunter2}}
status:
  capacity: {cpu: '4', memory: 8Gi}
  allocatable: {cpu: 3500m, memory: 7Gi}
  addresses: [{type: Hostname, address: n1}, {type: InternalIP, address: 192.0.2.1}]
  nodeInfo: {kubeletVersion: v1.34.0, osImage: '=1+1'}
---
{apiVersion: v1, kind: Node, metadata: {name: n2}, status: {capacity: {cpu: '2', memory: 512Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: till, namespace: shop, annotations: {note: hunter2}}
spec: {nodeName: n1, containers: [{name: c, image: till, env: [{name: PASSWORD, value: hunter2}]}]}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop}, spec: {containers: [{name: c, image: web}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {selector: {app: web}, ports: [{port: 80}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: 'web:1'}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: pods, namespace: shop},
 rules: [{apiGroups: [''], resources: [pods], verbs: [list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: pods, namespace: shop},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pods},
 subjects: [{kind: ServiceAccount, name: default, namespace: shop}]}
";

const SLICE: &str = "
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web-1, namespace: shop, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.7], conditions: {ready: true}}, {addresses: [192.0.2.8], conditions: {ready: false}}]
";

/// The path of a kubeconfig for the account that may only see the pods in `shop`.
fn narrow_account(lab: &Lab) -> String {
    let mut config = lab.kubectl(&["config", "view", "--raw", "-o", "json"]).json();
    config["users"][0]["user"] = json!({"token": lab.kubectl(&["-n", "shop", "create", "token", "default"]).ok()});
    let path = format!("{}-narrow", lab.kubeconfig());
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

#[test]
fn the_root_shows_what_is_broken_and_where_even_while_a_site_is_off() {
    let lab = Lab::start();
    lab.apply(OBJECTS);
    renew(&lab, "n1", true);
    let mut root = Controller::root(&["-k", lab.kubeconfig(), "--store", "kubernetes", "--inventory", "nodes"]);
    let (mut relay, api) = (root.join_relay("relay", &root, &[]), Tap::start(lab.address()));
    let _shop = root.join("shop", &relay, &["-k", &lab.kubeconfig_via(&api), "--failover", "configured"]);
    let _narrow = root.join("narrow", &root, &["-k", &narrow_account(&lab), "--inventory-namespaces", "shop"]);
    let wait_health =
        |root: &Controller, name, health: &str| root.wait_cluster(name, health, |it| it["health"] == health);

    let nodes = ["root n1 null", "root n2 NotReady", "shop n1 null", "shop n2 NotReady"];
    let node = wait_rows(&root, "nodes", "cluster name problem", &nodes).remove(2);
    assert_eq!(
        json!([
            node["roles"],
            node["addresses"],
            node["kubeletVersion"],
            node["allocatable"]["cpu"],
            node["conditions"]
        ]),
        json!([["worker"], ["192.0.2.1"], "v1.34.0", "3500m", {"DiskPressure": "False", "Ready": "True"}])
    );
    assert!(get(&root, "nodes -c shop -o csv").ok().contains(r#","'=1+1","#));
    wait_rows(&root, "pods -c shop", "name problem node stale", &["till Pending n1 false", "web Pending null false"]);
    wait_rows(&root, "services -c shop --unhealthy", "name ports problem", &["web [80/TCP] NoReadyEndpoints"]);
    wait_rows(&root, "deployments -c shop", "replicas images problem", &["2 [web:1] ReplicasUnavailable"]);
    assert!(wait_health(&root, "shop", "healthy")["kubernetesVersion"].as_str().unwrap().starts_with("v1."));
    wait_health(&root, "relay", "linked");

    // Changes.
    let status = |pod, status: &str| {
        lab.kubectl(&["-n", "shop", "patch", "pod", pod, "--subresource", "status", "-p", &format!("status: {status}")])
            .ok()
    };
    status("web", "{phase: Running, conditions: [{type: Ready, status: 'True'}]}");
    let state = "{waiting: {reason: CrashLoopBackOff, message: hunter2}}";
    status("till", &format!("{{phase: Running, containerStatuses: [{{name: c, restartCount: 7, state: {state}}}]}}"));
    lab.apply(SLICE);
    renew(&lab, "n2", true);
    wait_rows(&root, "pods -c shop --unhealthy", "name problem restarts", &["till CrashLoopBackOff 7"]);
    wait_rows(&root, "services -c shop -n shop", "name readyEndpoints problem", &["web 1 null"]);
    eventually("the sums in the Cluster object", || {
        let object =
            lab.kubectl(&["-n", "kube-system", "get", "clusters.ote.baidu.com", "shop", "-o", "json"]).success()?;
        let status = object.json()["status"].take();
        let is_right =
            status["capacity"] == json!({"cpu": "6", "memory": "8704Mi"}) && status["allocatable"]["cpu"] == "5500m";
        if is_right { Ok(()) } else { Err(object) }
    });
    assert!(["nodes", "pods"].iter().all(|kind| !get(&root, &format!("{kind} -o json")).ok().contains("hunter2")));
    assert_eq!(root.metric(r#"inventory_unhealthy{cluster="shop",kind="pods"}"#), 1.0);

    // An account that may see little, and a user who may.
    root.wait_cluster("narrow", "refused its nodes", |it| it["inventory"]["nodes"]["state"] == "forbidden");
    get(&root, "nodes").fails(0, "narrow: nodes are missing: its account may not list and watch nodes");
    root.cli(&["cluster", "label", "narrow", "team=a"]).ok();
    let credentials = |name, more: &[&str]| {
        let path = root.scratch().join(name);
        std::fs::write(&path, root.cli(&[&["user", "add", name, "--role", "viewer"], more].concat()).ok()).unwrap();
        format!("--credentials {}", path.display())
    };
    let (scoped, viewer) = (credentials("scoped", &["-l", "team=a"]), credentials("viewer", &[]));
    wait_rows(&root, &format!("pods {scoped}"), "cluster name", &["narrow till", "narrow web"]);
    let hidden = get(&root, &format!("nodes {scoped}"));
    assert!(hidden.ok().is_empty() && !hidden.stderr.contains("relay"), "{hidden:?}");
    get(&root, &format!("pods -c shop {scoped}")).fails(1, "there is no cluster named shop");
    wait_rows(&root, &format!("nodes {viewer}"), "cluster name", &["shop n1", "shop n2"]);
    let shown = root.json(&[&["cluster", "get", "root"][..], &viewer.split(' ').collect::<Vec<_>>()].concat());
    assert!(shown["inventory"].is_null() && shown["health"] == "healthy", "{shown}");

    // Its API server goes down, and then its relay.
    api.refuse();
    assert!(wait_health(&root, "shop", "api_down")["apiError"].is_string());
    wait_rows(&root, "pods -c shop", "name stale", &["till true", "web true"]);
    assert!(root.cli(&["tree"]).ok().contains("api down"));
    root.cli(&["webhook", "add", "nobody", "http://127.0.0.1:1"]).ok();
    let metrics = eventually("the webhook to be measured", || {
        Some(http_get(root.metrics.address(), "/metrics").unwrap().1).filter(|metrics| metrics.contains("nobody"))
    });
    assert!(metrics.contains("clustercontroller_cluster_down{cluster=\"shop\",state=\"api_down\"} 1"), "{metrics}");
    let rules = include_str!("../../../config/alerts.yaml").split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for series in rules.filter(|word| word.starts_with("clustercontroller_")) {
        assert!(metrics.contains(&format!("# TYPE {} ", series.trim_end_matches("_total"))), "no metric {series}");
    }
    api.resume();
    wait_rows(&root, "pods -c shop", "name stale", &["till false", "web false"]);
    relay.kill();
    wait_health(&root, "relay", "offline");
    wait_health(&root, "shop", "cut_off");
    lab.kubectl(&["-n", "shop", "delete", "pod", "till", "--force"]).ok();

    root.terminate().ok();
    root.start();
    let rows = wait_rows(&root, "pods -c shop", "name stale", &["till true", "web true"]);
    assert!(rows[0]["asOf"].is_string());
    get(&root, "pods -c shop").fails(0, "shop: pods are stale by ");
    relay.start();
    wait_rows(&root, "pods -c shop", "name stale asOf", &["web false null"]);
}
