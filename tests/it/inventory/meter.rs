//! What an idle site with inventory costs in a day, counted at a tap. The benchmark uses it too.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Lab, Tap};

pub const HEARTBEAT: Duration = Duration::from_millis(150);
pub const DAILY_BUDGET_BYTES: f64 = 2e6;
const HEARTBEATS: u32 = 40;
const HEARTBEATS_A_DAY: f64 = 86_400.0 / 15.0;
/// Of IPv4 and TCP with timestamps, which a tap does not see.
pub const HEADER_BYTES: f64 = 52.0;
/// The root's signed time, every 10 minutes: more than the test of an idle link measures for it.
pub const SIGNED_TIMES_BYTES: f64 = 144.0 * 2000.0;

/// Posts a node's status as its kubelet would, with a new time on each condition.
pub fn renew(lab: &Lab, node: &str, is_ready: bool) {
    let now = humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + Duration::from_secs(fastrand::u64(..1 << 31)));
    let condition = |name, holds| json!({"type": name, "status": if holds { "True" } else { "False" }, "lastHeartbeatTime": now.to_string()});
    let status = json!({"status": {"conditions": [condition("Ready", is_ready), condition("DiskPressure", false)]}});
    lab.kubectl(&["patch", "node", node, "--subresource", "status", "-p", &status.to_string()]).ok();
}

/// The bytes of one heartbeat at the tap, and of a day at the default heartbeat, while the node renews without pause.
pub fn idle_rate(tap: &Tap, lab: &Lab, node: &str) -> (f64, f64) {
    let (start, before) = (Instant::now(), tap.bytes());
    // The time is what is measured here, not waited out.
    while start.elapsed() < HEARTBEATS * HEARTBEAT {
        renew(lab, node, true);
        std::thread::sleep(2 * HEARTBEAT);
    }
    let per_heartbeat = (tap.bytes() - before) as f64 / start.elapsed().div_duration_f64(HEARTBEAT);
    // A ping, its pong, and the acknowledgement of that.
    (per_heartbeat, (per_heartbeat + 3.0 * HEADER_BYTES) * HEARTBEATS_A_DAY + SIGNED_TIMES_BYTES)
}
