//! Runs the user's own helm or kubectl.

use std::{io::ErrorKind, process::Stdio};

use anyhow::{Context, anyhow, bail};
use tokio::{
    io::{AsyncReadExt, copy, sink},
    process::Command,
};

use crate::{
    cli::output,
    limits::{KIB, MIB},
};

const MAX_MESSAGE_BYTES: u64 = 64 * KIB as u64;

pub struct Finished {
    pub text: String,
    messages: String,
}

impl Finished {
    pub fn show_messages(&self) {
        if !self.messages.is_empty() {
            output::note(output::harmless(&self.messages));
        }
    }
}

/// Fails unless the program succeeds, as half its output would delete the other objects. Its messages pass `redact`.
pub async fn run(mut command: Command, limit: usize, redact: impl Fn(&str) -> String) -> anyhow::Result<Finished> {
    let program = command.as_std().get_program().display().to_string();
    let name = format!("`{program} {}`", command.as_std().get_args().next().unwrap_or_default().display());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("{program} is not on the PATH; install it, or render elsewhere and give -f"),
        _ => anyhow!("cannot run {name}: {error}"),
    })?;
    let (stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).context("the program has no pipes")?;
    let (mut text, mut messages) = (Vec::new(), Vec::new());
    let read_text = async {
        stdout.take(limit as u64 + 1).read_to_end(&mut text).await?;
        anyhow::ensure!(text.len() <= limit, "{name} printed more than {} MiB; split the app", limit / MIB);
        Ok(())
    };
    let read_messages = async {
        (&mut stderr).take(MAX_MESSAGE_BYTES).read_to_end(&mut messages).await?;
        anyhow::Ok(copy(&mut stderr, &mut sink()).await?)
    };
    tokio::try_join!(read_text, read_messages)?;
    let (status, messages) = (child.wait().await?, redact(String::from_utf8_lossy(&messages).trim()));
    if !status.success() {
        Finished { text: String::new(), messages }.show_messages();
        bail!("{name} failed ({status}), so nothing was changed");
    }
    let text = String::from_utf8(text).map_err(|_| anyhow!("{name} printed something that is not UTF-8 text"))?;
    Ok(Finished { text, messages })
}
