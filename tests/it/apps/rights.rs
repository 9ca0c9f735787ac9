//! An operator's app stays within their labels and their RBAC, whatever way they try.

use super::*;
use crate::fleet::curl::Credentials;

/// Otto may edit the namespace `rights-otto`, and Olga both it and `rights-olga`.
const BINDINGS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: rights-otto}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: rights-olga}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: apps, namespace: rights-otto}, rules: [RULE]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: apps, namespace: rights-olga}, rules: [RULE]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: apps, namespace: rights-otto}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apps}
subjects: [{kind: User, name: 'clustercontroller:otto'}, {kind: User, name: 'clustercontroller:olga'}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: apps, namespace: rights-olga}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: apps}
subjects: [{kind: User, name: 'clustercontroller:olga'}]
";

fn deploy_as(user: &Credentials, name: &str, objects: &str, args: &[&str]) -> Run {
    let line = [&["app", "apply", name, "-f", "-", "--wait"], &AT_ONCE[..], args].concat();
    run_with_input(&mut user.command(&line), objects.as_bytes())
}

#[test]
fn an_operator_reaches_no_other_cluster_and_gains_no_right() {
    let (root, lab) = (Controller::root(&[]), Lab::shared(0));
    lab.apply(&BINDINGS.replace("RULE", "{apiGroups: [''], resources: [configmaps], verbs: ['*']}"));
    let _sites = ["ours", "theirs"].map(|name| root.join(name, &root, &["-k", lab.kubeconfig()]));
    root.cli(&["cluster", "label", "ours", "team=a"]).ok();
    let [otto, olga] =
        ["otto", "olga"].map(|name| Credentials::user(&root, &[name, "--role", "operator", "-l", "team=a"]));
    let vera = Credentials::user(&root, &["vera", "--role", "viewer", "-l", "team=a"]);
    let (ottos, olgas) = (|| config_maps(lab, "rights-otto"), || config_maps(lab, "rights-olga"));
    let may = ["auth", "can-i", "create", "configmaps", "-n", "rights-olga", "--as", "clustercontroller:olga"];
    eventually("the bindings to take effect", || lab.kubectl(&may).success());

    // By `--all`, and by a label that comes later.
    deploy_as(&otto, "all", &config_map("all", "1"), &["--all", "-n", "rights-otto"]).ok();
    root.cli(&["cluster", "label", "ours", "tier=gold"]).ok();
    deploy_as(&otto, "gold", &config_map("gold", "1"), &["-l", "tier=gold", "-n", "rights-otto"]).ok();
    root.cli(&["cluster", "label", "theirs", "tier=gold"]).ok();
    deploy_as(&otto, "named", &config_map("named", "1"), &["-c", "theirs"]).fails(1, "no cluster named theirs");
    for app in ["all", "gold"] {
        assert_eq!(root.json(&["app", "status", app])["clusters"].as_array().unwrap().len(), 1);
    }
    assert_eq!(ottos(), "ours-all=1 ours-gold=1");

    // By an object of another app, by an admin's app, or by one that has a cluster outside the labels.
    deploy_as(&otto, "thief", &config_map("all", "2"), &["--all", "-n", "rights-otto", "--adopt"]).fails(1, "app all");
    deploy(&root, "admins", &config_map("admins", "1"), &["--all", "-n", "rights-admin"]).ok();
    let wide = Credentials::user(&root, &["wanda", "--role", "operator"]);
    deploy_as(&wide, "wide", &config_map("wide", "1"), &["--all", "-n", "rights-otto"]).fails(1, "wanda");
    for (app, refusal) in [("admins", "only an admin"), ("wide", "outside your labels")] {
        deploy_as(&otto, app, &config_map("x", "1"), &["--all"]).fails(1, refusal);
        for command in ["pause", "resume", "promote", "rollback"] {
            otto.cli(&["app", command, app]).fails(1, refusal);
        }
        otto.cli(&["app", "delete", app, "--yes"]).fails(1, refusal);
        for command in ["status", "history"] {
            let shown = vera.cli(&["app", command, app, "-o", "json"]);
            assert!(shown.stdout.contains("revision") && !shown.stdout.contains("theirs"), "{shown:?}");
        }
    }
    vera.cli(&["app", "render", "admins", "-c", "theirs"]).fails(1, "no cluster named theirs");
    vera.cli(&["app", "pause", "all"]).fails(1, "operator");

    // By a rollback to a colleague's revision, by that colleague's variables, or by deleting their app.
    let vars = root.scratch().join("vars.csv");
    std::fs::write(&vars, "cluster,pin\nours,8642\n").unwrap();
    let secret = config_map("pin", "${vars.pin}");
    deploy_as(&olga, "shared", &secret, &["--all", "-n", "rights-olga", "--vars", vars.to_str().unwrap()]).ok();
    deploy_as(&olga, "shared", &config_map("pin", "2"), &[]).ok();
    deploy_as(&otto, "shared", &secret, &["-n", "rights-otto"]).fails(2, "pin");
    otto.cli(&["app", "rollback", "shared", "--wait"]).fails(1, "otto");
    otto.cli(&["app", "delete", "shared", "--yes"]).ok();
    wait_app(&root, "shared", "stuck", |status| {
        row(status, "ours")["error"].as_str().is_some_and(|it| it.contains("otto"))
    });
    assert_eq!((olgas().as_str(), ottos().as_str()), ("ours-pin=2", "ours-all=1 ours-gold=1"));

    // An admin's retry lends an operator's revision no rights.
    deploy_as(&otto, "all", &config_map("all", "2"), &["-n", "rights-olga"]).fails(1, "otto");
    root.cli(&["app", "resume", "all", "--wait"]).fails(1, "otto");

    // When the author's rights end, nothing is deleted, and nothing goes further.
    root.cli(&["user", "remove", "otto"]).ok();
    root.cli(&["cluster", "label", "theirs", "team=a"]).ok();
    wait_row(&root, "gold", "theirs", "skipped", 0);
    assert_eq!((olgas().as_str(), ottos().as_str()), ("ours-pin=2", "ours-all=1 ours-gold=1"));
    deploy_as(&olga, "gold", &config_map("gold", "1"), &[]).ok();
    wait_row(&root, "gold", "theirs", "healthy", 1);
}
