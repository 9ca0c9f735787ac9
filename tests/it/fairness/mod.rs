//! Nobody starves another: in each test one user or peer takes all that it can, and another is served.
//!
//! The cases that need hundreds of clusters or links are unit tests, beside the queue, the multiplexer and the budgets.

mod logs;
mod root;
mod site_slots;

use std::path::Path;

use serde_json::{Value, json};

use crate::{fleet::curl::Credentials, limits::tools::*, support::*};

fn call(clusters: &str, destination: &str, method: &str, uri: &str) -> String {
    let request = json!({"destination": destination, "method": method, "uri": uri});
    json!({"targets": {"clusters": clusters}, "request": request, "timeout": "10m"}).to_string()
}

/// Adds a user, who starts `count` copies of a call and leaves them running.
fn hold(root: &Controller, [name, role]: [&str; 2], count: usize, call: &str) -> Vec<Wire> {
    let credentials = write(root, name, root.cli(&["user", "add", name, "--role", role]).ok());
    let tls = Wire::tls(Path::new(&credentials));
    let start = |_| {
        let mut wire = Wire::connect(root, &tls);
        wire.post("/v1/requests", call);
        wire
    };
    (0..count).map(start).collect()
}

fn results(user: &Credentials, call: &str) -> Vec<Value> {
    let reply = user.call("POST", "/v1/requests", call);
    reply.body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
