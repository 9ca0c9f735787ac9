//! The demo shows what it promises, and leaves nothing behind.

use std::{fs, path::Path};

use rustix::process::Signal;

use super::words;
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
fn the_demo_heals_its_tree_upgrades_it_and_cleans_up() {
    let temporary = tempfile::tempdir().unwrap();
    let run = demo(temporary.path(), &["--exit"]).finish();
    let shown = run.ok();
    let (before, after) = shown.split_once("relay-a is killed").unwrap();
    assert!(before.contains("\n      └─ line-4  online") && before.contains("\nline-4    200  "), "{shown}");
    assert!(after.contains("─ relay-a") && after.contains("offline") && after.contains("\nshop-2    200  "), "{shown}");
    assert!(after.contains("complete: 2 healthy") && run.stderr.contains("wave 2 of 2"), "{run:?}");
    let (_, listed) = after.split_once("cluster list").unwrap();
    let binary = |name: &str| listed.lines().map(words).find(|row| row.first() == Some(&name)).unwrap()[8];
    assert!(binary("shop-1") == binary("shop-2") && binary("shop-1") != binary("plant-1"), "{listed}");
    assert_eq!(traces(temporary.path()), [""; 0]);
}

#[test]
fn the_suggested_commands_work_and_kill_9_leaves_nothing() {
    let temporary = tempfile::Builder::new().prefix("it's a demo ").tempdir().unwrap();
    let demo = demo(temporary.path(), &[]);
    demo.wait_for_stdout("  tail ");
    let shown = demo.stdout();
    let (_, commands) = shown.split_once("try:").unwrap();
    let commands = format!("{commands}\nclustercontroller upgrade rollback --wait; clustercontroller upgrade status");
    let tried = run(tool("sh").args(["-ec", &commands])).ok();
    assert_eq!(tried.matches("healthy  installed  installed").count(), 2, "{tried}");
    assert!(tried.contains("is done: 6 done"), "{tried}");

    assert!(traces(temporary.path()).len() > 6);
    demo.signal(Signal::KILL);
    eventually("the demo's traces to go", || Some(traces(temporary.path())).filter(Vec::is_empty));
}
