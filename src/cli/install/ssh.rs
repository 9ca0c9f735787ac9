//! One command on one host, through the user's own `ssh`.
//!
//! A command is made only of constants, a checksum and the checked prefix. All else, the token above all, travels on
//! standard input.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, anyhow};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Take},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{hosts::Target, protocol::MARK};
use crate::{
    limits::{KIB, MIB},
    text,
};

const MAX_OUTPUT_BYTES: u64 = 16 * MIB as u64;
const KEPT_ERROR_BYTES: usize = 4 * KIB;
/// The exit code of ssh's own failures. Any other is the remote command's.
const SSH_FAILED: i32 = 255;
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// These beat the user's config: nothing may prompt, garble the binary, or hang for ever.
const OPTIONS: [&str; 7] = [
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "ConnectTimeout=30",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
    "Compression=yes",
];

#[derive(clap::Args)]
#[command(next_help_heading = "SSH")]
pub struct Ssh {
    /// A config file for ssh, in place of ~/.ssh/config
    #[arg(short = 'F', long, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// Trust and record the key of a host that is not yet known; a changed key is still refused
    #[arg(long)]
    accept_new_host_keys: bool,
}

/// ssh itself failed: it got no connection, or lost it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Disconnected(String);

pub struct Session {
    child: Child,
    input: Option<ChildStdin>,
    output: BufReader<Take<ChildStdout>>,
    errors: AbortOnDropHandle<Vec<u8>>,
}

impl Ssh {
    pub fn start(&self, target: &Target, remote_command: &str) -> anyhow::Result<Session> {
        let mut ssh = Command::new("ssh");
        ssh.args(["-T", "-a", "-x"]).args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        let host_keys = if self.accept_new_host_keys { "accept-new" } else { "yes" };
        ssh.arg("-o").arg(format!("StrictHostKeyChecking={host_keys}"));
        ssh.args(self.ssh_config.iter().flat_map(|file| ["-F".as_ref(), file.as_os_str()]));
        ssh.args(target.user.iter().flat_map(|user| ["-l", user]));
        ssh.args(target.port.iter().flat_map(|port| ["-p".to_owned(), port.to_string()]));
        ssh.args(["--", &target.host, remote_command]);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = ssh.spawn().map_err(|error| anyhow!("cannot run ssh: {error}; install an OpenSSH client"))?;
        let (output, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let errors = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut kept = Vec::new();
            while let Ok(1..) = stderr.read_buf(&mut kept).await {
                kept.drain(..kept.len().saturating_sub(KEPT_ERROR_BYTES));
            }
            kept
        }));
        Ok(Session { input: child.stdin.take(), output: BufReader::new(output.take(MAX_OUTPUT_BYTES)), child, errors })
    }
}

impl Session {
    /// A command that has ended is noticed, with its reason, by the next read.
    async fn write(&mut self, bytes: &[u8]) {
        if let Some(input) = &mut self.input {
            let _ = input.write_all(bytes).await;
        }
    }

    /// Gives the command all its input, and returns its marked line.
    pub async fn feed(mut self, bytes: &[u8]) -> anyhow::Result<String> {
        self.write(bytes).await;
        self.input = None;
        self.line().await
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, question: &impl Serialize) -> anyhow::Result<T> {
        self.write(format!("{}\n", serde_json::to_string(question)?).as_bytes()).await;
        self.receive().await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let answer: Result<T, String> = serde_json::from_str(&self.line().await?)
            .ok()
            .context("the copy on the host gave an answer that this release cannot read; use --binary of this one")?;
        answer.map_err(anyhow::Error::msg)
    }

    async fn line(&mut self) -> anyhow::Result<String> {
        let mut line = Vec::new();
        while let Ok(1..) = self.output.read_until(b'\n', &mut line).await {
            if let Some((_, marked)) = String::from_utf8_lossy(&std::mem::take(&mut line)).split_once(MARK) {
                return Ok(marked.trim().to_owned());
            }
        }
        self.input = None;
        let status = timeout(EXIT_TIMEOUT, self.child.wait()).await.ok().and_then(Result::ok);
        let said = timeout(EXIT_TIMEOUT, &mut self.errors).await.ok().and_then(Result::ok).unwrap_or_default();
        let cause = explain(&String::from_utf8_lossy(&said));
        match status.and_then(|status| status.code()) {
            Some(SSH_FAILED) => Err(Disconnected(cause).into()),
            _ => Err(anyhow::Error::msg(cause)),
        }
    }
}

/// The cause and the remedy, from what ssh or the remote shell said last.
fn explain(said: &str) -> String {
    let has = |words| said.contains(words);
    if has("REMOTE HOST IDENTIFICATION HAS CHANGED") {
        return "its host key has changed; if you expect that, remove the old one with `ssh-keygen -R`".to_owned();
    }
    if has("host key is known for") {
        return "its host key is not known; add it to known_hosts, or give --accept-new-host-keys".to_owned();
    }
    let remedy = match () {
        () if has("Permission denied (") => "; ssh must log in without a prompt, so add a key to its config or agent",
        () if has("sudo:") => "; log in as root, allow sudo without a password, or give --prefix '~/DIR'",
        () => "",
    };
    let lines = Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty()));
    match lines[lines.len().saturating_sub(2)..].join("; ") {
        last if last.is_empty() => "ssh ended with no answer; check that the login has a shell".to_owned(),
        last => format!("{}{remedy}", text::line(last.trim_end_matches('.'))),
    }
}
