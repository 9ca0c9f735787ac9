//! A root and a real client-go elector on one Lease, and the lock that spans Endpoints and a Lease.

use super::home::*;
use crate::support::*;

fn holder(home: &Home) -> String {
    home.get("lease", LOCK)["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned()
}

fn holds(home: &Home, root: &Controller) -> bool {
    holder(home).ends_with(&format!("_{}", root.tunnel)) && root.readiness().is_ok()
}

fn a_root_and_client_go_take_turns(home: &Home) {
    let api_server = Tap::start(home.address());
    let root = Controller::new("root").with(&QUICK).with(&["--lock=leases", "-k", &home.account_via(&api_server)]);
    let root = root.started();
    eventually("the root to lead", || holds(home, &root));

    let manager = Process::spawn(home.program("kube-controller-manager").args([
        &format!("--kubeconfig={}", home.kubeconfig()),
        &format!("--leader-elect-resource-name={LOCK}"),
        "--leader-elect-lease-duration=7s",
        "--leader-elect-renew-deadline=6s",
        "--leader-elect-retry-period=250ms",
        "--controllers=ttl-controller",
        "--secure-port=0",
    ]));
    let has_led = || manager.log().to_lowercase().contains("successfully acquired lease");
    // The manager exits when it loses the lock, so if it ran before and after, it led in between.
    let never_both = || assert!(!(has_led() && root.readiness().is_ok() && manager.is_running()));
    manager.wait_for_log("to acquire leader lease");
    throughout(LEASE.mul_f32(1.25), never_both);

    api_server.pause();
    eventually("the manager to take over", || {
        never_both();
        has_led()
    });
    api_server.resume();
    root.wait_unready("is not a root");
    throughout(2 * LEASE, never_both);
    manager.kill();
    eventually("the root to take over", || holds(home, &root));
    root.terminate().ok();
    assert_eq!(holder(home), "");
}

/// The two steps by which a fleet leaves Endpoints, each with an old root beside a new one.
fn roots_move_from_endpoints_to_leases(home: &Home) {
    let old = home.root(&STEADY).started();
    old.wait_ready();
    let both = home.root(&STEADY).with(&["--lock=endpointsleases"]).started();
    assert_eq!(home.wait_leader(&[&old, &both]), 0);
    old.terminate().ok();
    home.wait_leader(&[&both]);
    eventually("the Lease to be held too", || holds(home, &both));

    let new = home.root(&STEADY).with(&["--lock=leases"]).started();
    new.wait_ready();
    assert!(holds(home, &both));
    both.terminate().ok();
    eventually("the new root to lead", || holds(home, &new));
    assert_eq!(home.record()["holderIdentity"], "");
}

#[test]
fn every_kind_of_lock_has_one_holder_at_a_time() {
    let home = Home::start();
    a_root_and_client_go_take_turns(&home);
    roots_move_from_endpoints_to_leases(&home);
}
