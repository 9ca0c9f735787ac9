//! A log that nobody reads.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use crate::support::*;

/// A root whose log goes to a pipe, after more audit lines than the pipe and the root's queue hold.
fn root_with_a_full_log() -> (Controller, std::io::PipeReader) {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut root = Controller::new("root");
    // The shell moves the pipe from standard input to standard error, which the test's own files would take.
    root.wrapper = ["sh", "-c", "exec \"$@\" 2>&0", "sh"].map(String::from).into();
    root.spawn_with_stdin(Stdio::from(writer));
    root.wait_ready();
    let mut wire = Wire::connect(&root, &root.admin_tls());
    let call = format!("DELETE /v1/clusters/{} HTTP/1.1\r\nHost: root\r\n\r\n", "a".repeat(250));
    eventually("a line to be dropped", || {
        for _ in 0..2000 {
            wire.send(&call);
            assert_eq!(wire.reply().0, 404);
        }
        root.metric("log_lines_dropped_total") > 0.0
    });
    (root, reader)
}

#[test]
fn a_root_whose_log_is_not_read_serves_and_stops() {
    let (root, _unread) = root_with_a_full_log();
    assert_eq!(http_get(root.metrics.address(), "/healthz").unwrap().0, 200);
    let _site = root.join("shop", &root, &[]);
    root.wait_answers("shop");
    assert_eq!(root.terminate().code, 0);
}

#[test]
fn a_log_that_is_read_again_says_how_many_lines_it_lost() {
    let (root, reader) = root_with_a_full_log();
    let dropped = root.metric("log_lines_dropped_total");
    let reading = std::thread::spawn(|| {
        BufReader::new(reader).lines().map_while(Result::ok).find(|line| line.contains("log lines were dropped"))
    });
    eventually("the log to tell of its loss", || reading.is_finished());
    let line = reading.join().unwrap().unwrap();
    assert!(line.rsplit_once("dropped=").unwrap().1.parse::<f64>().unwrap() >= dropped, "{line}");
}
