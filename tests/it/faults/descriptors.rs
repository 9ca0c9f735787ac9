//! Processes that run out of file descriptors.

use std::{
    net::TcpStream,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::*;

const HARD: u64 = 512;

/// Returns the soft limit that it had.
fn set_limit(process: &Process, soft: u64) -> u64 {
    let limit = Rlimit { current: Some(soft), maximum: Some(HARD) };
    prlimit(Pid::from_raw(process.pid() as i32), Resource::Nofile, limit).unwrap().current.unwrap()
}

/// A busy machine only makes the share smaller.
#[track_caller]
fn assert_rests(process: &Process) {
    let (start, before) = (Instant::now(), process.cpu_seconds());
    std::thread::sleep(Duration::from_secs(1));
    let share = (process.cpu_seconds() - before) / start.elapsed().as_secs_f64();
    assert!(share < 0.5 && process.is_running(), "{share}");
}

#[test]
fn a_root_raises_its_limit_keeps_a_reserve_and_serves_again_when_descriptors_return() {
    let mut root = Controller::new("root");
    root.wrapper = vec!["prlimit".into(), format!("--nofile=64:{HARD}")];
    root.start();
    root.wait_ready();
    let (first, token) = (root.join("first", &root, &[]), root.token(&[]));

    // Room for about two more children.
    let open = std::fs::read_dir(format!("/proc/{}/fd", root.pid())).unwrap().count() as u64;
    assert_eq!(set_limit(&root, (open + 2) * 4 / 3), HARD);
    let _late =
        ["a", "b", "c", "d", "e", "f", "g", "h"].map(|name| Controller::site(name, &root.tunnel, &token).started());
    let warning = root.wait_for_log("cannot accept a child; raise the hard limit on open files");
    assert!(warning.contains("kept for the store and for operators"), "{warning}");
    root.cli(&["cluster", "label", "first", "stored=yes"]).ok();
    root.wait_answers("first");

    set_limit(&root, 3);
    let _waiting = [&root.tunnel, &root.api, &root.metrics].map(|port| TcpStream::connect(port.address()).unwrap());
    root.wait_for_log("the operator API cannot accept connections");
    first.terminate().ok();
    root.wait_for_log("a cluster went offline");
    assert_rests(&root);

    set_limit(&root, HARD);
    root.wait_answers("a,b,c,d,e,f,g,h");
    assert_eq!(root.metric("registry_write_failures"), 0.0);
    root.restart();
    assert_eq!(root.wait_offline("first")["labels"]["stored"], "yes");
}
