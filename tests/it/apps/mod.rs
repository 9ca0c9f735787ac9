//! Apps, through the real command line, at sites with real API servers.
//!
//! Sites that share a lab keep apart by `${cluster.name}` in the names of their objects, and tests by their namespaces.

mod faults;
mod images;
mod objects;
mod rights;
mod rollouts;
mod sources;

use serde_json::Value;

use crate::support::*;

/// For a test that is not about waves.
pub const AT_ONCE: [&str; 4] = ["--wave", "100%", "--soak", "0s"];

/// `app apply NAME -f -` with these objects and further arguments.
#[track_caller]
pub fn apply(root: &Controller, name: &str, objects: &str, args: &[&str]) -> Run {
    run_with_input(&mut root.operator(&[&["app", "apply", name, "-f", "-"], args].concat()), objects.as_bytes())
}

/// The same, at once, and until the rollout has ended.
#[track_caller]
pub fn deploy(root: &Controller, name: &str, objects: &str, args: &[&str]) -> Run {
    apply(root, name, objects, &[&AT_ONCE, args, &["--wait"]].concat())
}

/// One cluster's row of an app's status, or null.
pub fn row<'a>(status: &'a Value, cluster: &str) -> &'a Value {
    status["clusters"].as_array().into_iter().flatten().find(|row| row["cluster"] == cluster).unwrap_or(&Value::Null)
}

/// Waits until `app status` shows something that satisfies `condition`, and returns it.
#[track_caller]
pub fn wait_app(root: &Controller, name: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("{name} to be {what}"), || {
        let run = root.cli(&["app", "status", name, "-o", "json"]);
        serde_json::from_str(&run.stdout).ok().filter(&condition).ok_or(run)
    })
}

/// Waits until a cluster is in `state` and has last applied `revision`, or none for 0. Returns its row.
#[track_caller]
pub fn wait_row(root: &Controller, name: &str, cluster: &str, state: &str, revision: u64) -> Value {
    let status = wait_app(root, name, &format!("{state} on {revision} at {cluster}"), |status| {
        row(status, cluster)["state"] == state && row(status, cluster)["revision"].as_u64().unwrap_or(0) == revision
    });
    row(&status, cluster).clone()
}

/// A document with a ConfigMap for each site, named `SITE-NAME`.
pub fn config_map(name: &str, value: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: '${{cluster.name}}-{name}'}}, data: {{value: '{value}'}}}}\n"
    )
}

/// What [`config_map`]s there are in a namespace, as `SITE-NAME=VALUE`, by name.
#[track_caller]
pub fn config_maps(lab: &Lab, namespace: &str) -> String {
    let columns = "jsonpath={range .items[?(@.data.value)]}{.metadata.name}={.data.value} {end}";
    lab.kubectl(&["-n", namespace, "get", "configmaps", "-o", columns]).ok().trim().to_owned()
}
