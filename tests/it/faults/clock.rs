//! Sites and roots whose date is wrong, or jumps.

use std::time::{Duration, SystemTime};

use super::machine::{back_to_1970, set_clock};
use crate::support::Controller;

#[test]
fn sites_in_1970_and_years_ahead_join_show_their_skew_and_ride_out_a_step() {
    let root = Controller::root(&[]);
    let wait_skew = |name: &str, seconds: i64| {
        root.wait_cluster(name, &format!("{seconds} s ahead"), |cluster| {
            cluster["skewMillis"].as_i64().is_some_and(|millis| (millis / 1000 - seconds).abs() < 60)
        })
    };
    let join = |name: &str, parent: &Controller, ahead| {
        let mut site = Controller::site(name, &parent.tunnel, &root.token(&[]));
        set_clock(&mut site, ahead);
        let site = root.admit(site);
        let enrolled = wait_skew(name, ahead)["enrolled"].clone();
        (site, ahead, enrolled)
    };
    // Each also judges a certificate of the other's.
    let past = join("past", &root, back_to_1970());
    let future = join("future", &past.0, 5 * 365 * 86_400);

    for (mut site, ahead, enrolled) in [future, past] {
        set_clock(&mut site, 0);
        wait_skew(&site.name, 0);
        root.wait_answers(&site.name);
        assert_eq!(site.metric(r#"link_closes_total{peer="parent""#), 0.0, "the step fired a timeout");

        site.terminate().ok();
        set_clock(&mut site, ahead);
        site.start();
        assert_eq!(wait_skew(&site.name, ahead)["enrolled"], enrolled);
        site.terminate().ok();
    }
}

#[test]
fn the_fleet_follows_its_root_from_1970_to_next_year_and_back() {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let mut root = Controller::new("root");
    set_clock(&mut root, back_to_1970());
    root.start();
    root.wait_ready();
    let relay = root.join("relay", &root, &[]);
    let _shop = root.join("shop", &relay, &["--failover", "configured"]);

    // Every certificate expires at once.
    set_clock(&mut root, YEAR.as_secs() as i64);
    for name in ["relay", "shop"] {
        root.wait_cluster(name, "renewed", |cluster| {
            let expires = humantime::parse_rfc3339(cluster["certificateExpires"].as_str().unwrap());
            expires.unwrap() > SystemTime::now() + YEAR
        });
    }
    root.wait_answers("relay,shop");

    // A relay that kept next year's time would take today's certificates for expired.
    set_clock(&mut root, 0);
    let _late = root.join("late", &relay, &["--failover", "configured"]);
    let task = root.cli(&["request", "--queue", "--all", "-d", "status", "/"]).ok();
    root.cli(&["task", "wait", &task]).ok();
}
