//! A task's page.

use std::{fs, path::Path};

use super::scene::Scene;
use crate::{fleet::curl::Credentials, support::*};

/// Queues it, and opens its page.
fn queue(scene: &Scene, command: &str) -> String {
    let id = scene.root.cli(&Vec::from_iter(command.split(' ').chain(["--queue"]))).ok();
    scene.go(&format!("tasks/{id}"));
    id
}

/// Opens the dialog for an action that runs at one cluster and waits at another. Gives its process's folder in /proc.
fn offer_cancel(scene: &Scene) -> String {
    let _ = fs::remove_file(scene.hold());
    queue(scene, "action run hold -c shop-1,relay-east");
    let pid = eventually("the action to start", || fs::read_to_string(scene.hold()).ok()?.trim().parse::<u32>().ok());
    scene.sees("tbody tr", "Running");
    scene.click("[data-key=cancel]");
    format!("/proc/{pid}")
}

pub fn cancelling_says_that_it_ends_what_runs(scene: &Scene) {
    let process = offer_cancel(scene);
    scene.sees("dialog", "It waits at 1 cluster, and has been sent to 1 cluster");
    scene.sees("dialog", "Cancel everywhere also ends the action wherever it is running");
    for width in [390, 1280] {
        scene.resize(width);
        scene.review(&format!("cancel-{width}"));
    }
    scene.click("[data-key=confirm]");
    scene.sees("tbody tr", "shop-1 Unknown");
    scene.sees("tbody tr", "relay-east Cancelled");
    eventually("the action to end", || !Path::new(&process).exists());
}

pub fn cancelling_can_spare_what_runs(scene: &Scene) {
    offer_cancel(scene);
    scene.click("[data-key=waiting]");
    scene.sees("tbody tr", "relay-east Cancelled");
    fs::remove_file(scene.hold()).unwrap();
    scene.sees("tbody tr", "shop-1 Done exit 0");
}

pub fn a_request_is_shown_with_its_query(scene: &Scene) {
    const REQUEST: &str = "DELETE /api/v1/namespaces/a/pods?labelSelector=app%3Dtill";
    let id = queue(scene, &format!("request -c relay-east -X {REQUEST}"));
    scene.sees("dd", REQUEST);
    scene.go("tasks");
    scene.sees("tbody tr", REQUEST);
    for command in [&["task", "list"][..], &["task", "cancel", &id]] {
        assert!(scene.root.cli(command).ok().contains(REQUEST), "{command:?}");
    }
}

#[test]
fn a_task_from_the_last_release_is_shown_with_its_query() {
    let mut root = Controller::new("root").released().started();
    root.wait_ready();
    let id = root.cli(&["request", "--queue", "-c", "root", "-d", "status", "/?a=b"]).ok();
    root.upgrade();
    root.wait_ready();
    assert_eq!(root.json(&["task", "get", &id])["query"], "a=b");
}

pub fn an_action_shows_its_exit_code_and_output(scene: &Scene) {
    queue(scene, "action run fail -c shop-1");
    scene.sees("tbody tr", "shop-1 Failed exit 3");
    scene.click("[data-key=answer-shop-1]");
    scene.sees("dialog", "Exit 3. Standard output one two Standard error jammed");
    assert_eq!(scene.eval("document.querySelector('dialog pre').textContent"), "one\ntwo\n");
    scene.review("action");
    queue(scene, "action run absent -c shop-1");
    scene.sees("tbody tr", "shop-1 Failed 404");
}

pub fn an_answer_in_json_is_laid_out(scene: &Scene) {
    queue(scene, "request -c shop-1 -d till /");
    scene.click("[data-key=answer-shop-1]");
    scene.sees("dialog pre", "tags");
    let lines =
        ["{", r#"  "id": 9007199254740993,"#, r#"  "tags": ["#, r#"    "a, b""#, "  ],", r#"  "none": {}"#, "}"];
    assert_eq!(scene.eval("document.querySelector('dialog pre').textContent"), lines.join("\n"));
}

pub fn a_removed_cluster_gets_neither_a_retry_nor_a_link(scene: &Scene) {
    scene.enrol("stall");
    let id = queue(scene, "request -c stall /version");
    scene.root.cli(&["task", "cancel", &id]).ok();
    scene.sees("[data-key=retry]", "Run again");
    scene.sees("tbody a", "stall");
    scene.root.cli(&["cluster", "remove", "stall"]).ok();
    scene.root.cli(&["task", "retry", &id]).fails(1, "nothing to retry");
    scene.lacks("[data-key=retry], tbody a");
}

pub fn a_removed_users_task_gets_no_retry(scene: &Scene) {
    let ada = Credentials::user(&scene.root, &["ada", "--role", "operator"]);
    let id = ada.cli(&["action", "run", "fail", "-c", "shop-1", "--queue"]).ok();
    scene.go(&format!("tasks/{id}"));
    scene.sees("[data-key=retry]", "Run again");
    scene.root.cli(&["user", "remove", "ada"]).ok();
    scene.lacks("[data-key=retry]");
}

pub fn an_unknown_task_has_no_results(scene: &Scene) {
    scene.go("tasks/forgotten");
    scene.sees(".notice", "There is no task forgotten");
    scene.lacks("main .card");
}
