//! The keys of a site below a relay, through all that can happen to either end.

use super::machine::{back_to_1970, set_clock};
use crate::{
    faults::failover::wait_learned,
    releases::shop::{Shop, assert_forwards, cli, wait_rows},
    roots::home::*,
    support::*,
};

#[test]
fn sites_stay_sealed_through_restarts_a_new_leader_a_rotation_a_failover_and_a_replacement() {
    let (home, shop) = (Home::start(), Shop::open("sealing"));
    // Its clock is ahead, so the time that brings the next leader's key seems old to the sites.
    let mut first = home.root(&STEADY);
    set_clock(&mut first, 600);
    first.start();
    first.wait_ready();
    let second = home.root(&STEADY).started();
    assert_eq!(home.wait_leader(&[&first, &second]), 0);
    let both = ["-p", &second.tunnel.to_string()];
    let (relay, sibling) = (first.join_relay("relay-a", &first, &both), first.join_relay("relay-b", &first, &both));
    let mut site = first.admit(shop.site(&relay, &first.token(&[])));
    // It has no Kubernetes, whose own certificates are not valid yet in 1970.
    let mut past = Controller::site("past", &relay.tunnel, &first.token(&[]));
    set_clock(&mut past, back_to_1970());
    let mut past = first.admit(past);
    let works = |root: &Controller, site: &Controller| {
        root.wait_answers("past,shop-1");
        assert_forwards(root);
        let name = format!("pod-{}", fastrand::u32(..));
        shop.lab.kubectl(&["-n", &shop.namespace, "run", &name, "--image", "x"]).ok();
        wait_rows(root, "pods", &[&name, "till"]);
        shop.lab.kubectl(&["-n", &shop.namespace, "delete", "pod", &name, "--wait=false"]).ok();
        wait_rows(root, "pods", &["till"]);
        assert!(["past", "shop-1"].iter().all(|name| root.wait_online(name)["sealed"] == true));
        for why in ["forged", "replayed", "unsealed"] {
            let series = format!(r#"seal_rejections_total{{reason="{why}""#);
            assert_eq!([root, site].map(|end| end.metric(&series)), [0.0; 2], "{why}");
        }
    };
    works(&first, &site);
    site.restart();
    past.restart();
    works(&first, &site);

    first.terminate().ok();
    home.wait_leader(&[&second]);
    works(&second, &site);
    second.rotate_ca();
    works(&second, &site);

    [&site, &past].iter().for_each(|site| wait_learned(site, &sibling));
    relay.kill();
    second.wait_below("shop-1", "relay-b");
    works(&second, &site);

    let replacement = shop.site(&sibling, &second.token(&["--name", "shop-1", "--replace"])).started();
    site.wait_unready("removed");
    works(&second, &replacement);
    cli(&second, "cluster remove shop-1").ok();
    replacement.wait_unready("removed");
    works(&second, &second.admit(shop.site(&sibling, &second.token(&[]))));
}
