//! The largest records in both stores and in a backup, and the largest custom resources.

use std::fs;

use serde_json::{Value, json};

use super::tools::*;
use crate::support::*;

/// A kubeconfig that takes this many bytes together with the file of authorities that it names.
fn kubeconfig_with_bundle(root: &Controller, lab: &Lab, bytes: usize) -> String {
    let mut config = lab.kubectl(&["config", "view", "--flatten", "-o", "json"]).json();
    let cluster = config["clusters"][0]["cluster"].as_object_mut().unwrap();
    let authority = body_of(&json!({"bodyBase64": cluster.remove("certificate-authority-data")}));
    cluster.insert("certificate-authority".into(), "bundle.pem".into());
    let config = config.to_string();
    write(root, "bundle.pem", authority.repeat((bytes - config.len()) / authority.len()));
    write(root, "bundled.kubeconfig", config)
}

#[test]
fn the_largest_records_outlast_a_restart_and_a_move_between_the_stores() {
    let (lab, web, mut root) = (Lab::start(), content_server(), Controller::root(&[]));
    let (name, labels) = (longest_name("site"), longest_labels(0..64));
    let site = Controller::site(&name, &root.tunnel, &root.token(&["--label", &labels]));
    let mut site = root.admit(site.with(&["--expose", &format!("web={web}")]));
    let import = |bytes| root.cli(&["cluster", "import", "cloud", "-k", &kubeconfig_with_bundle(&root, &lab, bytes)]);
    import(520 * KIB).fails(2, "512 KiB");
    import(512 * KIB).ok();

    let body = content("binary", 8 * MIB);
    let (file, backup) = (write(&root, "body", &body), write(&root, "backup", ""));
    let queue = |root: &Controller, more: &[&str]| {
        root.cli(&[&["request", "--queue", "-c", &name, "-d", "web", "--timeout", "10m"], more].concat()).ok()
    };
    let mut earlier = None::<[String; 2]>;
    for flags in [&["--store", "kubernetes", "-k", lab.kubeconfig(), "--inventory", "none"][..], &[]] {
        let answered = queue(&root, &[&format!("/binary/{MIB}")]);
        task_results(&root, &answered);
        site.kill();
        root.wait_offline(&name);
        let waiting = queue(&root, &["-X", "PUT", "--body", &file, "/sum"]);
        root.restart();
        root.wait_ready();
        root.cli(&["backup", &backup]).ok();
        root.terminate().ok();

        root.args = flags.iter().map(ToString::to_string).collect();
        run(&mut root.command(&["restore", &backup, "--force"])).ok();
        root.start();
        site.start();
        assert_eq!(root.wait_online(&name)["labels"].as_object().unwrap().len(), 64);
        eventually("the import to answer", || root.cli(&["request", "-c", "cloud", "/version"]).success());
        // A restore leaves what was pending unknown.
        root.cli(&["task", "retry", &waiting]).ok();
        for [answered, waiting] in earlier.replace([answered, waiting]).iter().chain(&earlier) {
            assert_each(&task_results(&root, waiting), &name, |result| result["body"] == sum(&body));
            assert_each(&task_results(&root, answered), &name, |result| body_of(result) == content("binary", MIB));
        }
        if !flags.is_empty() {
            custom_resources_hold_the_largest_values(&root, &lab, &name);
        }
    }
    fs::remove_file(backup).unwrap();
}

/// Here, to spare a second API server.
fn custom_resources_hold_the_largest_values(root: &Controller, lab: &Lab, name: &str) {
    let get = |what: &[&str]| lab.kubectl(&[&["-n", "kube-system", "get", "-o", "json"], what].concat());
    eventually("the cluster's object", || {
        let found = get(&["clusters.ote.baidu.com", "-l", &longest_labels(0..64)]).success().ok()?.json();
        let object = &found["items"][0];
        (object["spec"]["name"] == name && object["status"]["status"] == "online").then_some(())
    });

    let run_object = |object: &str, selector: &str, url: &str, body: &str| -> Value {
        let spec =
            json!({"clusterSelector": selector, "destination": "web", "method": "PUT", "url": url, "body": body});
        let metadata = json!({"name": object, "namespace": "kube-system"});
        let whole =
            json!({"apiVersion": "ote.baidu.com/v1", "kind": "ClusterController", "metadata": metadata, "spec": spec});
        // `apply` would repeat the object in an annotation, which has only 256 KiB.
        lab.kubectl(&["create", "--validate=false", "-f", &write(root, "object.json", whole.to_string())]).ok();
        eventually("a status", || Some(get(&["ccs", object]).json()["status"].take()).filter(Value::is_object))
    };
    let expressions = |bytes: usize| {
        format!("^Shop\\w{}", format!(",^{}", ".".repeat(254)).repeat(256)) + &".".repeat(bytes - 7 - 255 * 256)
    };
    let status = run_object(&"o".repeat(253), &expressions(64 * KIB), &format!("/text/{MIB}"), "");
    assert!(body_of(&status[name]) == content("text", MIB), "{:.1000}", status.to_string());
    let status = run_object("long-selector", &expressions(64 * KIB + 1), "/sum", "");
    assert!(says(&status["_error"], "64 KiB"), "{status}");

    // In JSON each quote takes two bytes.
    let body = "\"".repeat(635 * KIB);
    let status = run_object("large", name, "/sum", &body);
    assert_eq!(status[name]["body"], sum(body.as_bytes()), "{status}");
    let status = run_object("too-large", name, "/sum", &"\"".repeat(640 * KIB));
    assert!(says(&status["_error"], "1.25 MiB"), "{status}");
}
