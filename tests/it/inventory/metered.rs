//! The daily budgets of a metered link.

use std::time::{Duration, Instant};

use super::{meter::*, wait_rows};
use crate::support::*;

const REFUSED_BUDGET_BYTES: f64 = 20e6;
/// The longest pause is 30 s, and jitter takes up to half off it.
const DIALS_A_DAY: f64 = 86_400.0 / 22.5;
/// More than the handshakes of TCP, TLS and the websocket, the hello and the close take.
const PACKETS_A_DIAL: f64 = 20.0;

#[test]
fn a_metered_link_keeps_to_its_budget_when_idle_and_when_refused() {
    let (lab, root) = (&Lab::start(), Controller::root(&[]));
    lab.apply("{apiVersion: v1, kind: Node, metadata: {name: metered}}");
    renew(lab, "metered", true);
    let (tap, heartbeat) = (Tap::start(&root.tunnel), format!("{}ms", HEARTBEAT.as_millis()));
    let flags = [
        "-k",
        lab.kubeconfig(),
        "--heartbeat",
        &heartbeat,
        "--inventory-namespaces",
        "metered",
        "--failover",
        "configured",
    ];
    let site = root.admit(Controller::site("metered", &tap, &root.token(&[])).with(&flags));
    wait_rows(&root, "nodes", "name ready stale", &["metered true false"]);

    // A stall of the machine can cost a redial, which spoils one sample. A site that is too chatty spoils all.
    let daily = eventually("a day's bytes to be within the budget", || {
        let (per_heartbeat, daily) = idle_rate(&tap, lab, "metered");
        // A ping and a pong are 54 bytes, so this also shows that the heartbeat is the one that was set.
        if (40.0..60.0).contains(&per_heartbeat) && daily < DAILY_BUDGET_BYTES { Ok(daily) } else { Err(per_heartbeat) }
    });
    renew(lab, "metered", false);
    wait_rows(&root, "nodes --unhealthy", "name problem", &["metered NotReady"]);

    root.cli(&["cluster", "remove", "metered"]).ok();
    site.wait_unready("removed");
    let dial_after = |earlier| {
        // Between two dials, so that each is counted whole.
        eventually("the next dial to end", || {
            let (dials, bytes) = (tap.accepted(), tap.bytes());
            let is_still = tap.open() == 0 && (dials, bytes) == (tap.accepted(), tap.bytes());
            (dials > earlier && is_still).then(|| (dials, bytes, Instant::now()))
        })
    };
    let first = dial_after(tap.accepted());
    let before_last = dial_after(first.0 + 1);
    let last = dial_after(before_last.0);
    assert!(last.2 - first.2 > Duration::from_secs(1), "its dials do not back off");
    let per_dial = (last.1 - first.1) as f64 / (last.0 - first.0) as f64;
    let refused = (per_dial + PACKETS_A_DIAL * HEADER_BYTES) * DIALS_A_DAY;
    println!(
        "a day takes {:.2} MB idle, and {:.1} MB refused, at {per_dial:.0} bytes a dial",
        daily / 1e6,
        refused / 1e6
    );
    assert!(per_dial > 500.0 && refused < REFUSED_BUDGET_BYTES, "{per_dial} bytes a dial");
    assert_eq!(root.json(&["get", "nodes"]), serde_json::json!([]));
}
