//! Lists of clusters and label selectors, in each command that takes targets.

use super::tools::*;
use crate::{fleet::curl::Credentials, support::*};

fn repeated(item: &str, count: usize) -> String {
    vec![item; count].join(",")
}

#[test]
fn every_command_takes_the_longest_list_and_selector() {
    let root = Controller::root(&[]);
    let _site = root.join("site", &root, &["--action", "nothing=true"]);
    let failed = || {
        let id = root.cli(&["request", "--queue", "-c", "site", "-d", "none", "/"]).ok();
        task_results(&root, &id);
        id
    };
    // In a URL each of these characters would take three.
    let selector = format!("{},!a", repeated("!a", 64 * KIB / 3 - 1));
    let (full, over) = (format!("{selector}aa"), format!("{selector}aaa"));
    assert_eq!(full.len(), 64 * KIB);
    let names = repeated("site", 24_000);
    for (flag, most, past, limit) in [("-l", &full, &over, "64 KiB"), ("-c", &names, &"?".repeat(17 * KIB), "16 KiB")] {
        for command in [
            &["request", "-d", "status", "/"][..],
            &["request", "--queue", "-d", "status", "/"],
            &["action", "run", "nothing"],
            &["task", "retry", &failed()],
            &["cluster", "list"],
            &["kubeconfig"],
        ] {
            let shown = root.cli(&[command, &[flag, most, "-o", "json"]].concat()).ok();
            assert!(shown.contains("\"site\"") || shown.contains("\"counts\""), "{command:?} {flag}: {shown}");
            let refused = root.cli(&[command, &[flag, past]].concat());
            assert!(refused.code == 2 && refused.stderr.contains(limit), "{command:?} {flag}");
        }
        eventually("`get` to speak of the site", || {
            let listed = root.cli(&["get", "pods", flag, most]);
            listed.ok();
            listed.stderr.contains("site: pods")
        });
    }

    // Each of these compiles to far more than its length.
    for (pattern, bytes) in [("*", 1), ("????", 4), ("[!x]*", 5), (r"/\w/", 2), (r"/(?i)^S\S+\D$/", 12)] {
        let list = repeated(pattern, 16 * KIB / bytes);
        assert_each(&root.request(&["-c", &list, "-d", "status", "/"]), "site", |result| result["code"] == 200);
    }
    assert_eq!(root.json(&["cluster", "list", "-c", r"/^\pL{4}$/"])[0]["name"], "site");
}

#[test]
fn a_list_of_a_million_names_is_read_to_its_end() {
    let root = Controller::root(&[]);
    let admin = Credentials::admin(&root);
    let list = Vec::from_iter((1..=1_000_000).map(|number| format!("{number:x}")));
    // Names are looked up only once the whole list has been taken.
    let query = format!("clusters={}", list.join(","));
    admin.call("QUERY", "/v1/clusters", &query).refuses(404, "there is no cluster named 1;");
    admin.call("QUERY", "/v1/clusters", "clusters=root&lables=a").refuses(400, "unknown field `lables`");
    admin.call("QUERY", "/v1/clusters?clusters=a", "clusters=root").refuses(400, "twice");
}

#[test]
fn a_user_is_held_to_a_selector_of_4_kib() {
    let root = Controller::root(&[]);
    let _sites = ["seen", "unseen"].map(|name| root.join(name, &root, &[]));
    root.cli(&["cluster", "label", "seen", "last=10"]).ok();
    let selector = |value| format!("{},last={value}", repeated("!a", 1363));
    root.cli(&["user", "add", "over", "--role", "viewer", "-l", &selector(100)]).fails(2, "4096 bytes");
    let user = Credentials::user(&root, &["full", "--role", "viewer", "-l", &selector(10)]);
    let asked = user.cli(&["request", "--all", "-d", "status", "-o", "json", "/"]);
    assert_each(&asked.json_lines(), "seen", |result| result["code"] == 200);
}

#[test]
fn a_hosts_file_has_1_mib_64_labels_in_a_row_and_a_chain_of_32() {
    let folder = Controller::new("root");
    let rows = |count| String::from_iter((0..count).map(|number| format!("h{number:0252},,,\"\"\n")));
    let padded = |length: usize| format!("{}{}", rows(4000), "#".repeat(length - rows(4000).len() - 24));
    let labelled = |count| format!("last,,,\"{}\"\n", longest_labels(0..count));
    let chain = |length| String::from_iter((0..length).map(|number| format!("h{},,h{number}\n", number + 1)));
    for (most, last, past, limit) in [
        (padded(MIB), "03999", padded(MIB + 1), "1 MiB"),
        (labelled(64), "063\":\"v", labelled(65), "line 2: a cluster has at most 64 labels"),
        (chain(32), "h32", chain(33), "a chain of over 32"),
    ] {
        let read = |rows: &str| {
            let file = write(&folder, "hosts", format!("host,name,parent,labels\n{rows}"));
            run(binary().args(["install", "--dry-run", "-o", "json", "--hosts", &file]))
        };
        assert!(read(&most).ok().contains(last), "{limit}");
        read(&past).fails(2, limit);
    }
}
