//! A disk that can be made full.

use std::{fs, io::Write, path::PathBuf};

use super::{Controller, Process, tool};

/// A small file system in a mount namespace of its own, which ends with the process that holds it.
pub struct Disk {
    _holder: Process,
    ballast: PathBuf,
}

impl Disk {
    /// Holds the data folder of a controller that has not yet started.
    pub fn under(controller: &Controller) -> Self {
        let mount = controller.scratch().join("disk");
        fs::create_dir(&mount).unwrap();
        let script = r#"mount -t tmpfs -o size=16m tmpfs "$0" && mkdir "$0/data" && echo mounted && exec cat"#;
        let holder = Process::spawn(tool("unshare").args(["--mount", "sh", "-c", script]).arg(&mount));
        holder.wait_for_stdout("mounted");
        let inside = PathBuf::from(format!("/proc/{}/root{}", holder.pid(), mount.display()));
        std::os::unix::fs::symlink(inside.join("data"), controller.data_dir()).unwrap();
        Self { _holder: holder, ballast: inside.join("ballast") }
    }

    pub fn fill(&self) {
        let mut ballast = fs::File::create(&self.ballast).unwrap();
        while ballast.write_all(&[1; 4096]).is_ok() {}
    }

    pub fn free(&self) {
        fs::remove_file(&self.ballast).unwrap();
    }
}

/// Fails every write to a root's store with "no space left", until the returned process is terminated.
#[track_caller]
pub fn fail_store_writes(root: &Controller) -> Process {
    let mut strace = tool("strace");
    strace.args(["-f", "--trace=pwrite64", "--inject=pwrite64:error=ENOSPC", "-p", &root.pid().to_string()]);
    let strace = Process::spawn(&mut strace);
    strace.wait_for_log("attached");
    strace
}
