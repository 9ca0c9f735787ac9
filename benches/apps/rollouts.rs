//! Rolls apps out with the real command line, and waits for them.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::support::{Controller, run_with_input};

const COMMANDS_AT_ONCE: usize = 4;
const DEADLINE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(200);

/// Applies each `(name, YAML)` to all clusters at once. Gives the seconds until `clusters` of them have reported that
/// they run the latest revision of every app, and that it is healthy.
pub fn roll_out(root: &Controller, apps: &[(String, String)], clusters: usize) -> f64 {
    let start = Instant::now();
    let apply = |(name, yaml): &(String, String)| {
        let mut command = root.operator(&["app", "apply", name, "--all", "-f", "-", "--wave", "100%", "--soak", "0s"]);
        run_with_input(&mut command, yaml.as_bytes()).ok();
    };
    thread::scope(|scope| {
        for share in apps.chunks(apps.len().div_ceil(COMMANDS_AT_ONCE)) {
            scope.spawn(move || share.iter().for_each(apply));
        }
    });
    let is_everywhere = |app: &&Value| {
        assert!(app["state"] == "progressing" || app["state"] == "complete", "{app}");
        let (newest, healthy) = (&app["running"][0], &app["counts"]["healthy"]);
        newest["revision"] == app["revision"] && newest["clusters"] == clusters && *healthy == clusters
    };
    loop {
        let asked = Instant::now();
        let listed = root.json(&["app", "list"]);
        let listed = listed.as_array().unwrap();
        assert!(listed.len() >= apps.len());
        let Some(behind) = listed.iter().find(|app| !is_everywhere(app)) else { return start.elapsed().as_secs_f64() };
        assert!(start.elapsed() < DEADLINE, "waited {DEADLINE:?} for {behind}");
        // Each list passes over every site of every app, and must not become the work that is measured.
        thread::sleep(POLL.max(asked.elapsed() * 4).min(5 * POLL));
    }
}
