//! How long a fleet is deaf after a relay or the leading root dies, with real processes and default timings.
//!
//! docs/performance.md gives the method.

#[path = "../tests/it/support/mod.rs"]
pub mod support;

use std::time::{Duration, Instant};

use rustix::process::Signal;
use support::{Controller, Lab, PATIENCE, eventually};

const ROUNDS: usize = 5;

/// From the signal to the first request that every cluster in `list` answers, asked of `root` once the victim is gone.
fn outage(victim: &Controller, signal: Signal, root: &Controller, list: &str) -> Duration {
    let start = Instant::now();
    victim.signal(signal);
    victim.finish();
    while let Err(run) = root.cli(&["request", "-c", list, "-d", "status", "--timeout", "1s", "/"]).success() {
        assert!(start.elapsed() < PATIENCE, "{run:?}");
        std::thread::sleep(Duration::from_millis(20));
    }
    start.elapsed()
}

fn report(what: &str, mut round: impl FnMut() -> Duration) {
    let mut times = [(); ROUNDS].map(|()| round().as_secs_f64());
    times.sort_by(f64::total_cmp);
    println!("{what}: median {:.2} s, worst {:.2} s of {ROUNDS}", times[ROUNDS / 2], times[ROUNDS - 1]);
}

fn relay_dies() -> Duration {
    let root = Controller::root(&[]);
    let _sibling = root.join_relay("sibling", &root, &[]);
    let relay = root.join_relay("relay", &root, &[]);
    let shop = root.join("shop", &relay, &[]);
    let _till = root.join("till", &shop, &[]);
    root.wait_answers("shop,till");
    let outage = outage(&relay, Signal::KILL, &root, "shop,till");
    assert_eq!(root.wait_online("shop")["parent"], "sibling");
    outage
}

fn main() {
    report("relay, kill -9", relay_dies);

    let lab = Lab::start();
    let mut roots = [(); 3].map(|()| Controller::new("root").with(&["-e", "-k", lab.kubeconfig()]).started());
    let token = eventually("a leader", || roots[0].cli(&["token", "create"]).success()).ok();
    let parents = roots.each_ref().map(|root| root.tunnel.to_string()).join(",");
    let _sites = ["a", "b", "c"].map(|name| roots[0].admit(Controller::site(name, &parents, &token)));

    for (what, signal) in [("leader, SIGTERM", Signal::TERM), ("leader, kill -9", Signal::KILL)] {
        report(what, || {
            let lock =
                lab.kubectl(&["-n", "kube-system", "get", "endpoints", "ote-root-cluster-controller", "-o", "json"]);
            let record = lock.json()["metadata"]["annotations"]["control-plane.alpha.kubernetes.io/leader"].to_string();
            let leader = roots.iter().position(|root| record.contains(&format!("_{}", root.tunnel))).expect("a leader");
            let outage = outage(&roots[leader], signal, &roots[(leader + 1) % roots.len()], "a,b,c");
            roots[leader].start();
            eventually("the old leader to follow", || roots[leader].cli(&["cluster", "list"]).success());
            outage
        });
    }
}
