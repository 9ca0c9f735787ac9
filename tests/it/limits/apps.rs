//! The limits of the number of apps, their revisions and their variables.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_fleet_has_1000_apps_of_ten_revisions_and_a_cluster_64_kib_of_variables() {
    let root = Controller::root(&[]);
    let _site = root.join("shop", &root, &[]);
    let mut api = Wire::connect(&root, &root.admin_tls());
    let mut apply = |name: &str, value: usize, vars: Value| {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"v": value.to_string()}});
        let app =
            json!({"name": name, "targets": {"all": true}, "manifests": object.to_string(), "vars": vars.to_string()});
        api.post("/v1/apps", &app.to_string());
        api.reply()
    };
    (1..=12).for_each(|revision| assert_eq!(apply("a0", revision, json!({})).0, 200));
    let history = root.json(&["app", "history", "a0"]);
    assert_eq!((history.as_array().unwrap().len(), &history[0]["revision"]), (10, &json!(3)));

    let row = |bytes: usize| json!({"k": "v".repeat(bytes - 1)});
    assert_eq!(apply("a0", 0, json!({"shop": row(64 << 10)})).0, 200);
    assert!(apply("a0", 0, json!({"shop": row((64 << 10) + 1)})).1.contains("more than 64 KiB"));
    let rows = Value::from_iter((0..256).map(|number| (format!("c{number}"), row(64 << 10))));
    assert!(apply("a0", 0, rows).1.contains("at most 16 MiB"));

    (1..1000).for_each(|number| assert_eq!(apply(&format!("a{number}"), 0, json!({})).0, 200));
    assert!(apply("one-more", 0, json!({})).1.contains("at most 1000 apps"));
}
