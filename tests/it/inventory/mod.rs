//! Inventory and health.

mod columns;
mod faults;
mod fleet;
pub mod health;
mod meter;
mod metered;
mod mock;
mod throttled;
mod versions;

use serde_json::Value;

use crate::support::*;

/// Waits until `get` with these words shows exactly these rows, each as its `fields` with spaces between.
#[track_caller]
fn wait_rows(root: &Controller, words: &str, fields: &str, expected: &[&str]) -> Vec<Value> {
    eventually(&format!("get {words} to show {expected:?}"), || {
        let run = get(root, &format!("{words} -o json")).success().map_err(|run| vec![run.stderr])?;
        let rows = run.json().as_array().unwrap().clone();
        let line = |row: &Value| {
            fields.split(' ').map(|field| row[field].to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
        };
        let shown: Vec<_> = rows.iter().map(line).collect();
        if shown == expected { Ok(rows) } else { Err(shown) }
    })
}

#[track_caller]
fn get(root: &Controller, words: &str) -> Run {
    root.cli(&["get"].into_iter().chain(words.split(' ')).collect::<Vec<_>>())
}

/// Waits until the root has all of a cluster's pods as they are now, and they are this many.
#[track_caller]
fn wait_pods(root: &Controller, name: &str, total: usize) -> Value {
    eventually(&format!("{name} to be shown with {total} pods"), || {
        // Not `cluster get`, whose probes would count in the bytes of the link.
        let run = root.cli(&["cluster", "list", "-c", name, "-o", "json"]).success()?;
        let is_whole = |pods: &Value| pods["total"] == total && pods["stale"] == false;
        Some(run.json()[0].clone()).filter(|cluster| is_whole(&cluster["inventory"]["pods"])).ok_or(run)
    })
}
