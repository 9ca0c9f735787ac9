//! Older Kubernetes, and the last release of our own.

use serde_json::{Value, json};

use super::{
    columns::{pick, same, table},
    get, wait_rows,
};
use crate::support::*;

/// No controller runs, so this has its own Endpoints. The pod is in both subsets, as with a port that only some have.
const SERVICE: &str = "
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{name: http, port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: idle}, spec: {selector: {app: idle}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: c, image: localhost/web}]}}
---
apiVersion: v1
kind: Endpoints
metadata: {name: web}
subsets:
  - addresses: [{ip: 192.0.2.7, targetRef: {kind: Pod, name: web}}]
    notReadyAddresses: [{ip: 192.0.2.8, targetRef: {kind: Pod, name: starting}}]
    ports: [{name: http, port: PORT}]
  - addresses: [{ip: 192.0.2.7, targetRef: {kind: Pod, name: web}}]
    ports: [{name: other, port: 9}]
";

/// Gives the forward a pod to reach on loopback, and checks the rows of its Service.
fn services_are_listed_and_forwarded(lab: &Lab, root: &Controller) {
    let pod = Service::start(|_, stream| respond(stream, 200, b"from the pod"));
    lab.apply(&SERVICE.replace("PORT", pod.to_string().rsplit(':').next().unwrap()));
    let status = "status: {phase: Running, hostIP: 127.0.0.1, podIP: 127.0.0.1}";
    lab.kubectl(&["patch", "pod", "web", "--subresource", "status", "-p", status]).ok();

    let services = ["idle 0 NoReadyEndpoints", "kubernetes null null", "web 1 null"];
    wait_rows(root, "services -c shop", "name readyEndpoints problem", &services);
    let forward =
        Process::spawn(&mut root.operator(&["forward", "shop", "svc/default/web:80", "--listen=127.0.0.1:0"]));
    let address = forward.wait_for_stdout("127.0.0.1:").parse().unwrap();
    assert_eq!(http_get(address, "/").unwrap(), (200, "from the pod".into()));

    lab.kubectl(&["patch", "endpoints", "web", "-p", "subsets: []"]).ok();
    wait_rows(root, "services -c shop --unhealthy", "name readyEndpoints", &["idle 0", "web 0"]);
}

fn install(lab: &Lab, values: &str, release: &str) -> Run {
    let mut helm = lab.program("helm");
    helm.env("KUBECONFIG", lab.kubeconfig()).args(["install", "--set=image=localhost/none", "--set", values, release]);
    run(helm.arg(source("config/chart")))
}

#[test]
fn kubernetes_1_17_has_services_and_is_too_old_for_the_chart_and_the_kubeadm_action() {
    let (lab, root) = (Lab::version("1.17.5"), Controller::root(&[]));
    let _site = root.join("shop", &root, &["-k", lab.kubeconfig()]);
    services_are_listed_and_forwarded(&lab, &root);

    install(&lab, "role=root", "fleet").fails(1, "requires kubeVersion");
    let old_programs = std::path::PathBuf::from(lab.old_kubectl("1.17.5").get_program()).with_file_name("");
    for (mode, least) in [("check", "1.28"), ("join-config", "1.31")] {
        let mut action = tool(source("config/actions/kubeadm"));
        action.env("PATH", format!("{}:/usr/bin:/bin", old_programs.display())).env("KUBECONFIG", lab.kubeconfig());
        run_with_input(action.arg(mode), b"kind: InitConfiguration")
            .fails(1, &format!("needs kubeadm {least} or later"));
    }
}

#[test]
fn kubernetes_1_20_has_services_and_nodes_and_takes_the_chart() {
    let (lab, root) = (Lab::version("1.20.3"), Controller::root(&[]));
    install(&lab, "role=root,root.replicas=3", "fleet").ok();
    install(&lab, "role=site,site.name=a,site.parents={localhost},site.adminRole=", "edge").ok();
    let _site = root.join("shop", &root, &["-k", lab.kubeconfig()]);
    // This one has only the rights that the chart grants.
    let account = super::health::kubeconfig_as(&lab, "system:serviceaccount:default:clustercontroller-site");
    let _charted = root.join("charted", &root, &["-k", &account]);
    root.wait_cluster("charted", "listing its services", |it| it["inventory"]["services"]["state"] == "current");
    lab.kubectl(&["delete", "service", "clustercontroller-root", "clustercontroller-api"]).ok();
    services_are_listed_and_forwarded(&lab, &root);

    let ready = |status| json!([{"type": "Ready", "status": status}]);
    let pressed = json!([{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "True"}]);
    let roles = json!({"kubernetes.io/role": "a", "node-role.kubernetes.io/a": "", "node-role.kubernetes.io/b": ""});
    // Each with what we add to kubectl's STATUS.
    let nodes = [
        ("cordoned", ready("True"), true, ""),
        ("down", ready("False"), false, ""),
        ("lost", ready("Unknown"), true, ""),
        ("new", Value::Null, false, ""),
        ("pressed", pressed, false, ",DiskPressure"),
    ];
    let items = nodes.iter().map(|(name, conditions, is_cordoned, _)| {
        json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": roles},
            "spec": {"unschedulable": is_cordoned},
            "status": {"conditions": conditions, "nodeInfo": {"kubeletVersion": "v1.20.3"}},
        })
    });
    lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(items)}).to_string());
    let theirs = table(&lab.kubectl(&["get", "nodes"]).ok());
    eventually("nodes as kubectl has them", || {
        let ours = table(&get(&root, "nodes -c shop").ok());
        nodes.iter().try_for_each(|(name, .., added)| {
            let columns = "NAME ROLES VERSION STATUS";
            same(pick(&theirs[*name], columns) + added, ours.get(*name).map(|it| pick(it, columns)).unwrap_or_default())
        })
    });
}

const WORKLOADS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: mixed-rows}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: mixed-rows}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {schedulingGates: [{name: never}], containers: [{name: c, image: localhost/web}]}
";

/// A row is not stale only if the root has computed the digest that its site gave, and so has no more to pull.
#[test]
fn rows_pass_between_this_release_and_the_last_and_through_its_store() {
    let lab = Lab::shared_node();
    lab.apply(WORKLOADS);
    let mut root = Controller::new("root").released().started();
    root.wait_ready();
    let relay = root.admit(Controller::site("relay", &root.tunnel, &root.token(&["--relay"])).released());
    let tap = Tap::start(&relay.tunnel);
    let flags = ["-k", lab.kubeconfig(), "--inventory-namespaces", "mixed-rows", "--failover", "configured"];
    let site = |name| Controller::site(name, &tap, &root.token(&[])).with(&flags);
    let (_new, mut old) = (root.admit(site("new")), root.admit(site("old").released()));
    let pods = ["new SchedulingGated false", "old SchedulingGated false"];
    wait_rows(&root, "pods", "cluster reason stale", &pods);
    let deployments = ["new 1 [localhost/web] false", "old 1 [localhost/web] false"];
    wait_rows(&root, "deployments", "cluster updatedReplicas images stale", &deployments);

    let shows = |root: &Controller, stale: bool, is_upgraded: bool| {
        let rows = |new: &str, old: &str| {
            [format!("new {new} {stale}"), format!("old {} {stale}", if is_upgraded { new } else { old })]
        };
        let [new, old] = rows("[localhost/web] web", "[] null");
        wait_rows(root, "pods", "cluster images deployment stale", &[&new, &old]);
        let [new, old] = rows("incomplete [SchedulingGated]", "null []");
        wait_rows(root, "deployments", "cluster rollout podProblems stale", &[&new, &old]);
    };
    tap.refuse();
    root.upgrade();
    shows(&root, true, false);
    tap.resume();
    shows(&root, false, false);
    let warning = || root.cli(&["get", "deployments", "-c", "new,old"]).stderr;
    assert!(warning().starts_with("old: a stuck rollout may look healthy"), "{}", warning());
    old.upgrade();
    shows(&root, false, true);
    assert_eq!(warning(), "");

    root.program = released().into();
    wait_rows(&root, "pods", "cluster reason stale", &pods);
    wait_rows(&root, "deployments", "cluster updatedReplicas images stale", &deployments);
}
