//! The size of one cluster's rows, and of one row.

use std::io::{Read, Write};

use serde_json::{Value, json};

use super::tools::*;
use crate::support::*;

/// An API server with one node that has too much of everything, and pods whose texts take 569 bytes each. A real one
/// would take minutes to store them.
fn api_server(pods: usize) -> Server {
    let roles = Value::from_iter((0..25).map(|number| (format!("node-role.kubernetes.io/r{number:02}"), "")));
    let status = json!({"nodeInfo": {"osImage": "o".repeat(254), "kernelVersion": "k".repeat(253)}});
    let node = json!({"metadata": {"name": "n".repeat(253), "labels": roles}, "status": status});
    let pod = |number| {
        let (namespace, node) = ("s".repeat(63), "n".repeat(253));
        format!(r#"{{"metadata":{{"namespace":"{namespace}","name":"{number:0253}"}},"spec":{{"nodeName":"{node}"}}}}"#)
    };
    let pods = Vec::from_iter((0..pods).map(pod)).join(",");
    server(move |request, stream| {
        let items = match request.uri.split('?').next().unwrap() {
            _ if request.uri.contains("watch=") => {
                stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
                return stream.read(&mut [0]).map(drop);
            }
            "/api/v1/nodes" => &node.to_string(),
            "/api/v1/pods" => &pods,
            _ => "",
        };
        respond(stream, 200, format!(r#"{{"metadata":{{"resourceVersion":"1"}},"items":[{items}]}}"#).as_bytes())
    })
}

#[test]
fn rows_of_3_mib_are_shown_and_stored_whole_and_a_row_is_cut_to_its_limits() {
    const FITTING: usize = 5200;
    let (fitting, over, mut root) = (api_server(FITTING), api_server(3 * MIB / 569 + 1), Controller::root(&[]));
    let config = |name, api: &Server| write(&root, name, kubeconfig(json!({"server": format!("http://{api}")})));
    let relay = root.join_relay("relay", &root, &[]);
    let site = root.join("site", &relay, &["-k", &config("site.kubeconfig", &fitting)]);
    let pods = |root: &Controller, name, state| {
        let is_known = |cluster: &Value| cluster["inventory"]["pods"]["state"] == state;
        root.wait_cluster(name, state, is_known)["inventory"]["pods"]["total"].as_u64().unwrap() as usize
    };
    assert_eq!(pods(&root, "site", "current"), FITTING);
    root.cli(&["cluster", "import", "cloud", "-k", &config("cloud.kubeconfig", &over)]).ok();
    assert!(pods(&root, "cloud", "capped") >= FITTING);
    root.cli(&["get", "pods", "-c", "cloud", "-n", "none"]).fails(0, "3 MiB");
    root.cli(&["cluster", "remove", "cloud"]).ok();

    let node = eventually("the node", || root.json(&["get", "nodes", "-c", "site"]).get(0).cloned());
    assert_eq!((&node["osImage"], &node["kernelVersion"]), (&json!("o".repeat(253)), &json!("k".repeat(253))));
    assert_eq!((&node["name"], node["roles"].as_array().unwrap().len()), (&json!("n".repeat(253)), 24));

    site.kill();
    root.wait_offline("site");
    root.terminate().ok();
    root.start();
    let shown = eventually("the stored rows", || root.cli(&["get", "pods", "-c", "site"]).success());
    assert_eq!(shown.stdout.lines().count(), 1 + FITTING);
    assert!(shown.stdout.contains(&format!("{:0253}", FITTING - 1)));
}
