//! A task that is submitted again, retried or cancelled: each call does what it says, or says why not.

use serde_json::{Value, json};

use super::{ended, queue, words};
use crate::{fleet::curl::Credentials, support::*};

fn submission() -> Value {
    let request =
        json!({ "destination": "status", "method": "POST", "uri": "/?a=1", "headers": { "a": ["1"] }, "body": "1" });
    json!({ "id": "restock", "targets": { "labels": "tier=a" }, "request": request, "ttl": "1d" })
}

/// A root with the offline sites `a`, which [`submission`] selects, and `b`.
fn two_offline_sites(root: &Controller) {
    for name in ["a", "b"] {
        drop(root.join(name, root, &[]));
    }
    root.cli(&words("cluster label a tier=a")).ok();
}

#[track_caller]
fn assert_only_a_repeat_passes(root: &Controller, created: &Value) {
    let admin = Credentials::admin(root);
    let submit = |task: &Value| admin.call("POST", "/v1/tasks", &task.to_string());
    assert_eq!(submit(&submission()).json()["created"], *created);
    for (part, field, value) in [
        ("", "targets", json!({ "clusters": "a,b" })),
        ("", "targets", json!({ "clusters": "nobody" })),
        ("", "ttl", json!("2d")),
        ("", "timeout", json!("1m")),
        ("/request", "destination", json!("api")),
        ("/request", "method", json!("PUT")),
        ("/request", "uri", json!("/?a=2")),
        ("/request", "headers", json!({ "a": ["2"] })),
        ("/request", "body", json!("2")),
    ] {
        let mut other = submission();
        other.pointer_mut(part).unwrap()[field] = value;
        submit(&other).refuses(409, &format!("differs in its {field};"));
    }
    assert_eq!(root.json(&["task", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn an_id_that_is_used_again_gives_the_same_task_or_a_conflict() {
    let mut root = Controller::root(&[]);
    two_offline_sites(&root);
    let submit = |who: &Credentials, task: &Value| who.call("POST", "/v1/tasks", &task.to_string());
    let admin = Credentials::admin(&root);
    let created = submit(&admin, &submission()).json()["created"].clone();
    assert_only_a_repeat_passes(&root, &created);
    let other = Credentials::user(&root, &["ada", "--role", "admin"]);
    submit(&other, &submission()).refuses(409, "another task has the id restock;");

    root.restart();
    root.wait_ready();
    for change in ["cluster label a tier-", "cluster label b tier=a", "cluster remove a"] {
        root.cli(&words(change)).ok();
        assert_only_a_repeat_passes(&root, &created);
    }

    // Of several that race for one id, one is stored, and all the others are told.
    let racer = |body: usize| {
        let mut task = submission();
        (task["id"], task["request"]["body"]) = (json!("race"), json!(body.to_string()));
        Process::spawn(admin.curl("POST", "/v1/tasks").args(["-d", &task.to_string()]))
    };
    let racers: Vec<_> = (0..6).map(racer).collect();
    let replies: Vec<_> = racers.iter().map(|racer| racer.finish().json()).collect();
    assert_eq!(replies.iter().filter(|reply| reply["code"] == "conflict").count(), 5, "{replies:?}");
}

#[test]
fn a_task_of_the_first_release_is_repeated_alike_and_never_cancelled_beyond_what_was_asked() {
    let mut root = Controller::new("root").released().started();
    root.wait_ready();
    two_offline_sites(&root);
    let created =
        Credentials::admin(&root).call("POST", "/v1/tasks", &submission().to_string()).json()["created"].clone();
    Credentials::admin(&root).cli(&words("task cancel restock --only-waiting")).fails(1, "only cancel the whole task");
    root.upgrade();
    root.wait_ready();
    assert_only_a_repeat_passes(&root, &created);
    assert_eq!(root.json(&words("task get restock"))["state"], "pending");
}

#[test]
fn retry_and_cancel_keep_to_their_targets_and_name_the_real_cause() {
    let root = Controller::root(&[]);
    two_offline_sites(&root);
    let (_done, _other) = (root.join("done", &root, &[]), root.join("other", &root, &[]));
    let id = queue(&root, "-c a,b,done -d status /");
    let task = |verb: &str, options: &str| root.cli(&words(&format!("task {verb} {id} -o json {options}")));
    eventually("one result", || task("get", "").json()["counts"]["done"] == 1);

    for verb in ["retry", "cancel"] {
        task(verb, "-c other").fails(1, "other was never a target of the task");
        task(verb, "-c a,other").fails(1, "other was never a target of the task");
        task(verb, "-c oth*").fails(1, "none of the selected clusters was ever a target");
        task(verb, "-c nobody").fails(1, "no cluster named nobody");
    }
    task("retry", "-c done").fails(1, "nothing to retry: the result at done is done\n");
    task("retry", "").fails(1, "the result at done is done, and each of 2 results is still pending\n");
    assert_eq!(task("cancel", "-l tier=a").json()["counts"], json!({ "cancelled": 1, "pending": 1, "done": 1 }));
    task("retry", "-c a,other").fails(1, "other was never a target of the task");
    root.cli(&words("cluster remove a")).ok();
    task("retry", "").fails(1, "the result at a was for a cluster that has been removed");
}

#[test]
fn cancelling_what_waits_lets_a_running_action_end() {
    let root = Controller::root(&[]);
    two_offline_sites(&root);
    let (started, gate) = (root.scratch().join("started"), root.scratch().join("gate"));
    let script = format!("touch {}; until [ -e {} ]; do sleep 0.05; done", started.display(), gate.display());
    let _busy = root.join("busy", &root, &["--action", &format!("work=sh -c '{script}'")]);
    let id = root.cli(&words("action run work --all --queue")).ok();
    eventually("the action to start", || started.exists());

    let cancelled = root.json(&["task", "cancel", &id, "--only-waiting"]);
    assert_eq!(cancelled["counts"], json!({ "cancelled": 2, "pending": 1 }));
    root.cli(&["task", "cancel", &id, "-c", "a"]).fails(0, "nothing was cancelled");
    let trail = root.json(&["audit"]);
    let cancels = trail.as_array().unwrap().iter().filter(|entry| entry["action"] == "task.cancel");
    assert_eq!(
        json!(Vec::from_iter(cancels.map(|entry| [&entry["clusters"], &entry["outcome"]]))),
        json!([[["a", "b"], "cancelled what was waiting"], [["a"], "nothing was pending"]])
    );
    std::fs::write(&gate, "").unwrap();
    assert_eq!(ended(&root, &id)["counts"], json!({ "cancelled": 2, "done": 1 }));
}
