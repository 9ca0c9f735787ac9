//! Power cuts, full disks and damaged files, at a site's identity and at the root's store.

use std::fs;

use crate::support::*;

const IDENTITY: &str = "identity.json";

/// Runs the site under strace, which records these calls on its identity and may kill it at one of them.
fn traced(site: &Controller, kill_at: Option<(&str, u32)>) -> Process {
    let mut strace = tool("strace");
    // With -D the site is our own child, so that it ends with its `Process`.
    strace.args(["-D", "-f", "-y", "-e", "trace=write,fsync,/^rename", "-o"]).arg(site.scratch().join("trace"));
    for name in [IDENTITY, &format!("{IDENTITY}.unfinished")] {
        strace.arg("-P").arg(site.data_dir().join(name));
    }
    strace.arg("-P").arg(site.data_dir());
    strace.args(kill_at.map(|(call, nth)| format!("--inject={call}:signal=KILL:when={nth}")));
    Process::spawn(strace.arg(BINARY).args(&site.args).envs(&site.variables))
}

#[test]
fn a_site_that_is_killed_at_any_step_of_saving_its_identity_joins_with_the_same_token() {
    let root = Controller::root(&[]);
    let site = |name: &str| Controller::site(name, &root.tunnel, &root.token(&["--uses", "1"]));

    let watched = site("watched");
    let _process = traced(&watched, None);
    root.wait_online("watched");
    // One thread makes a whole save, while another may sync the folder for another file.
    eventually("each rename to stand between two syncs", || {
        let trace = fs::read_to_string(watched.scratch().join("trace")).unwrap();
        let calls = trace.lines().filter_map(|line| line.split_once('(')?.0.split_once(' '));
        let mut calls: Vec<_> = calls.collect();
        calls.sort_by_key(|(thread, _)| *thread);
        let calls = calls.iter().map(|(_, call)| call.trim().trim_end_matches("at2").trim_end_matches("at"));
        let calls = calls.collect::<Vec<_>>().join(" ");
        let (renames, whole) = (calls.matches("rename").count(), calls.matches("write fsync rename fsync").count());
        if renames > 0 && renames == whole { Ok(()) } else { Err(trace) }
    });

    let steps =
        [("write", 1), ("fsync", 1), ("/^rename", 1), ("fsync", 2), ("write", 2), ("/^rename", 2), ("fsync", 4)];
    for (index, step) in steps.into_iter().enumerate() {
        let mut site = site(&format!("cut-{index}"));
        let process = traced(&site, Some(step));
        // strace counts for each thread, so only a first call is sure to be met.
        eventually("the cut", || !process.is_running() || (step.1 > 1 && site.readiness().is_ok()));
        process.kill();
        site.start();
        root.wait_answers(&site.name);
    }
}

#[test]
fn a_damaged_identity_is_named_and_never_replaced() {
    let root = Controller::root(&[]);
    let mut site = Controller::site("shop-1", &root.tunnel, &root.token(&[])).started();
    site.wait_ready();
    site.kill();
    let path = site.data_dir().join(IDENTITY);
    let good = fs::read(&path).unwrap();
    for (content, fault) in
        [(&b""[..], "empty"), (&good[..good.len() / 2], "cut short"), (br#"{"version":99}"#, "newer")]
    {
        fs::write(&path, content).unwrap();
        site.spawn().finish().fails(1, fault).fails(1, IDENTITY);
        assert_eq!(fs::read(&path).unwrap(), content);
    }
    fs::write(&path, good).unwrap();
    site.start();
    root.wait_answers("shop-1");
}

#[test]
fn a_full_disk_refuses_what_is_new_and_loses_nothing() {
    let mut root = Controller::new("root");
    let disk = Disk::under(&root);
    root.start();
    root.wait_ready();
    let token = root.token(&["--uses", "1"]);
    let service = Service::echo();
    let mut site = Controller::site("shop-1", &root.tunnel, &token).with(&["--expose", &format!("work={service}")]);
    let sites_disk = Disk::under(&site);

    sites_disk.fill();
    site.spawn();
    eventually("the site to name the cause", || site.log().contains("disk is full"));
    site.kill();
    sites_disk.free();
    let mut site = root.admit(site);
    site.kill();

    let body = root.scratch().join("body");
    fs::write(&body, vec![b'x'; 100_000]).unwrap();
    let queue = |root: &Controller| {
        root.cli(&[
            "request",
            "--queue",
            "-c",
            "shop-1",
            "-d",
            "work",
            "-X",
            "POST",
            "--body",
            body.to_str().unwrap(),
            "/",
        ])
    };
    let mut accepted = vec![queue(&root).ok()];
    disk.fill();
    // The store's file may have some room left inside it.
    let refused = loop {
        match queue(&root).success() {
            Ok(run) => accepted.push(run.ok()),
            Err(run) => break run,
        }
    };
    refused.fails(1, "disk is full");
    root.cli(&["cluster", "list"]).ok();
    root.cli(&["backup", root.scratch().join("backup").to_str().unwrap()]).ok();
    disk.free();
    accepted.push(eventually("a task to be taken again", || queue(&root).success()).ok());

    disk.fill();
    root.restart();
    eventually("the root to serve or to name the cause", || {
        root.readiness().err().is_none_or(|cause| cause.contains("disk is full"))
    });
    disk.free();
    root.wait_ready();
    site.start();
    for task in &accepted {
        root.cli(&["task", "wait", task]).ok();
    }
    assert_eq!(service.requests().len(), accepted.len());
}
