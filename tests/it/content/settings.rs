//! `cluster set --transfer-rate`.

use std::time::Instant;

use serde_json::json;

use crate::support::*;

#[test]
fn a_rate_waits_for_its_site_outlasts_restarts_and_bounds_content_until_it_is_unset() {
    let (mut root, registry) = (Controller::root(&[]), Registry::start());
    let (small, large) = (random_bytes(1, 400_000), random_bytes(2, 30_000_000));
    registry.push("app", "1", &[&small, &large]);
    registry.add_to(&root, "", &[]);
    let mut shop = MirrorSite::join(&root, "shop", &root.tunnel, &[]);
    shop.site.kill();
    root.wait_offline("shop");

    let set = root.json(&["cluster", "set", "shop", "--transfer-rate", "128KiB"]);
    assert_eq!(set["settings"], json!({"transfer-rate": {"value": "128KiB", "taken": false, "error": null}}));
    assert!(root.cli(&["cluster", "get", "shop"]).ok().contains("transfer-rate=128KiB (waits for the site)"));
    root.restart();
    root.wait_ready();
    shop.site.start();
    root.wait_cluster("shop", "set", |shop| shop["settings"]["transfer-rate"]["taken"] == true);
    shop.site.restart();
    shop.site.wait_ready();
    // A loaded machine can only make this longer. The last of its seven pieces is asked for after five full ones.
    let started = Instant::now();
    shop.layer(&registry, "app", &small).is(&small);
    assert!(started.elapsed().as_secs_f64() >= 2.5, "{:?}", started.elapsed());

    assert_eq!(root.json(&["cluster", "set", "--all", "--unset", "transfer-rate"])[0]["name"], "shop");
    root.wait_cluster("shop", "unset", |shop| shop["settings"] == json!({}));
    // At the old rate this would outlast the test's patience.
    shop.layer(&registry, "app", &large).is(&large);
}

#[test]
fn a_wrong_setting_is_refused_and_an_older_site_says_that_it_cannot_take_one() {
    let root = Controller::root(&[]);
    let _old = root.admit(Controller::site("old", &root.tunnel, &root.token(&[])).released());
    for (arguments, code, text) in [
        ("old --transfer-rate 0", 2, "from 1KiB up"),
        ("old --transfer-rate fast", 2, "is not a rate"),
        ("old --transfer-rate 512kb/s", 2, "may mean bits"),
        ("old --unset colour", 2, "transfer-rate"),
        ("old --transfer-rate 1MB --unset transfer-rate", 2, "both set and unset"),
        ("old", 2, "--transfer-rate"),
        ("--transfer-rate 1MB", 2, "no cluster is named"),
        ("root --transfer-rate 1MB", 2, "from its flags"),
        ("nobody --transfer-rate 1MB", 1, "no cluster named nobody"),
    ] {
        root.cli(&Vec::from_iter(["cluster", "set"].into_iter().chain(arguments.split(' ')))).fails(code, text);
    }
    root.cli(&["cluster", "set", "old", "--transfer-rate", "1MB/s"]).ok();
    let error = |old: &serde_json::Value| old["settings"]["transfer-rate"]["error"].to_string();
    root.wait_cluster("old", "told why", |old| {
        error(old).contains("runs release 0.1.0") && error(old).contains("upgrade")
    });
}
