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
