//! Queued tasks on a disk that is full, and with a journal that is damaged.

use std::{fs, io::Write, path::PathBuf};

use super::{ended, queue, uris, wait_pending, words};
use crate::support::*;

/// A small file system in a mount namespace of its own, which ends with the process that holds it.
struct Disk {
    _holder: Process,
    ballast: PathBuf,
}

impl Disk {
    /// Holds the data folder of a controller that has not yet started.
    fn under(controller: &Controller) -> Self {
        let mount = controller.scratch().join("disk");
        fs::create_dir(&mount).unwrap();
        let script = r#"mount -t tmpfs -o size=16m tmpfs "$0" && mkdir "$0/data" && echo mounted && exec cat"#;
        let holder = Process::spawn(tool("unshare").args(["--mount", "sh", "-c", script]).arg(&mount));
        holder.wait_for_stdout("mounted");
        let inside = PathBuf::from(format!("/proc/{}/root{}", holder.pid(), mount.display()));
        std::os::unix::fs::symlink(inside.join("data"), controller.data_dir()).unwrap();
        Self { _holder: holder, ballast: inside.join("ballast") }
    }

    fn fill(&self) {
        let mut ballast = fs::File::create(&self.ballast).unwrap();
        while ballast.write_all(&[1; 4096]).is_ok() {}
    }

    fn free(&self) {
        fs::remove_file(&self.ballast).unwrap();
    }
}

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
