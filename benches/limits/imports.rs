//! Imported clusters, which are all one real API server.

use std::ops::Range;

use serde_json::json;

use crate::{
    root::{Root, timed},
    support::Lab,
};

const HEALTHY: &str = "cluster_states{state=\"healthy\"}";

fn import(root: &Root, lab: &Lab, numbers: Range<usize>, refusal: Option<&str>) -> String {
    let kubeconfig = lab.kubectl(&["config", "view", "--raw", "--flatten"]).ok();
    let cluster = |number| json!({"name": format!("cloud-{number}"), "kubeconfig": kubeconfig});
    root.post_all(numbers, 8, |number| ("/v1/clusters".to_owned(), cluster(number).to_string()), refusal)
}

pub fn count(root: &mut Root) -> String {
    const MOST: usize = 1000;
    let lab = Lab::start();
    root.start_ready(&[]);
    let taken = import(root, &lab, 0..MOST, None);
    let refused = import(root, &lab, MOST..2 * MOST, Some("at most 1000 clusters"));
    // Only a new list can show this row. The others would come back from the store.
    root.pause();
    lab.apply("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}");
    let restart = timed(|| {
        root.restart();
        root.wait_count(HEALTHY, MOST);
        root.wait_count("inventory_rows{kind=\"services\"}", 2 * MOST);
    });
    assert_eq!(root.request(&["--all", "/version"]).iter().filter(|result| result["code"] == 200).count(), MOST);
    format!("taken in {taken}, as many refused in {refused}; all are listed again {restart} after a restart")
}
