//! Settings from the root.

mod parents;
mod refusals;
mod running;
mod transfer_rate;

use serde_json::Value;

use crate::support::*;

#[track_caller]
fn set(root: &Controller, words: &str) -> Run {
    let run = root.cli(&Vec::from_iter(["cluster", "set"].into_iter().chain(words.split(' '))));
    run.ok();
    run
}

#[track_caller]
fn wait_taken(root: &Controller, name: &str, key: &str) -> Value {
    root.wait_cluster(name, &format!("given its {key}"), |cluster| cluster["settings"][key]["taken"] == true)
}

/// Waits until the setting is shown as not taken, with `cause` among the words.
#[track_caller]
fn wait_not_taken(root: &Controller, name: &str, key: &str, cause: &str) -> Value {
    root.wait_cluster(name, &format!("without its {key}, as {cause:?}"), |cluster| {
        let setting = &cluster["settings"][key];
        setting["taken"] == false && setting["error"].as_str().is_some_and(|error| error.contains(cause))
    })
}

#[track_caller]
fn wait_unset(root: &Controller, name: &str) -> Value {
    root.wait_cluster(name, "without settings", |cluster| cluster["settings"] == serde_json::json!({}))
}

#[track_caller]
fn assert_never_offline(root: &Controller, name: &str) {
    let history = &root.json(&["cluster", "get", name])["history"];
    assert!(history.as_array().unwrap().iter().all(|change| change["online"] == true), "{name}: {history}");
}
