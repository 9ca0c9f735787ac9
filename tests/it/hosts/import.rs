//! `cluster import`, of a real API server.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::*;

/// The lab's admin, dialling `tap`, with its keys in files beside the kubeconfig. Gives that, and a piece of each secret.
fn kubeconfig_with_files(lab: &Lab, tap: &Tap, folder: &std::path::Path) -> (String, Vec<String>) {
    let mut config = lab.kubectl(&["config", "view", "--raw", "--flatten", "--minify", "-o", "json"]).json();
    let mut secrets = Vec::new();
    for (at, field) in [
        ("/clusters/0/cluster", "certificate-authority"),
        ("/users/0/user", "client-certificate"),
        ("/users/0/user", "client-key"),
    ] {
        let fields = config.pointer_mut(at).unwrap().as_object_mut().unwrap();
        let data = fields.remove(&format!("{field}-data")).unwrap();
        let pem = String::from_utf8(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
        fs::write(folder.join(field), &pem).unwrap();
        fields.insert(field.to_owned(), field.into());
        secrets.extend([data.as_str().unwrap()[100..140].to_owned(), pem.lines().nth(2).unwrap().to_owned()]);
    }
    config["clusters"][0]["cluster"]["server"] = format!("https://{tap}").into();
    let path = folder.join("kubeconfig");
    fs::write(&path, config.to_string()).unwrap();
    (path.to_str().unwrap().to_owned(), secrets)
}

#[test]
fn an_imported_cluster_is_served_like_any_other() {
    let (mut root, lab) = (Controller::root(&["-v", "5"]), Lab::shared(0));
    let (tap, folder) = (Tap::start(lab.address()), tempfile::tempdir().unwrap());
    let (kubeconfig, secrets) = kubeconfig_with_files(lab, &tap, folder.path());
    let imported = root.json(&["cluster", "import", "cloud", "--kube-config", &kubeconfig, "--label", "kind=cloud"]);
    assert_eq!(
        [&imported["online"], &imported["imported"], &imported["path"]],
        [&json!(true), &json!(true), &json!(["root", "cloud"])]
    );
    drop(folder);
    for command in [&["tree"][..], &["cluster", "list"], &["cluster", "get", "cloud"]] {
        assert!(root.cli(command).ok().contains("imported"), "{command:?}");
    }
    assert!(root.cli(&["request", "-l", "kind=cloud", "/version"]).ok().contains("gitVersion"));
    assert_eq!(root.request(&["-c", "cloud", "-d", "action", "-X", "POST", "/any"])[0]["code"], 404);
    eventually("its inventory", || {
        let rows = root.json(&["get", "services", "-c", "cloud", "-n", "default"]);
        rows.as_array().unwrap().iter().any(|row| row["name"] == "kubernetes" && row["stale"] == false)
    });
    root.wait_cluster("cloud", "healthy", |it| it["health"] == "healthy" && it["kubernetesVersion"].is_string());

    // A task waits out an API server that is down, and a restart of the root.
    tap.refuse();
    tap.cut();
    let reason = root.wait_offline("cloud")["reason"].to_string();
    assert!(reason.contains("the Kubernetes API"), "{reason}");
    let body = br#"{"metadata": {"generateName": "imported-", "labels": {"test": "imported"}}}"#;
    let create =
        ["request", "-c", "cloud", "--queue", "-X", "POST", "--body", "-", "/api/v1/namespaces/default/configmaps"];
    let id = run_with_input(&mut root.operator(&create), body).ok();
    let mut logs = root.log();
    root.restart();
    root.wait_ready();
    tap.resume();
    root.cli(&["task", "wait", &id]).ok();
    assert_eq!(lab.kubectl(&["get", "configmaps", "-l", "test=imported", "-o", "name"]).ok().lines().count(), 1);

    let backup = root.scratch().join("backup");
    root.cli(&["backup", backup.to_str().unwrap()]).ok();
    let mut restored = Controller::new("root");
    run(&mut restored.command(&["restore", backup.to_str().unwrap()])).ok();
    restored.start();
    assert_eq!(restored.wait_online("cloud")["labels"], json!({"kind": "cloud"}));

    let gateway = root.scratch().join("gateway");
    fs::write(&gateway, root.cli(&["kubeconfig", "-c", "cloud"]).ok()).unwrap();
    let mut kubectl = lab.program("kubectl");
    let watch = Process::spawn(kubectl.env("KUBECONFIG", &gateway).args([
        "get",
        "--raw",
        "/api/v1/namespaces?watch=1&resourceVersion=0",
    ]));
    watch.wait_for_stdout("kube-system");

    logs += &(root.log() + &root.json(&["audit"]).to_string() + &root.json(&["cluster", "get", "cloud"]).to_string());
    assert!(logs.contains("cluster.import") && !secrets.iter().any(|secret| logs.contains(secret)));

    root.cli(&["cluster", "remove", "cloud"]).ok();
    assert_ne!(watch.finish().code, 0);
    root.restart();
    root.wait_ready();
    root.cli(&["cluster", "get", "cloud"]).fails(1, "there is no cluster named cloud");
}

#[test]
fn an_import_takes_no_name_in_use_and_runs_no_program() {
    let (root, lab) = (Controller::root(&[]), Lab::shared(0));
    let _site = root.join("shop", &root, &[]);
    let import =
        |name: &str, file: &str, more: &[&str]| root.cli(&[&["cluster", "import", name, "-k", file], more].concat());
    let with_user = |user: Value| {
        let mut config = lab.kubectl(&["config", "view", "--raw", "--flatten", "--minify", "-o", "json"]).json();
        config["users"][0]["user"] = user;
        let path = root.scratch().join("kubeconfig");
        fs::write(&path, config.to_string()).unwrap();
        path.to_str().unwrap().to_owned()
    };

    let trace = root.scratch().join("ran");
    let plugin =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]}});
    import("cloud", &with_user(plugin), &[]).fails(2, "could run a program on the root");
    assert!(!trace.exists());
    import("cloud", "absent", &[]).fails(2, "there is no such file");
    import("cloud", lab.kubeconfig(), &["--context", "other"]).fails(2, "no context \"other\"");
    import("root", lab.kubeconfig(), &[]).fails(2, "the root's own");
    import("shop", lab.kubeconfig(), &["--replace"]).fails(1, "belongs to a site");

    let refused = import("cloud", &with_user(json!({"token": "stale"})), &["--label", "a=b"]);
    assert!(refused.fails(0, "does not answer").stdout.contains("refuses the credentials"), "{refused:?}");
    import("cloud", lab.kubeconfig(), &[]).fails(1, "--replace");
    let renewed = import("cloud", lab.kubeconfig(), &["--replace", "-o", "json"]).json();
    assert_eq!((&renewed["online"], &renewed["labels"]), (&json!(true), &json!({"a": "b"})));

    root.cli(&["cluster", "set", "cloud", "--relay", "true"]).fails(2, "takes no children");
    let token = root.token(&["--name", "cloud", "--replace"]);
    Controller::site("cloud", &root.tunnel, &token).started().wait_unready("belongs to an imported cluster");
}
