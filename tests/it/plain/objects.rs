//! Custom resources on Kubernetes 1.17 with OTE-Stack's definitions, and whom they and the controller manager select.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{LAB_1_17, original::Original, peer::*};
use crate::support::*;

const PATH: &str = "/apis/ote.baidu.com/v1/namespaces/kube-system";

/// Like OTE-Stack's, it checks nothing and has no status subresource.
fn define(kind: &str, plural: &str) {
    let names = json!({"kind": kind, "plural": plural});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1beta1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.ote.baidu.com")},
        "spec": {"group": "ote.baidu.com", "version": "v1", "scope": "Namespaced", "names": names},
    });
    LAB_1_17.apply(&definition.to_string());
}

/// A root that has the lab's custom resources to itself, as long as the guard lives.
fn root(flags: &[&str]) -> (impl Sized + use<>, Controller) {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    define("Cluster", "clusters");
    define("ClusterController", "clustercontrollers");
    (turn, Controller::root(&[&["-k", LAB_1_17.kubeconfig(), "--insecure", "--inventory", "none"], flags].concat()))
}

#[track_caller]
fn wait_object(path: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("{path} to be as expected"), || {
        let run = LAB_1_17.kubectl(&["get", "--raw", &format!("{PATH}/{path}")]).success()?;
        Some(run.json()).filter(&condition).ok_or(run)
    })
}

fn edit(cluster: &str, patch: Value) {
    let kind = "clusters.ote.baidu.com";
    LAB_1_17.kubectl(&["-n", "kube-system", "patch", kind, cluster, "--type=merge", "-p", &patch.to_string()]).ok();
}

/// Spoils a field of ours, and waits until it is put right: one write by us and one by the root.
fn spoil(cluster: &str) {
    edit(cluster, json!({"status": {"status": "spoilt"}}));
    wait_object(&format!("clusters/{cluster}"), |object| object["status"]["status"] == "online");
}

/// By the API server's own count, of all `Cluster` objects.
fn writes() -> u64 {
    let metrics = LAB_1_17.kubectl(&["get", "--raw", "/metrics"]).ok();
    let calls = metrics.lines().filter(|it| it.starts_with("apiserver_request_total{") && it.contains("\"clusters\""));
    let writes = calls
        .filter(|it| !it.contains("code=\"404\"") && !["GET", "LIST", "WATCH"].iter().any(|verb| it.contains(verb)));
    writes.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn foreign_fields_of_a_cluster_object_cause_no_write_and_a_rival_is_answered_ever_more_slowly() {
    let (_turn, root) = root(&[]);
    let _links = ["shared", "other"].map(|name| Peer::child(&root.tunnel, name).unwrap());
    root.cli(&["cluster", "label", "shared", "tier=gold"]).ok();
    wait_object("clusters/shared", |object| object["metadata"]["labels"]["tier"] == "gold");
    for name in ["root", "other"] {
        wait_object(&format!("clusters/{name}"), |object| object["status"]["status"] == "online");
    }

    let before = writes();
    let foreign = json!({
        "metadata": {"labels": {"team": "theirs"}, "annotations": {"note": "theirs"}},
        "spec": {"owner": "theirs"},
        "status": {"phase": "theirs", "capacity": {"example.com/dongle": "1"}},
    });
    edit("shared", foreign);
    // The root sees changes in order, so by the second of these it has dealt with the edit above.
    spoil("other");
    spoil("other");
    assert_eq!(eventually("our writes to be counted", || Some(writes() - before).filter(|count| *count >= 5)), 5);

    root.cli(&["cluster", "label", "shared", "tier-"]).ok();
    let object = wait_object("clusters/shared", |object| object["metadata"]["labels"]["tier"].is_null());
    for field in ["/metadata/labels/team", "/metadata/annotations/note", "/spec/owner", "/status/phase"] {
        assert_eq!(object.pointer(field), Some(&json!("theirs")), "{field}");
    }
    assert_eq!(object["status"]["capacity"], json!({"example.com/dongle": "1"}));

    // The pauses between six writes are at least 0.25, 0.5, 1, 2 and 4 s.
    let start = Instant::now();
    (0..6).for_each(|_| spoil("root"));
    assert!(start.elapsed() > Duration::from_millis(7750), "{:?}", start.elapsed());
}

fn create(name: &str, selector: &str) {
    LAB_1_17.apply(
        &json!({
            "apiVersion": "ote.baidu.com/v1",
            "kind": "ClusterController",
            "metadata": {"name": name, "namespace": "kube-system"},
            "spec": {"clusterSelector": selector, "destination": "api", "method": "GET", "url": format!("/{name}")},
        })
        .to_string(),
    );
}

/// Once it has this many entries, or an error.
#[track_caller]
fn status(name: &str, count: usize) -> Value {
    let is_whole = |status: &serde_json::Map<_, _>| status.len() == count || status.contains_key("_error");
    wait_object(&format!("clustercontrollers/{name}"), |it| it["status"].as_object().is_some_and(is_whole))["status"]
        .take()
}

/// The chain `r`, `g1`, `g10`, in which a request for `g1` also runs on `g10`.
fn chain(root: &Controller) -> [Original; 3] {
    let relay = Original::start("r", &root.tunnel);
    let g1 = Original::start("g1", &relay.tunnel);
    let g10 = Original::start("g10", &g1.tunnel);
    ["g1", "g10"].iter().for_each(|name| drop(root.wait_online(name)));
    [relay, g1, g10]
}

#[test]
fn an_object_runs_on_g1_and_g10_when_it_selects_both() {
    let (_turn, root) = root(&[]);
    let [_relay, g1, g10] = chain(&root);
    for (name, selector, count) in [("named", "g1,g10", 2), ("matched", "^g", 2), ("all", "", 3)] {
        create(name, selector);
        let status = status(name, count);
        assert_eq!((&status["g1"]["body"], &status["g10"]["body"]), (&json!("g1"), &json!("g10")), "{status}");
    }
    create("alone", "g1");
    assert!(status("alone", 1)["g1"]["body"].as_str().unwrap().contains("for g1 on g10"));
    assert_eq!([g1.ran(), g10.ran()], [["/named", "/matched", "/all"]; 2]);
}

#[test]
fn an_object_runs_where_it_can_and_says_why_not_on_a_cluster_that_has_not_come() {
    let (_turn, root) = root(&[]);
    let c1 = Original::start("c1", &root.tunnel);
    root.wait_online("c1");
    create("partly", "c1,c9");
    let status = status("partly", 2);
    assert_eq!((&status["c1"]["code"], &status["c9"]["code"]), (&json!(200), &json!(404)), "{status}");
    assert!(status["c9"]["body"].as_str().unwrap().contains("has not connected"), "{status}");
    assert_eq!(c1.ran(), ["/partly"]);
}

#[test]
fn a_queued_task_waits_for_the_cluster_that_would_run_it_too() {
    let root = Controller::root(&["--insecure"]);
    let relay = Original::start("r", &root.tunnel);
    let g1 = Original::start("g1", &relay.tunnel);
    let (release, released) = std::sync::mpsc::channel::<()>();
    let g10 = Original::with_api("g10", &g1.tunnel, move |task| {
        if task.uri == "/slow" {
            let _ = released.recv();
        }
        (200, "g10".into())
    });
    ["g1", "g10"].iter().for_each(|name| drop(root.wait_online(name)));
    let queue = |targets, path| root.cli(&["request", "--queue", "--timeout", "10m", "-c", targets, path]).ok();
    let (_, both, last) = (queue("g10", "/slow"), queue("g1,g10", "/both"), queue("g10", "/last"));
    eventually("g1 to wait for g10", || {
        let result = root.cli(&["task", "get", &both, "-o", "json"]).json()["results"][0].take();
        assert_eq!((&result["cluster"], &result["state"]), (&json!("g1"), &json!("pending")), "{result}");
        let waits = result["error"].as_str().unwrap().contains("g10") && result["outcome"] == "not-sent";
        if waits { Ok(()) } else { Err(result) }
    });
    drop(release);
    for id in [&both, &last] {
        assert_eq!(root.json(&["task", "wait", id])["state"], "done");
    }
    assert_eq!(g1.ran(), ["/both"]);
    assert_eq!(g10.ran(), ["/slow", "/both", "/last"]);
}

#[test]
fn a_queued_task_for_a_cluster_that_has_left_holds_up_no_other() {
    let root = Controller::root(&["--insecure"]);
    let [_relay, g1, g10] = chain(&root);
    drop(g10);
    root.wait_offline("g10");
    root.cli(&["request", "--queue", "-c", "g1,g10", "/both"]).ok();
    eventually("g1 to run it", || g1.ran() == ["/both"]);
    let g10 = Original::start("g10", &g1.tunnel);
    eventually("g10 to run it on its return", || g10.ran() == ["/both"]);
    assert_eq!(g1.ran(), ["/both"]);
}

#[test]
fn the_manager_reaches_g1_beside_g10_and_hears_of_each_cluster_that_it_names() {
    let port = Port::claim();
    let root = Controller::root(&["--insecure", "--controller-listen", &port.to_string()]);
    let [relay, g1, g10] = chain(&root);
    let manager = Peer::dial(&port, "/controller", &[]).unwrap();
    let ask = |selector: &str, path: &str, cluster: &str| {
        if manager.received(RESPONSE).iter().all(|it| it.head.id != path) {
            manager.send(&Message::order(REQUEST, selector, ["api", "GET", path], &[]));
        }
        manager.wait(RESPONSE, |it| it.head.id == path && it.head.cluster == cluster).response()
    };
    assert_eq!(["g1", "g10"].map(|name| ask("g1,g10", "/both", name).body), ["g1", "g10"]);
    assert_eq!(ask("g1", "/alone", "g1").code, 501);

    // This is how the manager sends its namespaces to a new cluster, and nothing could tell it of a refusal.
    manager.send(&Message::order(MULTI, "g1", ["api", "POST", "/namespaces"], &["1", "2"]));
    let expected = ["/both", "/namespaces", "/namespaces"];
    eventually("the namespaces to reach g1", || g1.ran() == expected && g10.ran() == expected);
    assert!(relay.ran().is_empty());

    drop(g10);
    root.wait_offline("g10");
    assert_eq!(["r", "g10", "c9"].map(|name| ask("^r$|^x,g10,c9", "/mixed", name).code), [200, 503, 404]);
}
