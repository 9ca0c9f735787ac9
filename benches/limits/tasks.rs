//! The three totals of the task queue, each filled with tasks for clusters that are offline.

use serde_json::json;

use crate::{
    root::{MIB, Root},
    support::Wire,
    swarm,
};

/// Fills the queue with `most` tasks for `clusters`, and offers as many again: first while they wait, and then once
/// they have ended. After a crash in between, every result must still be listed in its state.
fn fill(root: &mut Root, clusters: usize, (most, at_once): (usize, usize), body: &str, limit: &str) -> String {
    root.start_ready(&[]);
    let sites = swarm::start(root, &root.tunnel, clusters, 0);
    root.wait_count("clusters{state=\"online\"}", clusters);
    drop(sites);
    root.wait_count("clusters{state=\"online\"}", 0);

    let request = json!({"destination": "status", "method": "POST", "uri": "/", "body": body});
    let task = |number| json!({"id": format!("t-{number}"), "targets": {"all": true}, "request": request});
    let submit = |number| ("/v1/tasks".to_owned(), task(number).to_string());
    let taken = root.post_all(0..most, at_once, submit, None);
    let refused = root.post_all(most..2 * most, at_once, submit, Some(limit));
    root.restart();
    assert_eq!(results_that_are(root, "pending"), most * clusters);

    root.post_all(0..most, at_once, |number| (format!("/v1/tasks/t-{number}/cancel"), String::new()), None);
    let restart = root.restart();
    assert_eq!(results_that_are(root, "cancelled"), most * clusters);
    root.post_all(most..2 * most, at_once, submit, None);
    assert_eq!(["cancelled", "pending"].map(|state| results_that_are(root, state)), [0, most * clusters]);
    format!("{most} tasks taken in {taken}, as many refused in {refused}; a restart in {restart}")
}

fn results_that_are(root: &Root, state: &str) -> usize {
    let mut wire = Wire::connect(root, &root.admin_tls());
    wire.send("GET /v1/tasks HTTP/1.1\r\nHost: root\r\n\r\n");
    wire.reply().1.matches(&format!("\"state\":\"{state}\",\"outcome\"")).count()
}

pub fn count(root: &mut Root) -> String {
    fill(root, 1, (100_000, 64), "", "100,000 tasks")
}

pub fn results(root: &mut Root) -> String {
    fill(root, 1000, (1000, 8), "", "1,000,000 results")
}

pub fn bodies(root: &mut Root) -> String {
    // The rest of a request counts too.
    fill(root, 1, (128, 8), &"x".repeat(8 * MIB - 1024), "1 GiB")
}
