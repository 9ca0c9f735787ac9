//! Sealing through upgrades, and through real steps back to the last release.

use super::shop::*;
use crate::{dashboard::browser::Browser, support::*};

/// Stops it, and starts this build or the last release in its place.
fn switch(controller: &mut Controller, is_old: bool) {
    controller.terminate().ok();
    controller.program = if is_old { released() } else { BINARY.as_ref() }.into();
    controller.start();
}

fn suspects(controller: &Controller) -> f64 {
    ["forged", "replayed"]
        .map(|why| controller.metric(&format!(r#"seal_rejections_total{{reason="{why}""#)))
        .iter()
        .sum()
}

#[test]
fn a_site_or_a_root_that_goes_back_is_reached_again_and_shows_as_unsealed() {
    let (mut root, shop) = (Controller::root(&[]), Shop::open("going-back"));
    let relay = root.admit(Controller::site("relay-a", &root.tunnel, &root.token(&[])).released());
    let mut site = root.admit(shop.site(&relay, &root.token(&[])));
    let works = |root: &Controller, is_sealed: bool| {
        root.wait_cluster("shop-1", "as sealed as its ends", |it| it["online"] == true && it["sealed"] == is_sealed);
        root.wait_answers("shop-1");
        assert_forwards(root);
        wait_rows(root, "pods", &["till"]);
    };
    let unsealed = r#"cluster_unsealed{cluster="shop-1",reason="older_release"}"#;
    works(&root, true);
    assert_eq!((root.metric(unsealed), root.metric("cluster_unsealed")), (0.0, 1.0));

    switch(&mut site, true);
    works(&root, false);
    assert_eq!(root.metric(unsealed), 1.0);
    for listing in ["tree", "cluster list"] {
        let text = cli(&root, listing).ok();
        assert_eq!(text.matches("not sealed: its release is too old; upgrade it").count(), 2, "{text}");
    }
    let browser = Browser::start();
    browser.open(&cli(&root, "ui").ok());
    browser.sees("#row-shop-1", "unsealed");
    browser.click("#row-shop-1 .name a");
    browser.sees(".notice", "could read and command it: its release is too old");
    browser.review("unsealed");
    switch(&mut site, false);
    works(&root, true);
    eventually("the warning to go", || !browser.texts("main")[0].contains("not sealed"));
    drop(browser);

    // The site's process lives through both steps of the root.
    switch(&mut root, true);
    root.program = BINARY.into();
    root.wait_ready();
    works(&root, false);
    assert!(cli(&root, "tree").ok().contains("not sealed: the root's release is too old"));
    assert!(root.wait_online("shop-1")["unsealedReason"].as_str().unwrap().ends_with("upgrade the root"));
    assert_eq!(site.metric("unsealed"), 1.0);
    switch(&mut root, false);
    root.wait_ready();
    works(&root, true);
    assert_eq!((site.metric("unsealed"), suspects(&site), suspects(&root)), (0.0, 0.0, 0.0));
}

#[test]
fn a_fan_out_crosses_an_older_relays_links_without_much_for_other_targets() {
    const SHOPS: usize = 8;
    let root = Controller::root(&[]);
    let above = Tap::start(&root.tunnel);
    let relay = root.admit(Controller::site("relay-a", &above, &root.token(&[])).released());
    let below = Tap::start(&relay.tunnel);
    let _shops = Vec::from_iter((0..SHOPS).map(|number| {
        let parent = if number == 0 { below.to_string() } else { relay.tunnel.to_string() };
        root.admit(Controller::site(&format!("shop-{number}{}", "x".repeat(200)), parent, &root.token(&[])))
    }));
    let cost = |tap: &Tap, clusters: &str, length: usize| {
        tap.cost(|| {
            let mut request =
                root.operator(&["request", "-c", clusters, "-d", "status", "--body", "-", "-o", "json", "/"]);
            run_with_input(&mut request, &random_bytes(1, length));
        })
    };
    assert!(cost(&below, "shop-*", 0) < cost(&below, "shop-0*", 0) + 100);
    assert!(cost(&below, "shop-*", 1000) < 2 * cost(&below, "shop-0*", 1000));
    assert!((1_000_000..1_100_000).contains(&cost(&above, "shop-*", 1_000_000)));
}
