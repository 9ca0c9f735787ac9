//! A task with a large body, on a slow link that keeps dropping.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use crate::{report::Row, support::*};

const BODY_BYTES: usize = 8 << 20;
const LINK: Pace = Pace { bits_per_second: 2e6, one_way: Duration::from_millis(25) };
const CUT_EVERY: Duration = Duration::from_secs(20);
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);

/// Both links are slow, and are cut in turn. Bytes are counted before the pace, so what a cut loses counts too.
pub fn measure() -> Vec<Row> {
    let (mut root, service) = (Controller::root(&[]), Service::start(|_, stream| respond(stream, 200, b"")));
    let upper = Tap::start(&root.tunnel);
    let to_root = LINK.link(&upper);
    let mut relay = root.admit(Controller::site("relay", &to_root, &root.token(&["--relay"])));
    let lower = Tap::start(&relay.tunnel);
    let to_relay = LINK.link(&lower);
    let site = Controller::site("shop", &to_relay, &root.token(&[]));
    let mut site = root.admit(site.with(&["--expose", &format!("web={service}"), "--failover", "configured"]));
    let (file, body) = (root.scratch().join("body"), random_bytes(1, BODY_BYTES));
    fs::write(&file, &body).unwrap();
    let (before, started) = ([upper.bytes(), lower.bytes()], Instant::now());
    let queue = ["request", "--queue", "-c", "shop", "-d", "web", "-X", "PUT", "--body", file.to_str().unwrap(), "/"];
    let id = root.cli(&queue).ok();

    let (mut victims, mut cuts) = (vec![&mut root, &mut relay, &mut site], [0, 0]);
    while service.requests().is_empty() && started.elapsed() < GIVE_UP_AFTER {
        thread::sleep(Duration::from_millis(20));
        for ((link, first), cuts) in [(&upper, CUT_EVERY / 2), (&lower, CUT_EVERY)].into_iter().zip(&mut cuts) {
            if started.elapsed() > first + CUT_EVERY * *cuts {
                link.cut();
                *cuts += 1;
            }
        }
        // One process dies at each quarter of the body.
        if (lower.bytes() - before[1]) as usize > BODY_BYTES / 4 * (4 - victims.len()) {
            victims.pop().into_iter().for_each(Controller::restart);
        }
    }
    let (took, has_killed_all) = (started.elapsed().as_secs(), victims.is_empty());
    let is_done = root.cli(&["task", "wait", &id, "--timeout", "2m"]).code == 0;
    let is_whole = matches!(&service.requests()[..], [only] if only.body == body);
    let [upper, lower] = [upper.bytes() - before[0], lower.bytes() - before[1]].map(|it| it as f64 / BODY_BYTES as f64);
    let arrived = if is_done && is_whole { "arrived" } else { "did not arrive" };
    vec![Row::new(
        "8 MiB over two links of 2 Mbit/s, each cut every 20 s, and each process killed once",
        format!(
            "{arrived} in {took} s, after {} cuts; the links carried it {upper:.3} and {lower:.3} times",
            cuts[0] + cuts[1]
        ),
        "1.25 times",
        is_done && is_whole && has_killed_all && upper.max(lower) <= 1.25,
    )]
}
