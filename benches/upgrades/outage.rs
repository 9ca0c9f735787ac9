//! For how long a site answers no request while it, or its relay, is upgraded.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    report::Row,
    support::*,
    tree::{Release, Tree, sampled, settled_bytes},
};

const UPGRADES: usize = 6;
const MAX_SECONDS: f64 = 3.0;
const ASK_EVERY: Duration = Duration::from_millis(10);
/// Answers that are further apart than this have a gap between them, even if no request failed.
const MIN_GAP: Duration = Duration::from_millis(100);

/// When the site answered, if it did. One connection serves all requests, so that they cost the root little.
fn ask(wire: &mut Wire) -> Option<Instant> {
    let request = json!({"destination": "status", "uri": "/"});
    wire.post(
        "/v1/requests",
        &json!({"targets": {"clusters": "shop"}, "request": request, "timeout": "200ms"}).to_string(),
    );
    let (status, body) = wire.reply();
    assert_eq!(status, 200, "{body}");
    body.contains(r#""outcome":"answered""#).then(Instant::now)
}

/// The seconds of each gap in the answers during one upgrade.
fn gaps(tree: &Tree, release: &Release, upgraded: &str) -> Vec<f64> {
    tree.root.wait_answers("shop");
    let mut wire = Wire::connect(&tree.root, &tree.root.admin_tls());
    let upgrade = || {
        tree.upgrade(release, &[upgraded], "100%");
        // A child may return later than its relay, and what follows a complete rollout counts too.
        tree.root.wait_answers("shop");
        std::thread::sleep(Duration::from_secs(1));
    };
    let samples = sampled(ASK_EVERY, || ask(&mut wire), upgrade);
    assert!(samples[0].and(samples[samples.len() - 1]).is_some(), "the site answers before and after");
    let answers = Vec::from_iter(samples.iter().enumerate().filter_map(|(number, at)| Some((number, (*at)?))));
    let apart = answers.windows(2).map(|pair| (pair[1].0 - pair[0].0, pair[1].1 - pair[0].1));
    apart.filter(|(requests, time)| *requests > 1 || *time > MIN_GAP).map(|(_, time)| time.as_secs_f64()).collect()
}

pub fn measure(second: &Path) -> Vec<Row> {
    let tree = Tree::start();
    let _site = tree.join("shop", &tree.relay.tunnel, b"");
    let releases = [second, Path::new(BINARY)].map(|binary| tree.add(binary));
    let measure = |(upgraded, case): (&str, &str)| {
        settled_bytes(&tree.uplink);
        let upgrades = Vec::from_iter(releases.iter().cycle().take(UPGRADES).map(|it| gaps(&tree, it, upgraded)));
        let longest = upgrades.iter().flatten().copied().fold(0.0, f64::max);
        let mut totals = Vec::from_iter(upgrades.iter().map(|gaps| gaps.iter().sum::<f64>()));
        totals.sort_by(f64::total_cmp);
        let (median, worst) = (totals[UPGRADES / 2], totals[UPGRADES - 1]);
        let measured =
            format!("longest gap {longest:.2} s; in all {median:.2} s an upgrade, and {worst:.2} s at worst");
        Row::new(case, measured, "3 s", worst < MAX_SECONDS)
    };
    [("shop", "a site gives no answer, while it is upgraded"), ("relay", "the same while its relay is upgraded")]
        .map(measure)
        .into()
}
