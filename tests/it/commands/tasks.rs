//! Queued tasks, with real processes and a service that counts what runs.

use std::{io::Read, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ended, queue, uris, wait_pending, words};
use crate::support::*;

/// `/hang` is answered only the second time, and `/held` only while `gate` is free.
fn service(gate: Arc<Mutex<()>>) -> Service {
    let hung = Mutex::new(Vec::new());
    Service::start(move |request, stream| match request.uri.as_str() {
        uri if uri.starts_with("/hang") && !hung.lock().contains(&request.uri) => {
            hung.lock().push(request.uri.clone());
            stream.read(&mut [0]).map(drop)
        }
        "/large" => respond(stream, 200, "€".repeat(400_000).as_bytes()),
        "/missing" => respond(stream, 404, b""),
        uri => {
            drop(gate.lock());
            respond(stream, 200, &[uri.as_bytes(), &request.body].concat())
        }
    })
}

fn wait_started(service: &Service, uri: &str) {
    eventually(&format!("{uri} to start"), || uris(service).iter().any(|seen| seen == uri));
}

fn result(task: &Value) -> Value {
    let result = &task["results"][0];
    json!([result["state"], result["outcome"], result["code"]])
}

#[test]
fn tasks_wait_for_a_site_and_outlive_the_root() {
    let (mut root, service) = (Controller::root(&[]), service(Arc::default()));
    let mut site = root.join("site", &root, &["--expose", &format!("web={service}")]);
    site.kill();
    root.wait_offline("site");
    let body = root.scratch().join("body");
    std::fs::write(&body, "x".repeat(100_000)).unwrap();
    let post = format!("-X POST --body {} /first?only=1", body.display());
    let [first, expired, cancelled, failed, large] = [&post, "--ttl 1ms /expired", "/cancelled", "/missing", "/large"]
        .map(|arguments| queue(&root, &format!("-c site -d web {arguments}")));
    assert_eq!(result(&ended(&root, &expired)), json!(["expired", "not-sent", 504]));
    assert_eq!(result(&root.json(&["task", "cancel", &cancelled])), json!(["cancelled", "not-sent", 503]));
    assert_eq!(root.cli(&["task", "wait", &first, "--timeout", "10ms"]).code, 1);
    root.cli(&["task", "retry", &first]).fails(1, "nothing to retry");
    root.cli(&words("task get 0123")).fails(1, "there is no task 0123");

    root.restart();
    root.wait_ready();
    wait_pending(&root, &first, "offline");
    site.start();
    let large = &ended(&root, &large)["results"][0];
    assert_eq!((&large["truncated"], large["body"].as_str().unwrap().len()), (&json!(true), (1 << 20) - 1));
    assert_eq!(result(&ended(&root, &failed)), json!(["failed", "answered", 404]));
    root.cli(&["task", "retry", &expired, "--ttl", "1h"]).ok();
    assert_eq!(ended(&root, &expired)["results"][0]["attempt"], 2);
    assert_eq!(uris(&service), ["/first?only=1", "/missing", "/large", "/expired"]);

    assert_eq!(ended(&root, &queue(&root, "-c root,site -d status /"))["counts"], json!({"done": 2}));
    root.restart();
    root.wait_ready();
    assert_eq!(ended(&root, &first)["results"][0]["body"].as_str().unwrap().len(), 100_013);
    let list = root.cli(&["task", "list"]).ok();
    let states: Vec<_> = list.lines().skip(1).map(|row| words(row)[1]).collect();
    assert_eq!(states, ["done", "done", "cancelled", "failed", "done", "done"]);
    assert!(list.contains("POST web:/first?only=1\n"), "{list}");
}

#[test]
fn a_result_is_unknown_only_when_nobody_can_know_it() {
    let gate = Arc::new(Mutex::new(()));
    let (mut root, service) = (Controller::root(&[]), service(gate.clone()));
    let mut site = root.join("site", &root, &["--expose", &format!("web={service}")]);
    let start = |root: &Controller, uri: &str| {
        let id = queue(root, &format!("-c site -d web --timeout 10m {uri}"));
        wait_started(&service, uri);
        id
    };

    // The root dies in the run, and the site stops cleanly after it: the journal has the answer.
    let held = gate.lock();
    let fetched = start(&root, "/held");
    root.kill();
    site.signal(rustix::process::Signal::TERM);
    site.wait_for_log("stopping");
    drop(held);
    assert_eq!(site.finish().code, 0);
    root.start();
    root.wait_ready();
    site.start();
    assert_eq!(ended(&root, &fetched)["results"][0]["body"], "/held");

    let journal = site.data_dir().join("journal.json");
    let earlier = std::fs::read(&journal).unwrap();
    let faults: [(_, _, &dyn Fn()); 3] = [
        ("/hang-crash", "stopped while the task ran", &|| {}),
        ("/hang-lost", "journal does not hold it", &|| std::fs::remove_file(&journal).unwrap()),
        ("/hang-restored", "journal does not hold it", &|| std::fs::write(&journal, &earlier).unwrap()),
    ];
    let mut unknown = String::new();
    for (uri, cause, fault) in faults {
        unknown = start(&root, uri);
        site.kill();
        fault();
        site.start();
        let task = ended(&root, &unknown);
        assert_eq!(result(&task), json!(["unknown", "unknown", 503]));
        assert!(task["results"][0]["error"].as_str().unwrap().contains(cause), "{task}");
    }
    root.cli(&["task", "retry", &unknown]).ok();
    assert_eq!(ended(&root, &unknown)["state"], "done");
    assert_eq!(uris(&service), ["/held", "/hang-crash", "/hang-lost", "/hang-restored", "/hang-restored"]);

    let late = queue(&root, "-c site -d web --timeout 100ms /hang-late");
    assert_eq!(result(&ended(&root, &late)), json!(["unknown", "unknown", 504]));

    // A cancelled task that hangs at the site makes way for the next, long before its own timeout.
    let cancelled = start(&root, "/hang-cancelled");
    assert_eq!(root.json(&["task", "cancel", &cancelled])["state"], "unknown");
    assert_eq!(ended(&root, &queue(&root, "-c site -d web /next"))["state"], "done");
}

#[test]
fn a_task_is_its_users_own_and_runs_with_the_rights_of_the_day() {
    let (root, service, down) = (Controller::root(&[]), Service::echo(), Port::claim());
    let _site = root.join("site", &root, &["--expose", &format!("web={service},down={down}")]);
    let user = |name: &str| {
        let file = root.scratch().join(name);
        std::fs::write(&file, root.cli(&["user", "add", name, "--role", "operator"]).ok()).unwrap();
        move |line: &str| run(binary().args(words(line)).arg("--credentials").arg(&file))
    };
    let (ann, bob) = (user("ann"), user("bob"));

    // A destination that is down has not run the task, which therefore waits for it and holds up the line.
    let blocker = queue(&root, "-c site -d down /");
    wait_pending(&root, &blocker, "trying again");
    let [anns, bobs] =
        [(&ann, "/ann"), (&bob, "/bob")].map(|(user, uri)| user(&format!("request --queue -c site -d web {uri}")).ok());
    wait_pending(&root, &anns, &blocker);
    for verb in ["get", "cancel", "retry"] {
        bob(&format!("task {verb} {anns}")).fails(1, "there is no task");
    }
    assert_eq!(bob("task list -o json").json().as_array().unwrap().len(), 1);

    root.cli(&words("user remove ann")).ok();
    root.cli(&["task", "cancel", &blocker]).ok();
    bob(&format!("task wait {bobs}")).ok();
    assert_eq!(result(&ended(&root, &anns)), json!(["failed", "not-sent", 403]));
    assert_eq!(uris(&service), ["/bob"]);
}

#[test]
fn a_restored_root_does_not_run_again_what_its_backup_had_pending() {
    let (mut root, service) = (Controller::root(&[]), Service::echo());
    let mut site = root.join("site", &root, &["--expose", &format!("web={service}")]);
    site.kill();
    let task = queue(&root, "-c site -d web /once");
    let backup = root.scratch().join("backup").display().to_string();
    root.cli(&["backup", &backup]).ok();
    site.start();
    assert_eq!(ended(&root, &task)["state"], "done");

    root.kill();
    std::fs::remove_dir_all(root.data_dir()).unwrap();
    run(&mut root.command(&["restore", &backup])).ok();
    site.kill();
    root.start();
    root.wait_ready();
    let later = queue(&root, "-c site -d web /later");
    root.restart();
    root.wait_ready();
    site.start();
    assert_eq!([&task, &later].map(|id| ended(&root, id)["state"].clone()), ["unknown", "done"]);
    assert_eq!(uris(&service), ["/once", "/later"]);
}

#[test]
fn a_root_that_is_stopped_lets_a_task_on_its_own_cluster_end() {
    let gate = Arc::new(Mutex::new(()));
    let service = service(gate.clone());
    let mut root = Controller::root(&["--expose", &format!("web={service}")]);
    let held = gate.lock();
    let task = queue(&root, "-c root -d web --timeout 10m /held");
    wait_started(&service, "/held");
    assert_eq!(root.metric("pending_tasks "), 1.0);
    root.signal(rustix::process::Signal::TERM);
    eventually("the term to end", || root.metric("pending_tasks ") == 0.0);
    drop(held);
    assert_eq!(root.finish().code, 0);

    root.start();
    root.wait_ready();
    assert_eq!(ended(&root, &task)["results"][0]["body"], "/held");
    eventually("its result to be counted", || root.metric(r#"task_results_total{state="done"}"#) == 1.0);
    assert_eq!((root.metric("task_results_total"), uris(&service).len()), (1.0, 1));
}
