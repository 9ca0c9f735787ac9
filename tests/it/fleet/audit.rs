//! The audit trail names what each call was about: for every route, however it is encoded, and also if it is refused.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::curl::Credentials;
use crate::support::*;

const SITE: &str = "shop-3.eu_west";
const USER: &str = "ann-b@example.com";
const TASK: &str = "restock-42";
const TO_SITE: &str = r#"{"targets":{"clusters":"SITE"},"request":{"destination":"status","uri":"/"}}"#;
const APP: &str =
    r#"{"name":"a-b","targets":{"clusters":"SITE"},"manifests":"{apiVersion: v1, kind: Pod, metadata: {name: c}}"}"#;

/// A call, whether its entry must have the site among its clusters, and what its detail must hold.
type Row = (&'static str, &'static str, &'static str, &'static str, bool, &'static str);

/// In an order that lets the admin, who goes last, really do each.
const TABLE: &[Row] = &[
    ("openapi.get", "GET", "/v1/openapi.json", "", false, ""),
    ("fleet.get", "GET", "/v1/fleet", "", false, ""),
    ("cluster.list", "GET", "/v1/clusters?clusters=/a,b,c/,SITE,x*", "", true, ""),
    ("cluster.get", "GET", "/v1/clusters/SITE", "", true, "SITE"),
    ("inventory.list", "GET", "/v1/inventory/pods?clusters=SITE", "", true, ""),
    ("inventory.images", "GET", "/v1/inventory/images?clusters=SITE", "", true, ""),
    ("logs", "GET", "/v1/logs?clusters=SITE&pod=TASK", "", true, ""),
    ("events", "GET", "/v1/events?clusters=SITE", "", true, ""),
    ("prometheus.targets", "GET", "/v1/prometheus/targets?clusters=SITE", "", true, ""),
    ("scrape", "GET", "/v1/clusters/SITE/exposed/metrics/USER", "", true, "USER"),
    ("dashboard.link", "POST", "/v1/dashboard/links", "", false, ""),
    ("dashboard.inventory", "GET", "/ui/inventory/SITE/pods", "", true, "SITE"),
    ("dashboard.task", "GET", "/ui/tasks/TASK", "", false, "TASK"),
    ("dashboard.answer", "GET", "/ui/tasks/TASK/SITE", "", true, "TASK"),
    ("request", "POST", "/v1/requests", TO_SITE, true, ""),
    ("gateway", "GET", "/clusters/SITE/api/v1/nodes/USER", "", true, "SITE/api/v1/nodes/USER"),
    ("forward", "GET", "/v1/clusters/SITE/forward?target=till", "", true, ""),
    ("task.submit", "POST", "/v1/tasks", TO_SITE, true, ""),
    ("task.list", "GET", "/v1/tasks", "", false, ""),
    ("task.get", "GET", "/v1/tasks/TASK", "", false, "TASK"),
    ("task.retry", "POST", "/v1/tasks/TASK/retry", r#"{"targets":{"clusters":"SITE"}}"#, true, "TASK"),
    ("task.cancel", "POST", "/v1/tasks/TASK/cancel", r#"{"targets":{"clusters":"SITE"}}"#, true, "TASK"),
    ("cluster.change", "PATCH", "/v1/clusters/SITE", r#"{"labels":{"a":"b"}}"#, true, ""),
    (
        "clusters.change",
        "PATCH",
        "/v1/clusters",
        r#"{"targets":{"clusters":"SITE"},"change":{"relay":true}}"#,
        true,
        "",
    ),
    ("webhook.add", "POST", "/v1/webhooks", r#"{"name":"TASK","url":"http://127.0.0.1:1/%41"}"#, false, "TASK"),
    ("webhook.list", "GET", "/v1/webhooks", "", false, ""),
    ("webhook.test", "POST", "/v1/webhooks/TASK/test", "", false, "TASK"),
    ("webhook.remove", "DELETE", "/v1/webhooks/TASK", "", false, "TASK"),
    ("group.add", "POST", "/v1/groups", r#"{"name":"USER","role":"viewer"}"#, false, "USER"),
    ("group.list", "GET", "/v1/groups", "", false, ""),
    ("group.remove", "DELETE", "/v1/groups/USER", "", false, "USER"),
    ("cluster.set", "POST", "/v1/settings", r#"{"targets":{"clusters":"SITE"},"settings":{}}"#, true, ""),
    ("registry.add", "POST", "/v1/registries", r#"{"registry":"127.0.0.1:1/a-b"}"#, false, ""),
    ("registry.list", "GET", "/v1/registries", "", false, ""),
    ("image.pull", "POST", "/v1/images", r#"{"images":["127.0.0.1:1/a-b"],"targets":{"clusters":"SITE"}}"#, true, ""),
    ("image.cancel", "POST", "/v1/images/cancel", r#"{"images":["a"],"targets":{"clusters":"SITE"}}"#, true, ""),
    ("image.list", "GET", "/v1/images?clusters=SITE", "", true, ""),
    ("registry.remove", "DELETE", "/v1/registries/127.0.0.1:1", "", false, "127.0.0.1:1"),
    ("app.apply", "POST", "/v1/apps", APP, true, "a-b"),
    ("app.list", "GET", "/v1/apps", "", false, ""),
    ("app.status", "GET", "/v1/apps/a-b", "", false, "a-b"),
    ("app.history", "GET", "/v1/apps/a-b/history", "", false, "a-b"),
    ("app.render", "GET", "/v1/apps/a-b/clusters/SITE", "", true, "a-b"),
    ("app.pause", "POST", "/v1/apps/a-c/pause", "", false, "a-c"),
    ("app.resume", "POST", "/v1/apps/a-c/resume", "", false, "a-c"),
    ("app.promote", "POST", "/v1/apps/a-c/promote", "", false, "a-c"),
    ("app.rollback", "POST", "/v1/apps/a-c/rollback", "", false, "a-c"),
    ("app.delete", "DELETE", "/v1/apps/a-c", "", false, "a-c"),
    ("release.add", "POST", "/v1/releases", r#"{"builds":[]}"#, false, ""),
    ("release.list", "GET", "/v1/releases", "", false, ""),
    ("release.remove", "DELETE", "/v1/releases/0.2.1-a", "", false, "0.2.1-a"),
    ("upgrade.start", "POST", "/v1/upgrade", r#"{"release":"1","targets":{"clusters":"SITE"}}"#, true, ""),
    ("upgrade.status", "GET", "/v1/upgrade", "", false, ""),
    ("upgrade.pause", "POST", "/v1/upgrade/pause", "", false, ""),
    ("upgrade.resume", "POST", "/v1/upgrade/resume", "", false, ""),
    ("upgrade.promote", "POST", "/v1/upgrade/promote", "", false, ""),
    ("upgrade.rollback", "POST", "/v1/upgrade/rollback", "", false, ""),
    ("cluster.import", "POST", "/v1/clusters", r#"{"name":"SITE","kubeconfig":"{}"}"#, true, ""),
    ("token.create", "POST", "/v1/tokens", r#"{"name":"SITE","replace":true}"#, true, ""),
    ("token.list", "GET", "/v1/tokens", "", false, ""),
    ("token.delete", "DELETE", "/v1/tokens/TOKEN", "", false, "TOKEN"),
    ("user.add", "POST", "/v1/users", r#"{"name":"USER","role":"viewer"}"#, false, "USER"),
    ("user.list", "GET", "/v1/users", "", false, ""),
    ("user.set", "PATCH", "/v1/users/USER", r#"{"role":"operator"}"#, false, "USER"),
    ("user.remove", "DELETE", "/v1/users/USER", "", false, "USER"),
    ("audit.list", "GET", "/v1/audit", "", false, ""),
    ("backup", "GET", "/v1/backup", "", false, ""),
    ("ca.rotate", "POST", "/v1/ca/rotate", "", false, ""),
    ("unknown", "PUT", "/v1/clusters/SITE", "", true, "SITE"),
    ("cluster.remove", "DELETE", "/v1/clusters/SITE", "", true, "SITE"),
];

fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02x}")).collect()
}

#[test]
fn every_route_records_the_decoded_names() {
    let document: Value = serde_json::from_str(include_str!("../../../docs/openapi.json")).unwrap();
    for operation in document["paths"].as_object().unwrap().values().flat_map(|it| it.as_object().unwrap().values()) {
        let id = operation["operationId"].as_str().unwrap();
        // Those of signing in take no certificate, and name no cluster.
        let is_apart = ["gateway.", "login", "logout"].iter().any(|start| id.starts_with(start));
        assert!(is_apart || TABLE.iter().any(|row| row.0 == id), "the table lacks {id}");
    }

    let mut root = Controller::root(&[]);
    let _site = root.join(SITE, &root, &[]);
    let token = root.json(&["token", "create"])["id"].as_str().unwrap().to_owned();
    let removed = Credentials::user(&root, &["gone", "--role", "admin"]);
    root.cli(&["user", "remove", "gone"]).ok();
    let outsider = Credentials::user(&root, &["vera", "--role", "viewer", "-l", "team=other"]);
    let admin = Credentials::user(&root, &["ada", "--role", "admin"]);
    let task = json!({ "id": TASK, "targets": { "all": true }, "request": { "uri": "/" } });
    assert_eq!(admin.call("POST", "/v1/tasks", &task.to_string()).code, 200);

    let fill = |text: &str, encode: fn(&str) -> String| {
        let names = [("SITE", SITE), ("USER", USER), ("TASK", TASK), ("TOKEN", &token)];
        names.iter().fold(text.to_owned(), |text, (mark, name)| text.replace(mark, &encode(name)))
    };
    let (some, others) = TABLE.split_at(TABLE.len() / 2);
    let rounds =
        [("gone", &removed, some), ("gone", &removed, others), ("vera", &outsider, TABLE), ("ada", &admin, TABLE)];
    for (round, (user, credentials, rows)) in rounds.into_iter().enumerate() {
        // A root records only 60 calls with bad credentials a minute.
        if round == 1 {
            root.terminate().ok();
            root.start();
            root.wait_answers(SITE);
        }
        let before = root.json(&["audit", "--limit", "1"])[0]["id"].as_u64();
        let call = |row: &Row| credentials.call(row.1, &fill(row.2, escaped), &fill(row.3, str::to_owned)).code;
        let codes: Vec<_> = rows.iter().map(call).collect();
        let trail = |filter: &[&str]| {
            let entries = root.json(&[&["audit", "--user", user], filter].concat());
            Vec::from_iter(entries.as_array().unwrap().iter().filter(|entry| entry["id"].as_u64() > before).cloned())
        };
        let entries = trail(&[]);
        let found = BTreeSet::from_iter(trail(&["-c", SITE]).iter().map(|entry| entry["id"].as_u64()));
        for (&(action, method, _, _, names_site, detail), code) in rows.iter().zip(codes) {
            let Some(entry) = entries.iter().find(|entry| entry["action"] == action) else {
                assert!(method == "GET" && code == 200, "{user}: {action} got {code}, and has no entry");
                continue;
            };
            let shown = entry["detail"].as_str().unwrap();
            assert!(shown.contains(&fill(detail, str::to_owned)) && !shown.contains('%'), "{entry}");
            assert_eq!(entry["clusters"], if names_site { json!([SITE]) } else { json!([]) }, "{entry}");
            assert_eq!(found.contains(&entry["id"].as_u64()), names_site, "{entry}");
        }
    }
}

#[test]
fn commands_are_found_by_their_cluster_and_escapes_hide_nothing() {
    let root = Controller::root(&[]);
    let _site = root.join("shop-9", &root, &[]);
    let token = root.json(&["token", "create", "--name", "shop-9", "--replace"]);
    let (id, token) = (token["id"].as_str().unwrap(), token["token"].as_str().unwrap());
    let task = root.cli(&["request", "--queue", "-c", "shop-9", "-d", "status", "/a%2Db"]).ok();
    for command in [
        &["task", "cancel", &task][..],
        &["token", "delete", id],
        &["cluster", "label", "shop-9", "a=b"],
        &["cluster", "remove", "shop-9"],
    ] {
        root.cli(command).ok();
    }
    let admin = Credentials::admin(&root);
    admin.call("GET", "/clusters/shop-9/a%3Fb%2Fc%1b%ff/secrets?hush", "");
    let entries = root.json(&["audit", "-c", "shop-9"]);
    let details = Vec::from_iter(entries.as_array().unwrap().iter().map(|entry| entry["detail"].as_str().unwrap()));
    let (cancel, delete) = (format!("the task {task}"), format!("DELETE /v1/tokens/{id}"));
    let gateway = "GET /clusters/shop-9/a%3Fb%2Fc%1B%FF/secrets";
    let expected = ["status GET /a-b", &cancel, &delete, "a=b", "DELETE /v1/clusters/shop-9", gateway];
    assert!(details.ends_with(&expected), "{details:#?}");

    for route in ["/v1/clusters", "/v1/inventory/pods"] {
        admin.call("QUERY", route, "clusters=shop%2D9").refuses(404, "no cluster named shop-9");
        assert_eq!(root.json(&["audit", "--limit", "1"])[0]["clusters"], json!(["shop-9"]), "{route}");
    }

    admin.call("DELETE", &format!("/v1/tokens/{}", escaped(token)), "").refuses(404, "no token");
    assert_eq!(root.json(&["audit", "--limit", "1"])[0]["detail"], "DELETE /v1/tokens/cc1");
}
