//! `Cluster` and `ClusterController` objects on a real API server, with our definitions and with OTE-Stack's.

use serde_json::{Value, json};

use super::home::*;
use crate::{faults::machine::set_clock, support::*};

const CLUSTERS: &str = "clusters.ote.baidu.com";

fn create(home: &Home, name: &str, spec: Value) {
    create_with(home, name, json!({ "spec": spec }));
}

fn create_with(home: &Home, name: &str, mut object: Value) {
    object["apiVersion"] = "ote.baidu.com/v1".into();
    object["kind"] = "ClusterController".into();
    object["metadata"] = json!({ "name": name, "namespace": "kube-system" });
    home.apply(&object.to_string());
}

/// Waits until the status has exactly these keys.
#[track_caller]
fn status(home: &Home, name: &str, keys: &[&str]) -> Value {
    eventually(&format!("the status of {name} to hold {keys:?}"), || {
        let status = home.get("ccs", name)["status"].take();
        let found: Vec<_> = status.as_object().into_iter().flat_map(|status| status.keys().cloned()).collect();
        if found == keys { Ok(status) } else { Err(found) }
    })
}

#[track_caller]
fn wait_shown(home: &Home, name: &str, state: &str) -> Value {
    eventually(&format!("the object {name} to say {state}"), || {
        Some(home.get(CLUSTERS, name)).filter(|object| object["status"]["status"] == state)
    })
}

#[test]
fn objects_show_the_fleet_and_run_once() {
    let home = Home::start();
    let (first, second) = (home.root(&STEADY).started(), home.root(&STEADY));
    first.wait_ready();
    let second = second.started();
    second.wait_ready();
    let service = Service::start(|request, stream| match request.uri.as_str() {
        "/large" => respond(stream, 200, "<é>".repeat(300_000).as_bytes()),
        _ => respond(stream, 201, &request.body),
    });
    let (token, parents) = (first.token(&["--label", "tier=gold"]), format!("{},{}", first.tunnel, second.tunnel));
    let join = |name| first.admit(Controller::site(name, &parents, &token).with(&["-t", &service.to_string()]));
    let (_c1, mut c10, _odd) = (join("c1"), join("c10"), join("Odd_1"));
    let runs = |target: &str| service.requests().iter().filter(|request| request.uri == target).count();
    let spec = |selector: &str, url: &str| json!({ "clusterSelector": selector, "destination": "helm", "method": "POST", "url": url, "body": "hello" });

    assert_eq!(wait_shown(&home, "c1", "online")["status"]["parentName"], "root");
    wait_shown(&home, "root", "online");
    eventually("three rows with their columns", || {
        let table = home.kubectl(&["-n", "kube-system", "get", CLUSTERS, "-l", "tier=gold", "-o", "wide"]).ok();
        let rows = table.lines().filter(|row| row.contains("online") && row.contains(env!("CARGO_PKG_VERSION")));
        if rows.count() == 3 && table.contains("Odd_1") { Ok(()) } else { Err(table) }
    });
    home.kubectl(&["-n", "kube-system", "delete", CLUSTERS, "c1", "--wait=false"]).ok();
    wait_shown(&home, "c1", "online");
    home.kubectl(&["-n", "kube-system", "label", CLUSTERS, "c1", "team=theirs"]).ok();
    first.cli(&["cluster", "label", "c1", "tier-"]).ok();
    eventually("the fleet's label to go, and the other to stay", || {
        let labels = home.get(CLUSTERS, "c1")["metadata"]["labels"].take();
        if labels["tier"].is_null() && labels["team"] == "theirs" { Ok(()) } else { Err(labels) }
    });

    create(&home, "exact", spec("c1", "/exact"));
    create(&home, "large", spec("", "/large"));
    let answer = status(&home, "exact", &["c1"])["c1"].take();
    assert_eq!((&answer["code"], &answer["body"]), (&201.into(), &"hello".into()));
    for (_, answer) in status(&home, "large", &["Odd_1", "c1", "c10"]).as_object().unwrap() {
        let body = answer["body"].as_str().unwrap();
        assert!(
            answer["code"] == 200 && answer["truncated"] == true && body.len() > 100_000 && body.starts_with("<é>")
        );
    }
    for (name, spec, fault) in [
        ("pattern", spec("(", "/bad"), "regular expression"),
        ("stranger", spec("c2", "/bad"), "no cluster named c2"),
        ("misspelt", json!({ "clusterSelecter": "c1", "destination": "helm", "url": "/bad" }), "clusterSelecter"),
        ("aimless", json!({ "clusterSelector": "c1" }), "url is missing"),
        ("method", json!({ "url": "/bad", "method": "NO SUCH" }), "method"),
    ] {
        create(&home, name, spec);
        let error = status(&home, name, &["_error"])["_error"].take();
        assert!(error["body"].as_str().unwrap().contains(fault), "{name}: {error}");
    }

    // Half done under one leader, and finished under the next.
    c10.kill();
    wait_shown(&home, "c10", "offline");
    create(&home, "dropped", spec("c1,c10", "/dropped"));
    create(&home, "handed-over", spec("^c1,c9", "/once"));
    status(&home, "dropped", &["c1"]);
    let stranger = status(&home, "handed-over", &["c1", "c9"])["c9"].take();
    let dropped = home.get("ccs", "dropped")["metadata"]["uid"].as_str().unwrap().to_owned();
    home.kubectl(&["-n", "kube-system", "delete", "ccs", "dropped"]).ok();
    eventually("its task to be cancelled", || {
        first.cli(&["task", "get", &dropped, "-o", "json"]).json()["state"] == "cancelled"
    });
    first.terminate().ok();
    home.wait_leader(&[&second]);
    c10.start();
    assert_eq!(status(&home, "handed-over", &["c1", "c10", "c9"])["c9"], stranger);
    second.cli(&["cluster", "remove", "c10"]).ok();
    eventually("the removed cluster's object to go", || home.get(CLUSTERS, "c10").is_null());

    // Definitions as OTE-Stack's are: anything goes, and there is no status subresource.
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let loose =
        json!({ "spec": { "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }] } });
    for name in [CLUSTERS, "clustercontrollers.ote.baidu.com"] {
        home.kubectl(&["patch", "crd", name, "--type=merge", "-p", &loose.to_string()]).ok();
    }
    eventually("the status subresource to go", || {
        home.kubectl(&["get", "--raw", "/apis/ote.baidu.com/v1/namespaces/kube-system/clustercontrollers/exact/status"])
            .code
            != 0
    });
    create_with(&home, "has-run", json!({ "spec": spec("c1", "/bad"), "status": { "c1": { "code": 200 } } }));
    create(&home, "mistyped", json!({ "clusterSelector": ["c1"], "destination": "helm", "url": "/bad" }));
    create(&home, "loose", spec("c1", "/loose"));
    assert!(status(&home, "mistyped", &["_error"])["_error"]["body"].as_str().unwrap().contains("malformed"));
    assert_eq!(status(&home, "loose", &["c1"])["c1"]["code"], 201);
    let _late = second.join("late", &second, &[]);
    wait_shown(&home, "late", "online");

    // The API server sets an object's age, so it is the root's clock that is put ahead.
    second.terminate().ok();
    create(&home, "stale", spec("c1", "/bad"));
    let mut later = home.root(&STEADY);
    set_clock(&mut later, 7200);
    later.start();
    assert!(status(&home, "stale", &["_error"])["_error"]["body"].as_str().unwrap().contains("over an hour old"));
    assert_eq!(status(&home, "exact", &["c1"])["c1"], answer);

    assert_eq!(["/exact", "/once", "/dropped", "/loose", "/bad"].map(runs), [1, 2, 1, 1, 0]);
}
