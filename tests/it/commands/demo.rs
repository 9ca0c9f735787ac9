//! The demo shows what it promises, and leaves nothing behind.

use std::{fs, path::Path};

use rustix::process::Signal;

use crate::support::*;

/// The folders in `temporary`, and the command lines that name it.
fn traces(temporary: &Path) -> Vec<String> {
    let files = fs::read_dir(temporary).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let processes =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("cmdline")).ok());
    files.chain(processes.filter(|line| line.contains(temporary.to_str().unwrap()))).collect()
}

fn demo(temporary: &Path, arguments: &[&str]) -> Process {
    Process::spawn(
        binary().arg("demo").args(arguments).env("TMPDIR", temporary).env("CLUSTERCONTROLLER_CONFIG", "/missing"),
    )
}

#[test]
fn the_demo_heals_its_tree_and_cleans_up() {
    let temporary = tempfile::tempdir().unwrap();
    let shown = demo(temporary.path(), &["--exit"]).finish().ok();
    let (before, after) = shown.split_once("relay-a is killed").unwrap();
    assert!(before.contains("\n      └─ line-4  online") && before.contains("\nline-4    200  "), "{shown}");
    assert!(after.contains("─ relay-a") && after.contains("offline") && after.contains("\nshop-2    200  "), "{shown}");
    assert_eq!(traces(temporary.path()), [""; 0]);
}

#[test]
fn the_suggested_commands_work_and_kill_9_leaves_nothing() {
    let temporary = tempfile::Builder::new().prefix("it's a demo ").tempdir().unwrap();
    let demo = demo(temporary.path(), &[]);
    demo.wait_for_stdout("  tail ");
    let shown = demo.stdout();
    let (_, commands) = shown.split_once("try:").unwrap();
    let tried = run(tool("sh").args(["-ec", commands])).ok();
    assert!(tried.contains("is done: 6 done"), "{tried}");

    assert!(traces(temporary.path()).len() > 6);
    demo.signal(Signal::KILL);
    eventually("the demo's traces to go", || Some(traces(temporary.path())).filter(Vec::is_empty));
}
