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

/// A busy machine only makes the shares smaller.
#[track_caller]
fn assert_rest(processes: [&Process; 2]) {
    let (start, before) = (Instant::now(), processes.map(Process::cpu_seconds));
    std::thread::sleep(Duration::from_secs(1));
    for (process, before) in processes.into_iter().zip(before) {
        let share = (process.cpu_seconds() - before) / start.elapsed().as_secs_f64();
        assert!(share < 0.5 && process.is_running(), "{share}");
    }
}

#[test]
fn a_root_and_a_forward_raise_their_limits_and_serve_again_when_descriptors_return() {
    let mut root = Controller::new("root");
    root.wrapper = vec!["prlimit".into(), format!("--nofile=64:{HARD}")];
    root.start();
    root.wait_ready();
    let (first, token) = (root.join("first", &root, &[]), root.token(&[]));
    let web = Service::start(|_, stream| respond(stream, 200, b"served"));
    let _shop = root.join("shop", &root, &[&format!("--expose=web={web}")]);
    let forward = Process::spawn(&mut root.operator(&["forward", "shop", "web", "--listen", "127.0.0.1:0"]));
    let forwarded = forward.wait_for_stdout("127.0.0.1:").trim().parse().unwrap();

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
    assert_eq!(set_limit(&forward, 3), HARD);
    let _waiting = TcpStream::connect(forwarded).unwrap();
    forward.wait_for_log("cannot accept a connection: Too many open files");
    assert_rest([&root, &forward]);

    set_limit(&forward, HARD);
    set_limit(&root, HARD);
    root.wait_answers("a,b,c,d,e,f,g,h,shop");
    assert_eq!(http_get(forwarded, "/").unwrap(), (200, "served".to_owned()));
    assert_eq!(root.metric("registry_write_failures"), 0.0);
    root.restart();
    assert_eq!(root.wait_offline("first")["labels"]["stored"], "yes");
}
