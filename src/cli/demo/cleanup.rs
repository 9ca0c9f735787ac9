//! A process that outlives the demo by a moment, so that even `kill -9` leaves no controller and no folder behind.
//!
//! It makes the folder itself and prints its path, reads the controllers' process group from its standard input, and
//! cleans up when that closes, which the kernel sees to however the demo ends.

use std::{io::Read, os::unix::ffi::OsStrExt, path::PathBuf, process::Stdio, time::Duration};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use crate::{cli::output, signals::StopSignals};

pub struct Cleanup {
    process: Child,
    pub folder: PathBuf,
}

impl Cleanup {
    pub async fn start() -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["demo", "--cleanup"]).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut process = command.spawn()?;
        let (mut stdout, mut path) = (process.stdout.take().context("the cleanup process has no output")?, Vec::new());
        loop {
            match stdout.read_u8().await.context("cannot make a temporary folder; set TMPDIR to one that works")? {
                0 => return Ok(Self { process, folder: std::ffi::OsStr::from_bytes(&path).into() }),
                byte => path.push(byte),
            }
        }
    }

    pub async fn guard(&mut self, group: u32) -> anyhow::Result<()> {
        let stdin = self.process.stdin.as_mut().context("the cleanup process has no input")?;
        Ok(stdin.write_all(group.to_string().as_bytes()).await?)
    }

    /// Returns once the controllers are killed and the folder is gone.
    pub async fn finish(&mut self) {
        // Waiting closes its standard input.
        let _ = self.process.wait().await;
    }
}

/// What the cleanup process runs.
pub fn run() -> anyhow::Result<()> {
    // Signals are ignored, as a service manager sends them to every process of a job at once.
    let _ignored = StopSignals::catch()?;
    let folder = tempfile::Builder::new().prefix("clustercontroller-demo-").tempdir()?;
    output::print_bytes(&[folder.path().as_os_str().as_bytes(), b"\0"].concat())?;
    let mut group = String::new();
    std::io::stdin().read_to_string(&mut group)?;
    // kill(2) would take group 1 to mean every process.
    if let Some(group) = group.parse().ok().filter(|group| *group > 1).and_then(Pid::from_raw) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    // A controller that is dying may still add a file.
    for _ in 0..50 {
        if std::fs::remove_dir_all(folder.path()).is_ok() || !folder.path().exists() {
            break;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
