//! What one release tells another at a site: a variable when it starts it, and lines on standard output in return.
//!
//! Any two releases may meet here, so these types are frozen. A new field needs a default, and an unknown line is ignored.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::message::content::Digest;

pub const VARIABLE: &str = "CLUSTERCONTROLLER_HANDOVER";

/// The binary that the host's owner has installed, as it was when this process id began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    pub path: PathBuf,
    pub digest: Digest,
    /// Of its content and of the time when that was written.
    pub stamp: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub program: PathBuf,
    pub digest: Digest,
    pub data_dir: PathBuf,
    /// For each of its two round trips to the root, one before the soak and one after it.
    pub deadline: Duration,
    pub soak: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Failure {
    /// It ended or hung, which no network explains.
    Broken(String),
    /// It ran, and did not reach the root.
    Unreached(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Be the controller, perhaps after another release has failed.
    Run(Option<Failure>),
    Supervise(Trial),
    /// Arrange to be killed when the parent ends, and then become `program`.
    Tether {
        program: PathBuf,
        then: Box<Role>,
    },
    /// Be the controller, below a supervisor.
    OnTrial,
    /// Exit with 0 if this controller could start here, and change nothing.
    Check,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    /// Of the process that wrote this. The controller's own children inherit the variable, and are not meant.
    pub pid: u32,
    pub installed: Installed,
    pub role: Role,
}

impl Handover {
    pub fn new(installed: &Installed, role: Role) -> Self {
        Self { pid: std::process::id(), installed: installed.clone(), role }
    }

    /// What this process was told, if anything.
    pub fn received() -> Option<Self> {
        let handover: Self = serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()?;
        let writer = match handover.role {
            Role::Run(_) | Role::Supervise(_) => std::process::id(),
            // A tether must act also if its parent has already died.
            Role::Tether { .. } => handover.pid,
            Role::OnTrial | Role::Check => std::os::unix::process::parent_id(),
        };
        (handover.pid == writer).then_some(handover)
    }

    /// What another process was told when it last changed its program.
    pub fn of_process(pid: u32) -> Option<Self> {
        let (environment, name) = (std::fs::read(format!("/proc/{pid}/environ")).ok()?, format!("{VARIABLE}="));
        let value = environment.split(|byte| *byte == 0).find_map(|entry| entry.strip_prefix(name.as_bytes()))?;
        serde_json::from_slice(value).ok().filter(|handover: &Self| handover.pid == pid)
    }

    /// `program` with this process's arguments.
    pub fn command(&self, program: &Path) -> io::Result<Command> {
        let mut command = Command::new(program);
        command.args(std::env::args_os().skip(1)).env(VARIABLE, serde_json::to_string(self)?);
        Ok(command)
    }

    /// Keeps the whole command line, by which people and `install` find the controller. Returns only if it fails.
    pub fn exec(&self, program: &Path) -> io::Error {
        let name = std::env::args_os().next().unwrap_or_default();
        self.command(program).map_or_else(|error| error, |mut command| command.arg0(name).exec())
    }
}

/// From a controller to the release that has started it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Line {
    /// Once a second during the trial, with what it waits for.
    Alive(String),
    /// The first round trip is made, and the soak begins.
    Reached,
    Kept,
    /// Why it is about to end.
    Error(String),
    /// From a check: a file that it would start without.
    Unreadable(String),
    /// It is about to end, for the kept release to run or to supervise this trial.
    Restart(Option<Trial>),
}

impl Line {
    /// A supervisor that cannot be told has ended, and this process is about to be killed.
    pub fn tell(&self) {
        let _ = serde_json::to_string(self).map(|line| writeln!(io::stdout(), "{line}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_release_0_2_0_writes_is_understood() {
        let digest = "ab".repeat(32);
        let seconds = |secs| format!(r#"{{"secs":{secs},"nanos":0}}"#);
        let (deadline, soak) = (seconds(600), seconds(60));
        let trial =
            format!(r#"{{"program":"/p","digest":"{digest}","data_dir":"/d","deadline":{deadline},"soak":{soak}}}"#);
        let supervise = format!(r#"{{"Supervise":{trial}}}"#);
        for role in [
            r#"{"Run":null}"#,
            r#"{"Run":{"Broken":"why"}}"#,
            r#"{"Run":{"Unreached":"why"}}"#,
            r#"{"Tether":{"program":"/p","then":"Check"}}"#,
            r#""OnTrial""#,
            &supervise,
        ] {
            let text =
                format!(r#"{{"pid":7,"installed":{{"path":"/i","digest":"{digest}","stamp":9}},"role":{role}}}"#);
            assert_eq!(serde_json::to_string(&serde_json::from_str::<Handover>(&text).unwrap()).unwrap(), text);
        }
        let restart = format!(r#"{{"Restart":{trial}}}"#);
        for line in [
            r#"{"Alive":"why"}"#,
            r#""Reached""#,
            r#""Kept""#,
            r#"{"Unreadable":"/f"}"#,
            r#"{"Error":"why"}"#,
            &restart,
        ] {
            assert_eq!(serde_json::to_string(&serde_json::from_str::<Line>(line).unwrap()).unwrap(), line);
        }
    }
}
