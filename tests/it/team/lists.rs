//! What a long list needs: changes for many clusters, filters, and short lines.

use serde_json::{Value, json};

use super::{join, words};
use crate::{fleet::curl::Credentials, support::*};

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn many_clusters_are_changed_at_once_or_not_at_all_and_listed_by_state() {
    let root = Controller::root(&[]);
    let relay = join(&root, "relay", &root.tunnel, "", &[]);
    let _a = join(&root, "shop-a", &relay.tunnel, "old=1", &["--failover=configured"]);
    let _b = join(&root, "shop-b", &root.tunnel, "old=1", &[]);
    let json = |line: &str| root.json(&words(line));
    assert_eq!(
        column(&json("cluster label -c shop-* tier=shop old-"), "labels"),
        json!([{"tier": "shop"}, {"tier": "shop"}])
    );
    assert_eq!(column(&json("cluster set -l tier=shop --relay true"), "relay"), json!([true, true]));
    assert_eq!(json("cluster label shop-b a=b")["labels"]["a"], "b");
    let many = String::from_iter((0..63).map(|number| format!(" k{number}=v")));
    root.cli(&words(&format!("cluster label --all {many}"))).fails(2, "at shop-b");
    assert_eq!(json("cluster get relay")["labels"], json!({}));
    root.cli(&words("cluster label a=b c=d")).fails(2, "give NAME, -c LIST");
    root.cli(&words("cluster label --all shop-a c=d")).fails(2, "\"shop-a\" changes no label");

    relay.kill();
    root.wait_offline("relay");
    json("cluster set shop-b --maintenance 1h");
    for (states, names) in [
        ("offline", json!(["relay"])),
        ("offline,cut_off", json!(["relay", "shop-a"])),
        ("Online", json!(["root", "shop-b"])),
        ("maintenance --state api-down", json!(["shop-b"])),
        ("online -l tier=shop", json!(["shop-b"])),
    ] {
        assert_eq!(column(&json(&format!("cluster list --state {states}")), "name"), names, "{states}");
    }
    root.cli(&words("cluster list --state down")).fails(2, "use online, degraded, api-down, offline");
}

#[test]
fn tasks_are_narrowed_and_actions_listed() {
    let (root, long) = (
        Controller::root(&[]),
        Service::start(|_, stream| respond(stream, 200, "many\nlines ".repeat(999).as_bytes())),
    );
    let _a = join(
        &root,
        "a",
        &root.tunnel,
        "",
        &["--action=restart=true", "--action=clean=true", "--expose", &format!("long={long}")],
    );
    let _b = join(&root, "b", &root.tunnel, "", &["--action=restart=true"]);
    let otto = Credentials::user(&root, &words("otto --role operator"));
    let both = root.cli(&words("request --queue --all -d long /")).ok();
    let own = otto.cli(&words("request --queue -c a -d long /")).ok();
    root.cli(&["task", "wait", &own]).ok();
    let waited = root.cli(&["task", "wait", &both]);
    assert!(
        waited.fails(1, "shows the whole answers").stdout.lines().count() == 3 && waited.stdout.len() < 400,
        "{waited:?}"
    );
    assert_eq!(root.cli(&["task", "get", &both]).ok().matches("many").count(), 999);

    for (filter, ids) in [
        ("-c b", json!([both])),
        ("--state failed,unknown", json!([both])),
        ("-c a --state failed", json!([])),
        ("--user otto --since 1h", json!([own])),
        ("--since 1ms", json!([])),
        ("--limit 1", json!([own])),
    ] {
        assert_eq!(column(&root.json(&words(&format!("task list {filter}"))), "id"), ids, "{filter}");
    }
    assert!(words(&root.cli(&words("task list")).ok()).contains(&"a,b"));

    assert_eq!(words(&otto.cli(&words("action list")).ok()), words("ACTION COUNT CLUSTERS clean 1 a restart 2 a, b"));
    drop(join(&root, "off", &root.tunnel, "", &[]));
    root.wait_offline("off");
    let listed = root.cli(&words("action list -c b,off -o json"));
    assert_eq!(listed.fails(1, "off: it is offline").json(), json!([{"cluster": "b", "actions": ["restart"]}]));
}

#[test]
fn a_users_rights_change_under_the_same_credentials() {
    let (root, service) = (Controller::root(&[]), Service::echo());
    let _shop = join(&root, "shop", &root.tunnel, "team=a", &["--expose", &format!("web={service}")]);
    let ann = Credentials::user(&root, &words("ann --role viewer -l team=b --allow metrics"));
    let (set, ask) =
        (|line: &str| root.cli(&words(&format!("user set {line}"))), || ann.cli(&words("request -c shop -d web /")));
    set("ann --role admin").fails(2, "add --unset labels");
    set("ann --role operator").ok();
    ask().fails(1, "no cluster named shop");
    set("ann --unset labels").ok();
    ask().ok();
    let open = Process::spawn(&mut ann.command(&words("forward shop web --stdio")));
    eventually("the connection to be open", || root.cli(&words("audit --user ann")).ok().contains("link for web"));
    set("ann --role viewer").ok();
    assert_eq!(open.finish().code, 1);
    ask().fails(1, "is a viewer");
    for (line, code, cause) in [
        ("ann --role admin -l a=b", 2, "labels cannot hold an admin"),
        ("ann --role operator --allow web", 2, "leave out --allow"),
        ("ann --allow action", 2, "built in"),
        ("ann -l a=b --unset labels", 2, "both set and unset"),
        ("bob --role viewer", 1, "no user named bob"),
        ("oidc:ann --role viewer", 2, "group add --replace"),
    ] {
        set(line).fails(code, cause);
    }
    assert_eq!(column(&root.json(&words("user list")), "role"), json!(["viewer"]));
}

#[test]
fn the_help_starts_with_examples_and_commands_by_job() {
    let help = run(binary().arg("--help")).ok();
    let places = ["Examples:", "See what is going on:\n  tree ", "Let people in:\n  login ", "--parent-cluster <ADDR>"]
        .map(|text| help.find(text));
    assert!(places[0].is_some() && places.is_sorted() && !help.contains("Commands:"), "{help}");
}
