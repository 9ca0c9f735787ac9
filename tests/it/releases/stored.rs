//! A fleet that the last release made, and its backup, under this build.

use std::fs;

use serde_json::Value;

use super::shop::*;
use crate::{
    roots::{golden::holds, home::*},
    support::*,
};

/// What comes from the root's clock, or from its start, and so not from its store.
fn without_the_moment(shown: &mut Value) {
    match shown {
        Value::Object(fields) => {
            fields.retain(|name, _| name != "ageSeconds");
            if fields.get("name").is_some_and(|name| name == "root") || fields.get("imported") == Some(&true.into()) {
                fields.retain(|name, _| ["name", "labels", "imported"].contains(&name.as_str()));
            }
            fields.values_mut().for_each(without_the_moment);
        }
        Value::Array(items) => items.iter_mut().for_each(without_the_moment),
        _ => {}
    }
}

#[track_caller]
fn show(root: &Controller, line: &str) -> Value {
    cli(root, &format!("{line} -o json")).json()
}

#[track_caller]
fn assert_shows(root: &Controller, from: &str, shown: &[(String, Value)]) {
    for (line, earlier) in shown {
        eventually(&format!("`{line}` to show from {from} what the last release did:\n{earlier}\n"), || {
            let now = show(root, line);
            if holds(&now, earlier) { Ok(()) } else { Err(now.to_string()) }
        });
    }
}

fn opens_whole(namespace: &str, root: Controller) {
    let (mut root, shop) = (root.released().with(&["--inventory", "none"]).started(), Shop::open(namespace));
    root.wait_ready();
    let token = root.token(&["--relay", "--label", "city=oslo", "--uses", "9"]);
    let mut relay = root.admit(Controller::site("relay-a", &root.tunnel, &token).released());
    let mut site = root.admit(shop.site(&relay, &token).released());
    let mut gone = root.admit(Controller::site("gone", &root.tunnel, &token).released());
    gone.kill();
    cli(&root, "cluster remove gone").ok();
    cli(&root, "cluster label shop-1 tier=gold").ok();
    root.cli(&["cluster", "import", "cloud", "-k", shop.lab.kubeconfig(), "--label", "kind=cloud"]).ok();
    let ann = root.scratch().join("ann");
    fs::write(&ann, cli(&root, "user add ann --role operator -l tier=gold").ok()).unwrap();
    root.rotate_ca_of_release([&mut relay, &mut site]);
    let kubeconfig = cli(&root, "kubeconfig").ok();
    // Too large for the head of the Kubernetes store.
    let mut large = root.operator(&["request", "--queue", "-c", "shop-1", "-d", "work", "--body", "-", "/done"]);
    let done = run_with_input(&mut large, &[b'x'; 100_000]).ok();
    cli(&root, &format!("task wait {done}")).ok();
    for (kind, name) in [("pods", "till"), ("services", "web"), ("deployments", "web")] {
        wait_rows(&root, kind, &[name]);
    }
    for controller in [&site, &relay] {
        controller.terminate().ok();
        root.wait_offline(&controller.name);
    }
    let waiting = cli(&root, "request --queue -c shop-1 -d work /waiting").ok();

    // From here on the old root too shows only what it has stored.
    root.terminate().ok();
    let backup = root.scratch().join("backup").to_str().unwrap().to_owned();
    run(&mut root.command(&["backup", &backup])).ok();
    root.start();
    root.wait_ready();
    eventually("the stored inventory", || show(&root, "get pods -c shop-1")[0].is_object());
    let lists = "audit,token list,user list,ca status,cluster list,cluster get shop-1,cluster get relay-a";
    let rows = ["pods", "services", "deployments"].map(|kind| format!("get {kind} -c shop-1"));
    let lines = lists.split(',').map(str::to_owned).chain(rows).chain([format!("task get {done}")]);
    let mut shown = Vec::from_iter(lines.map(|line| (line.clone(), show(&root, &line))));
    for (line, earlier) in &mut shown {
        without_the_moment(earlier);
        assert!(earlier.as_array().is_none_or(|items| !items.is_empty()), "`{line}` shows nothing");
    }

    root.upgrade();
    root.wait_ready();
    assert_shows(&root, "the store", &shown);
    for controller in [&mut relay, &mut site, &mut gone] {
        controller.program = BINARY.into();
        controller.start();
    }
    assert_eq!(root.json(&["task", "wait", &waiting])["results"][0]["state"], "done");
    gone.wait_unready("removed");
    root.admit(Controller::site("late", &relay.tunnel, &token));
    let goes_on = |root: &Controller| {
        root.wait_answers("shop-1,cloud");
        let mut as_ann = root.operator(&["request", "--all", "-d", "work", "-o", "json", "/"]);
        assert_eq!(run(as_ann.arg("--credentials").arg(&ann)).json()["code"], 200);
        assert_eq!(run(&mut shop.kubectl(root, &kubeconfig, "get pods -o name")).ok(), "pod/till");
    };
    goes_on(&root);

    for controller in [&root, &site, &relay] {
        controller.terminate().ok();
    }
    run(&mut root.command(&["restore", &backup, "--force"])).ok();
    root.start();
    root.wait_ready();
    assert_shows(&root, "the backup", &shown);
    relay.start();
    site.start();
    goes_on(&root);
    assert_eq!((shop.runs("/done"), shop.runs("/waiting")), (1, 1));
}

#[test]
fn a_fleet_in_the_embedded_store_opens_whole() {
    opens_whole("embedded-store", Controller::new("root"));
}

#[test]
fn a_fleet_in_the_kubernetes_store_opens_whole() {
    let home = Home::start();
    opens_whole("kubernetes-store", home.root(&["--store", "kubernetes"]));
}
