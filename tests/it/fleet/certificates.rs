//! Certificates that look after themselves: renewal, rotation and removal.

use std::time::SystemTime;

use serde_json::Value;

use super::curl::Credentials;
use crate::support::*;

fn expiry(cluster: &Value) -> SystemTime {
    humantime::parse_rfc3339(cluster["certificateExpires"].as_str().unwrap()).unwrap()
}

#[test]
fn a_certificate_that_expires_offline_is_renewed_with_nobody_on_site() {
    let root = Controller::root(&["--cert-ttl", "4s"]);
    let relay = root.join("relay", &root, &[]);
    let (offline_tap, online_tap) = (Tap::start(&relay.tunnel), Tap::start(&root.tunnel));
    let site =
        |name, tap| root.admit(Controller::site(name, tap, &root.token(&[])).with(&["--failover", "configured"]));
    let (_cut, _online) = (site("cut", &offline_tap), site("online", &online_tap));
    let mut off = root.join("off", &relay, &[]);

    offline_tap.refuse();
    offline_tap.cut();
    off.kill();
    let last = ["cut", "off"].map(|name| expiry(&root.wait_offline(name))).into_iter().max().unwrap();
    let first_online = expiry(&root.wait_online("online"));
    let past = |time: SystemTime| time.elapsed().is_ok_and(|since| since.as_secs() >= 2);
    eventually("the certificates to expire", || past(last.max(first_online)));

    let dials = online_tap.accepted();
    online_tap.cut();
    offline_tap.resume();
    off.start();
    eventually("a redial", || online_tap.accepted() > dials);
    root.wait_answers("cut,off,online,relay");
    for name in ["cut", "off", "online"] {
        assert!(expiry(&root.wait_online(name)) > last, "{name}");
    }
    assert_eq!(root.metric("petitions_total{result=\"enrolled\"}"), 4.0);
}

#[test]
fn sites_and_users_follow_a_new_ca_to_a_new_address() {
    let mut root = Controller::root(&[]);
    let mut online = root.join("online", &root, &[]);
    let mut offline = root.join("offline", &root, &[]);
    let _below = root.join("below", &online, &[]);
    let (copy, user) = (Credentials::admin(&root), Credentials::user(&root, &["ann", "--role", "viewer"]));
    let old_token = root.token(&[]);
    offline.kill();

    for generation in [2, 3] {
        assert_eq!(root.json(&["ca", "rotate"])["generation"], generation);
        root.wait_ca_retired();
        root.wait_answers("online,below");
    }
    copy.cli(&["cluster", "list"]).fails(1, "copy admin.kubeconfig");
    user.cli(&["cluster", "list"]).ok();
    for credentials in [user, Credentials::admin(&root)] {
        assert_eq!(credentials.call("GET", "/v1/fleet", "").json()["ca"]["generation"], 3);
    }

    let moved = Port::claim();
    root.set("-l", &moved);
    root.restart();
    root.wait_ready();
    for site in [&mut online, &mut offline] {
        site.set("-p", &moved);
        site.restart();
    }
    root.wait_answers("online,offline,below");
    assert_eq!(root.metric("petitions_total{result=\"enrolled\"}"), 0.0);
    root.admit(Controller::site("late", &moved, &old_token));

    let unrelated = Controller::root(&[]);
    offline.set("-p", &unrelated.tunnel);
    offline.set("--failover", "configured");
    offline.restart();
    offline.wait_unready("fleet");
    assert_eq!(unrelated.json(&["cluster", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_removed_relay_is_cut_off_at_once_and_its_children_leave_it() {
    let root = Controller::root(&[]);
    let relay = root.join_relay("relay", &root, &[]);
    let spare = root.join("spare", &root, &[]);
    let shop = root.join("shop", &relay, &[]);
    let _till = root.join("till", &shop, &[]);
    root.cli(&["cluster", "set", "spare", "--relay", "true"]).ok();
    assert_eq!(root.wait_online(&spare.name)["relay"], true);

    root.cli(&["cluster", "remove", "relay"]).ok();
    root.cli(&["request", "-c", "relay", "-d", "status", "/"]).fails(1, "no cluster named relay");
    relay.wait_unready("removed");
    root.wait_answers("shop,till");
    let till = root.wait_below("till", "shop");
    assert!(!till["path"].to_string().contains("relay"), "{till}");
}
