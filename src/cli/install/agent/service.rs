//! Starts, stops and watches the controller on a host: under systemd, or else detached.
//!
//! A process is this installation's only if its command line is exactly ours, so a stale pid kills no other.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    os::unix::{
        fs::{MetadataExt, OpenOptionsExt},
        process::CommandExt,
    },
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};

use super::files::make_folder_of;
use crate::{
    cli::install::{
        layout::{Layout, UNIT_NAME},
        protocol::Service,
    },
    limits::KIB,
    store::{DataDir, StoreError},
    text, upgrade,
};

/// Longer than a controller takes to give up on a clean stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const LOG_TAIL_BYTES: u64 = 16 * KIB as u64;

pub struct Manager<'a> {
    layout: &'a Layout,
    service: Service,
    /// When the controller was started, and how long its log was then. What is older is not about this run.
    since: (u64, u64),
    child: Option<std::process::Child>,
}

fn output_of(program: &str, arguments: &[&dyn AsRef<OsStr>]) -> anyhow::Result<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn systemctl(arguments: &[&dyn AsRef<OsStr>]) -> anyhow::Result<String> {
    output_of("systemctl", arguments)
}

fn unit_state() -> String {
    systemctl(&[&"show", &"--property=ActiveState", &"--value", &UNIT_NAME]).unwrap_or_default()
}

impl<'a> Manager<'a> {
    pub fn find(layout: &'a Layout) -> Self {
        // This is how sd_booted(3) detects systemd.
        let has_systemd = Path::new("/run/systemd/system").is_dir() && geteuid().is_root();
        let service = if has_systemd { Service::Systemd } else { Service::Detached };
        Self { layout, service, since: (0, 0), child: None }
    }

    pub fn service(&self) -> Service {
        self.service
    }

    pub fn running(&self) -> Vec<Pid> {
        let ours = format!("{}\0--config\0{}\0", self.layout.binary.display(), self.layout.config.display());
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        let found =
            processes.filter(|entry| fs::read(entry.path().join("cmdline")).is_ok_and(|it| it == ours.as_bytes()));
        found.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    pub fn process_ids(&self) -> Vec<i32> {
        self.running().into_iter().map(|pid| pid.as_raw_nonzero().get()).collect()
    }

    /// Whether the installed binary is what runs, or has handed over to a release from the root, and in the right way.
    pub fn is_current(&self, running: &[Pid]) -> bool {
        let file = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let is_installed = |pid: &Pid| file(format!("/proc/{pid}/exe").as_ref()) == file(&self.layout.binary);
        // This agent is the installed binary.
        let is_current =
            |pid: &Pid| is_installed(pid) || upgrade::began_as_this_binary(pid.as_raw_pid().cast_unsigned());
        running.iter().any(is_current) && (self.service != Service::Systemd || unit_state() == "active")
    }

    pub fn stop(&self, running: &[Pid]) -> anyhow::Result<()> {
        if self.service == Service::Systemd && self.layout.unit.exists() && unit_state() != "inactive" {
            systemctl(&[&"stop", &UNIT_NAME])?;
        }
        for pid in self.running().into_iter().filter(|pid| running.contains(pid)) {
            // It may have ended this moment.
            let _ = kill_process(pid, Signal::TERM);
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        // The supervisor of an upgrade holds no lock on the data folder, and may be about to start a controller.
        while !self.running().is_empty() || matches!(DataDir::open(&self.layout.data), Err(StoreError::InUse { .. })) {
            if Instant::now() > deadline {
                let place = self.layout.data.display();
                bail!("the controller that uses {place} does not stop; end it, and run this again");
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    pub fn start(&mut self) -> anyhow::Result<()> {
        let Layout { binary, config, unit, log, .. } = self.layout;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        self.since = (now, fs::metadata(log).map_or(0, |log| log.len()));
        if self.service == Service::Systemd {
            // Given a path, `enable` links a unit from outside systemd's own folders, and then reloads.
            systemctl(&[&"enable", unit])?;
            return systemctl(&[&"start", &UNIT_NAME]).map(drop);
        }
        make_folder_of(log)?;
        let log = File::options().create(true).append(true).mode(0o600).open(log);
        let log = log.with_context(|| format!("cannot write {}", self.layout.log.display()))?;
        let mut command = Command::new(binary);
        // The login has no terminal, so a process with its output redirected gets no SIGHUP when ssh ends.
        command.arg("--config").arg(config).current_dir("/").process_group(0);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        for (name, _) in std::env::vars_os() {
            if ["SSH_", "SUDO_", "CLUSTERCONTROLLER_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        self.child = Some(command.spawn().with_context(|| format!("cannot start {}", binary.display()))?);
        Ok(())
    }

    /// Whether it has ended, and nothing will start it again.
    pub fn has_ended(&mut self) -> bool {
        match &mut self.child {
            Some(child) => !matches!(child.try_wait(), Ok(None)),
            None if self.service == Service::Systemd => matches!(&*unit_state(), "failed" | "inactive"),
            None => self.running().is_empty(),
        }
    }

    pub fn last_problem(&self) -> Option<String> {
        let log = if self.service == Service::Systemd {
            let since = format!("--since=@{}", self.since.0);
            output_of("journalctl", &[&"--unit", &UNIT_NAME, &since, &"--lines=50", &"--output=cat"]).ok()?
        } else {
            let (mut file, mut tail) = (File::open(&self.layout.log).ok()?, Vec::new());
            let start = file.metadata().ok()?.len().saturating_sub(LOG_TAIL_BYTES).max(self.since.1);
            file.seek(SeekFrom::Start(start)).and_then(|_| file.take(LOG_TAIL_BYTES).read_to_end(&mut tail)).ok()?;
            String::from_utf8_lossy(&tail).into_owned()
        };
        let last_problem = log.lines().rev().find_map(|line| {
            let logged = || line.split_once(" WARN ").or(line.split_once(" ERROR ")).map(|(_, rest)| rest);
            let is_json = line.contains("\"WARN\"") || line.contains("\"ERROR\"");
            line.strip_prefix("error: ").or_else(logged).or(is_json.then_some(line))
        });
        last_problem.map(text::line)
    }
}
