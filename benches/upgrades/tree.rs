//! A root, a relay and sites below it, which are upgraded with the real command line.

use std::{fmt::Display, fs, io::Write, path::Path, thread, time::Duration};

use crate::support::*;

/// Bytes that follow each other within this belong to one exchange on a link.
const QUIET: Duration = Duration::from_secs(1);

pub struct Release {
    id: String,
    sha256: String,
}

pub struct Tree {
    pub relay: Controller,
    /// The relay's link.
    pub uplink: Tap,
    pub root: Controller,
}

/// With a copy of the binary, as on a host of its own: processes of one file would share its pages.
fn admit(root: &Controller, site: Controller, appended: &[u8]) -> Controller {
    // It has no other way to the root than its tapped link.
    let mut site = site.with(&["--accept-upgrades", "--failover", "configured"]);
    site.program = site.scratch().join("clustercontroller");
    fs::copy(BINARY, &site.program).unwrap();
    fs::OpenOptions::new().append(true).open(&site.program).unwrap().write_all(appended).unwrap();
    root.admit(site)
}

impl Tree {
    pub fn start() -> Self {
        let root = Controller::root(&[]);
        let uplink = Tap::start(&root.tunnel);
        let relay = admit(&root, Controller::site("relay", &uplink, &root.token(&["--relay"])), b"");
        Self { relay, uplink, root }
    }

    /// It runs the root's own binary, or with `appended` one that the root does not have.
    pub fn join(&self, name: &str, parent: impl Display, appended: &[u8]) -> Controller {
        admit(&self.root, Controller::site(name, parent, &self.root.token(&[])), appended)
    }

    pub fn add(&self, binary: &Path) -> Release {
        let id = self.root.cli(&["release", "add", binary.to_str().unwrap()]).ok();
        Release { id, sha256: sha256(&fs::read(binary).unwrap()).trim_start_matches("sha256:").to_owned() }
    }

    /// Returns once the rollout is complete, and every one of `clusters` runs the release.
    pub fn upgrade(&self, release: &Release, clusters: &[&str], wave: &str) {
        let (id, list) = (&release.id, clusters.join(","));
        self.root.cli(&["upgrade", "start", id, "-c", &list, "--wave", wave, "--soak", "1s", "--wait"]).ok();
        for cluster in clusters {
            self.root.wait_cluster(cluster, "on the release", |it| {
                it["online"] == true && it["binary"].as_str().is_some_and(|binary| binary.ends_with(&release.sha256))
            });
        }
    }
}

/// Waits until the link is quiet, and gives its bytes so far.
pub fn settled_bytes(link: &Tap) -> u64 {
    eventually("the link to be quiet", || {
        let before = link.bytes();
        thread::sleep(QUIET);
        (link.bytes() == before).then_some(before)
    })
}

/// Calls `sample` before `work`, during it with this pause between calls, and after it.
pub fn sampled<T>(pause: Duration, mut sample: impl FnMut() -> T, work: impl FnOnce() + Send) -> Vec<T> {
    let mut samples = vec![sample()];
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            thread::sleep(pause);
            samples.push(sample());
        }
    });
    samples.push(sample());
    samples
}
