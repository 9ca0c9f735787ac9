//! Queued tasks on a disk that is full, and with a journal that is cut off or damaged.

use std::fs;

use super::{ended, queue, uris, wait_pending, words};
use crate::support::*;

#[test]
fn a_site_that_cannot_journal_a_task_does_not_run_it() {
    let (root, service) = (Controller::root(&[]), Service::echo());
    let site = Controller::site("site", &root.tunnel, &root.token(&[])).with(&["--expose", &format!("web={service}")]);
    let disk = Disk::under(&site);
    let mut site = root.admit(site);
    ended(&root, &queue(&root, "-c site -d web /before"));
    let journal = site.data_dir().join("journal.json");
    let whole = fs::read(&journal).unwrap();

    disk.fill();
    let task = queue(&root, "-c site -d web /full");
    wait_pending(&root, &task, "the disk is full");
    assert_eq!((uris(&service), fs::read(&journal).unwrap()), (vec!["/before".to_owned()], whole.clone()));
    disk.free();
    assert_eq!(ended(&root, &task)["state"], "done");

    // A power cut in a save leaves a draft, which is ignored. Damage to the journal itself is named.
    site.kill();
    root.wait_offline("site");
    fs::write(journal.with_extension("json.unfinished"), &whole[..9]).unwrap();
    fs::write(&journal, &whole[..9]).unwrap();
    site.start();
    site.wait_for_log("journal.json is damaged");
    let task = queue(&root, "-c site -d web /damaged");
    wait_pending(&root, &task, "journal.json is damaged");
    root.wait_answers("site");
    assert_eq!(fs::read(&journal).unwrap(), &whole[..9]);
    fs::remove_file(&journal).unwrap();
    assert_eq!(ended(&root, &task)["state"], "done");
    assert_eq!(uris(&service), ["/before", "/full", "/damaged"]);
}

#[test]
fn a_root_whose_disk_is_full_refuses_new_tasks_and_loses_none() {
    let (root, service) = (Controller::new("root"), Service::echo());
    let disk = Disk::under(&root);
    let mut root = root.started();
    root.wait_ready();
    let mut site = root.join("site", &root, &["--expose", &format!("web={service}")]);
    site.kill();
    root.wait_offline("site");
    let mut accepted = vec!["/0".to_owned()];
    let mut last = queue(&root, "-c site -d web /0");

    // The store may have room inside its file for a few more.
    disk.fill();
    let refused = loop {
        let uri = format!("/{}", accepted.len());
        let mut command = root.operator(&words("request --queue -c site -d web -X POST --body -"));
        match run_with_input(command.arg(&uri), &[b'x'; 100_000]).success() {
            Ok(run) => last = run.ok(),
            Err(run) => break run,
        }
        accepted.push(uri);
    };
    assert_eq!(refused.fails(1, "the disk is full").stdout, "");
    site.start();
    root.wait_answers("site");
    disk.free();
    assert_eq!(ended(&root, &last)["state"], "done");

    root.restart();
    root.wait_ready();
    ended(&root, &queue(&root, "-c site -d web /after"));
    accepted.push("/after".to_owned());
    assert_eq!(uris(&service), accepted);
}

#[test]
fn a_root_whose_disk_is_full_can_still_be_read_and_backed_up() {
    let root = Controller::new("root");
    let disk = Disk::under(&root);
    let root = root.started();
    root.wait_ready();
    let task = queue(&root, "-c root -d status /");
    let answered = ended(&root, &task);
    let (backup, admin) = (root.scratch().join("backup"), root.data_dir().join("admin.kubeconfig"));
    let (backup, admin) = (backup.to_str().unwrap(), admin.to_str().unwrap());
    let read_from_outside = || {
        root.cli(&["admin-credentials"]).ok();
        root.cli(&["backup", backup]).ok();
    };
    let read_all = || {
        read_from_outside();
        root.cli(&["backup", backup, "--credentials", admin]).ok();
        assert_eq!(root.json(&["task", "get", &task]), answered);
        for command in ["audit", "ca status", "get pods", "task list", "token list", "tree", "ui --no-open"] {
            root.cli(&words(command)).ok();
        }
    };

    disk.fill();
    eventually("the room inside the store's file to be used up", || {
        root.cli(&words("token create")).stderr.contains("the disk is full")
    });
    read_all();

    // On a copy-on-write file system even a write in place fails, which no tmpfs shows.
    let strace = fail_store_writes(&root);
    root.cli(&words("token create")).fails(1, "the disk is full");
    read_all();
    strace.terminate();

    disk.free();
    eventually("the root to write again", || root.cli(&words("token create")).success());
    root.kill();
    disk.fill();
    let store = fs::read(root.data_dir().join("fleet.redb")).unwrap();
    read_from_outside();
    assert!(fs::read(root.data_dir().join("fleet.redb")).unwrap() == store, "a backup changes nothing");

    let restored = Controller::new("root");
    run(&mut restored.command(&["restore", backup])).ok();
    let restored = restored.started();
    restored.wait_ready();
    assert_eq!(restored.json(&["task", "get", &task]), answered);
}

#[test]
fn a_site_that_is_killed_at_any_step_of_saving_its_journal_runs_no_task_twice() {
    let (service, gate) = Service::gated();
    let root = Controller::root(&[]);
    let mut site = root.join("site", &root, &["--expose", &format!("web={service}")]);
    let (folder, draft) = (site.data_dir(), site.data_dir().join("journal.json.unfinished"));
    let steps = [("write", &draft), ("fsync", &draft), ("/^rename", &draft), ("fsync", &folder)];

    // The journal is saved once before a task runs, and once after.
    for runs_before in [0, 1] {
        for (index, (call, path)) in steps.into_iter().enumerate() {
            let uri = format!("/{runs_before}/{index}");
            let runs = || uris(&service).iter().filter(|seen| **seen == uri).count();
            let submit = || queue(&root, &format!("-c site -d web --timeout 10m {uri}"));
            let held = gate.lock();
            let running = (runs_before == 1).then(submit);
            eventually("the task to start", || runs() == runs_before);
            let (pid, inject) = (site.pid().to_string(), format!("--inject={call}:signal=KILL"));
            let strace = Process::spawn(tool("strace").args(["-f", "-p", &pid, &inject, "-P"]).arg(path));
            strace.wait_for_log("attached");
            drop(held);
            let task = running.unwrap_or_else(submit);
            site.finish();

            site.start();
            let outcome = (ended(&root, &task)["state"].as_str().unwrap().to_owned(), runs());
            // Past the rename the new journal stands. The folder is also synced for the site's other files.
            let is_whole = *path == folder && matches!((&*outcome.0, outcome.1), ("done" | "unknown", 1));
            assert!(is_whole || outcome == ("unknown".into(), runs_before), "{uri}: {outcome:?}");
        }
    }
    assert_eq!(ended(&root, &queue(&root, "-c site -d web /after"))["state"], "done");
}
