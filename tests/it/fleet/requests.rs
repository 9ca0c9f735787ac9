//! One result for each selected cluster, whatever happens to the cluster or to the client.

use std::{
    io::{Read, Write},
    sync::{
        Arc, Barrier,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use serde_json::{Value, json};

use super::curl::Credentials;
use crate::support::*;

/// A relay, and `c1`, `c10` and `c2` below it, which all expose `service` as `it`.
fn tree(root: &Controller, service: &Service) -> [Controller; 4] {
    let args = ["--expose", &format!("it={service}")];
    let relay = root.join_relay("relay", root, &args);
    let [c1, c10, c2] = ["c1", "c10", "c2"].map(|name| root.join(name, &relay, &args));
    [relay, c1, c10, c2]
}

fn summary(results: &[Value]) -> Vec<String> {
    results.iter().map(|it| format!("{} {} {}", it["cluster"], it["outcome"], it["code"]).replace('"', "")).collect()
}

#[test]
fn selected_clusters_each_give_one_result_at_the_asked_pace() {
    let (running, most, pair) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)), Barrier::new(2));
    let seen = most.clone();
    let service = Service::start(move |_, stream| {
        seen.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        pair.wait();
        running.fetch_sub(1, SeqCst);
        respond(stream, 200, b"")
    });
    let root = Controller::root(&[]);
    let [relay, _c1, _c10, _c2] = tree(&root, &service);
    root.cli(&["cluster", "label", "c10", "tier=gold"]).ok();
    for (targets, expected) in [
        (&["-c", "c1"][..], "c1"),
        (&["-c", "c1*,c1,/^c1/"], "c1 c10"),
        (&["-c", "*", "-l", "tier"], "c10"),
        (&["-l", "tier!=gold"], "c1 c2 relay"),
        (&["-c", "root,r*"], "relay root"),
        (&["--all"], "c1 c10 c2 relay"),
    ] {
        let results = root.request(&[targets, &["-d", "status", "/"]].concat());
        let answered_as =
            |it: &Value| serde_json::from_str::<Value>(it["body"].as_str().unwrap()).unwrap()["name"].clone();
        assert_eq!(Vec::from_iter(results.iter().map(answered_as)), Vec::from_iter(expected.split(' ')), "{targets:?}");
    }
    root.cli(&["request", "--all", "--concurrency", "2", "-d", "it", "/"]).ok();
    assert_eq!((most.load(SeqCst), service.requests().len()), (2, 4));

    let admin = Credentials::admin(&root);
    let probed = eventually("a probe", || {
        Some(admin.call("GET", "/v1/clusters/c1?probe=true", "").json()).filter(|it| it["rttMillis"].is_number())
    });
    let (rtt, skew) = (probed["rttMillis"].as_f64().unwrap(), probed["skewMillis"].as_f64().unwrap());
    assert!(rtt > 0.0 && skew.abs() <= rtt + 1000.0, "{probed}");

    relay.pause();
    let results = root.request(&["-c", "root,c1", "-d", "status", "--timeout", "4s", "/"]);
    assert_eq!(summary(&results), ["c1 unknown 504", "root answered 200"]);
}

#[test]
fn offline_clusters_say_when_and_why_and_are_not_sent_to() {
    let root = Controller::root(&[]);
    let mut relay = root.join("relay", &root, &[]);
    let _shop = root.join("shop", &relay, &["--failover", "configured"]);
    relay.kill();
    let shop = root.wait_offline("shop");
    assert_eq!((&shop["reasonCode"], &shop["path"]), (&json!("cut_off"), &json!(["root", "relay", "shop"])));
    let results = root.request(&["--all", "-d", "status", "/"]);
    assert_eq!(summary(&results), ["relay not-sent 503", "shop not-sent 503"]);
    let error = results[1]["error"].as_str().unwrap();
    assert!(error.contains("offline since 2") && error.contains("behind relay"), "{error}");
    eventually("both to be counted", || root.metric("clusters{state=\"offline\"}") == 2.0);

    relay.start();
    let history = root.wait_online("shop")["history"].as_array().unwrap().clone();
    assert_eq!(Vec::from_iter(history.iter().map(|change| &change["online"])), [true, false, true]);
}

#[test]
fn a_timeout_and_a_client_that_vanishes_both_cancel_at_the_site() {
    let closed = Arc::new(AtomicUsize::new(0));
    let counted = closed.clone();
    let service = Service::start(move |request, stream| {
        if request.uri.starts_with("/endless") {
            let _ = stream.write_all(format!("HTTP/1.1 200 OK\r\n\r\n{}", "x".repeat(100_000)).as_bytes());
        }
        let _ = stream.read(&mut [0]);
        counted.fetch_add(1, SeqCst);
        Ok(())
    });
    let root = Controller::root(&[]);
    let _tree = tree(&root, &service);
    let all_closed = || eventually("every request to be closed", || closed.load(SeqCst) == service.requests().len());
    for uri in ["/silent", "/endless"] {
        let results = root.request(&["-c", "c1,relay", "-d", "it", "--timeout", "1s", uri]);
        assert_eq!(summary(&results), ["c1 unknown 504", "relay unknown 504"]);
        all_closed();

        let uri = format!("{uri}/again");
        let client = Process::spawn(&mut root.operator(&["request", "--all", "-d", "it", "--timeout", "1h", &uri]));
        eventually("the requests to arrive", || service.requests().iter().filter(|it| it.uri == uri).count() == 4);
        client.kill();
        all_closed();
    }
    eventually("the audit trail to say so", || root.cli(&["audit", "--limit", "1000"]).ok().contains("4 cancelled"));

    // A lone cluster's answer leaves with the reply's head if it is prompt. Either way the call is on record twice.
    for (destination, uri, code) in [("status", "/lone-prompt", 200), ("it", "/lone-slow", 504)] {
        let timeout = if code == 200 { "1m" } else { "200ms" };
        assert_eq!(root.request(&["-c", "c1", "-d", destination, "--timeout", timeout, uri])[0]["code"], code);
        let count = |what| root.log().lines().filter(|line| line.contains(uri) && line.contains(what)).count();
        eventually("the call to end", || count("a call ended") == 1);
        assert_eq!(count("a call began"), 1);
    }
}

#[test]
fn large_bodies_arrive_whole_up_to_their_limits_and_a_stopped_client_holds_up_no_other() {
    let service = Service::start(|request, stream| match request.uri[1..].parse() {
        Ok(length) => respond(stream, 200, &vec![b'x'; length]),
        Err(_) => respond(stream, 200, &request.body),
    });
    let root = Controller::root(&["--max-answer", "8MiB"]);
    let _tree = tree(&root, &service);
    let mut body = vec![0; 8 << 20];
    fastrand::Rng::with_seed(1).fill(&mut body);
    let mut upload = root.operator(&["request", "-c", "c1", "-d", "it", "-X", "PUT", "--body", "-", "-o", "json", "/"]);
    let echoed = run_with_input(&mut upload, &body).json();
    let echoed = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, echoed["bodyBase64"].as_str().unwrap());
    assert!(echoed.unwrap() == body);
    let over = root.request(&["-c", "c1", "-d", "it", &format!("/{}", (8 << 20) + 1)]);
    assert_eq!(summary(&over), ["c1 unknown 502"]);
    assert!(over[0]["error"].as_str().unwrap().contains("--max-answer"), "{over:?}");

    // Nobody reads this client's output, so it stops reading its own connection.
    let asked =
        json!({ "targets": { "all": true }, "request": { "destination": "it", "uri": "/4000000" }, "timeout": "1h" });
    let admin = Credentials::admin(&root);
    let before = service.requests().len();
    let mut stopped = admin.curl("POST", "/v1/requests");
    let stopped = stopped.args(["-d", &asked.to_string()]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    eventually("the requests to arrive", || service.requests().len() == before + 4);
    assert_eq!(summary(&root.request(&["-c", "c1", "-d", "it", "--timeout", "1h", "/2000000"])), ["c1 answered 200"]);
    let lines = String::from_utf8(stopped.wait_with_output().unwrap().stdout).unwrap();
    let length = |line| serde_json::from_str::<Value>(line).unwrap()["body"].as_str().unwrap().len();
    assert_eq!(Vec::from_iter(lines.lines().map(length)), [4_000_000; 4]);
}
