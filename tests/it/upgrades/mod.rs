//! Upgrades of sites from the root, with real processes and real binaries.

mod kills;
mod refusals;
mod rollouts;
mod systemd;
mod trials;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::support::*;

pub const ACCEPT: &str = "--accept-upgrades";

/// This build, as another file. It is slow to add, so a test makes few.
pub fn good_release(folder: &Path, name: &str) -> PathBuf {
    let path = folder.join(name);
    run(tool("cp").arg(BINARY).arg(&path)).ok();
    fs::File::options().append(true).open(&path).unwrap().write_all(name.as_bytes()).unwrap();
    path
}

pub fn compile(path: &Path, source: &str, flags: &[&str]) {
    let mut cc = tool("cc");
    run_with_input(cc.args(flags).args(["-x", "c", "-", "-o"]).arg(path), source.as_bytes()).ok();
}

/// A tiny release of version 0.2.1. It runs `fault`, which is C, and then becomes this build. There, `trial` is false
/// while a site only checks it.
pub fn bad_release(folder: &Path, name: &str, fault: &str) -> PathBuf {
    let (path, source) = (
        folder.join(name),
        format!(
            r#"#include <signal.h>
            #include <stdio.h>
            #include <stdlib.h>
            #include <string.h>
            #include <unistd.h>
            __attribute__((used)) static const char mark[] = "\0clustercontroller build\n0.2.1\n{name}\n";
            int main(int argc, char **argv) {{
                int trial = strstr(getenv("CLUSTERCONTROLLER_HANDOVER"), "OnTrial") != NULL;
                {fault}
                return execv("{BINARY}", argv);
            }}"#
        ),
    );
    compile(&path, &source, &[]);
    path
}

pub fn sha256(file: impl AsRef<Path>) -> String {
    crate::support::sha256(&fs::read(file).unwrap()).replace("sha256:", "")
}

/// Returns its id.
#[track_caller]
pub fn add(root: &Controller, file: &Path) -> String {
    root.cli(&["release", "add", file.to_str().unwrap()]).ok()
}

/// `upgrade start` with these words, and with no soak unless they give one.
pub fn start(root: &Controller, release: &str, words: &str) -> Run {
    let soak = if words.contains("--soak") { "" } else { "--soak 0s" };
    let words =
        ["upgrade", "start", release].into_iter().chain(words.split_whitespace()).chain(soak.split_whitespace());
    root.cli(&Vec::from_iter(words))
}

#[track_caller]
pub fn wait_status(root: &Controller, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("the upgrade to be {what}"), || {
        let run = root.cli(&["upgrade", "status", "-o", "json"]);
        serde_json::from_str(&run.stdout).ok().filter(&condition).ok_or(run)
    })
}

#[track_caller]
pub fn wait_state(root: &Controller, state: &str) -> Value {
    wait_status(root, state, |status| status["state"] == state)
}

/// One cluster's row of a status.
pub fn at<'a>(status: &'a Value, cluster: &str) -> &'a Value {
    status["clusters"].as_array().unwrap().iter().find(|row| row["cluster"] == cluster).unwrap()
}

#[track_caller]
pub fn wait_runs(root: &Controller, cluster: &str, binary: &str) -> Value {
    root.wait_cluster(cluster, &format!("on {binary}"), |it| it["online"] == true && it["binary"] == binary)
}

/// The processes that have this controller's data folder in their environment, whoever their parent is.
pub fn processes_of(site: &Controller) -> Vec<u32> {
    let variable = format!("CLUSTERCONTROLLER_DATA_DIR={}\0", site.data_dir().display());
    let is_ours = |pid: &u32| {
        fs::read(format!("/proc/{pid}/environ")).is_ok_and(|it| String::from_utf8_lossy(&it).contains(&variable))
    };
    let all = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    all.filter(is_ours).collect()
}
