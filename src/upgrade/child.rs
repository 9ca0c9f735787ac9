//! Runs another release as a child that cannot outlive this process.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    time::timeout,
};

use super::{
    files::cannot_start,
    handover::{Handover, Installed, Line, Role},
};
use crate::{binary, text};

const MAX_OUTPUT_BYTES: u64 = 256 * 1024;

/// Call it on the main thread: the kernel kills the child when the thread that made it ends.
///
/// Only the child itself can ask for that, and the new release may be too broken to. So this binary starts first, as a
/// [`tether`], and then becomes the other.
pub fn spawn(installed: &Installed, program: &Path, role: Role, stderr: Stdio) -> io::Result<Child> {
    let tether = Handover::new(installed, Role::Tether { program: program.to_owned(), then: Box::new(role) });
    let mut command = Command::from(tether.command(Path::new(binary::OWN_FILE))?);
    // In a group of its own, a Ctrl-C reaches it only once, through its parent.
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(stderr).process_group(0).kill_on_drop(true).spawn()
}

/// Returns only if it fails.
pub fn tether(program: &Path, handover: &Handover) -> String {
    let error = match set_parent_process_death_signal(Some(Signal::KILL)) {
        Err(error) => error.into(),
        Ok(()) if std::os::unix::process::parent_id() != handover.pid => io::Error::other("its parent has ended"),
        Ok(()) => handover.command(program).map_or_else(|error| error, |mut command| command.exec()),
    };
    cannot_start(program, &error)
}

/// How a process has ended, with its last words if it had any.
pub fn ending(status: ExitStatus, words: Option<&str>) -> String {
    let how = match status.code() {
        Some(code) => format!("ended with exit code {code}"),
        // This gives the signal's name too.
        None => format!("was ended by {}", ExitStatus::from_raw(status.signal().unwrap_or_default())).replace(':', ""),
    };
    words.map_or(how.clone(), |words| text::line(&format!("{how}: {words}")))
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    pipe.ok_or(io::ErrorKind::BrokenPipe)?.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether `program` runs on this host, takes the site's settings, and reads what the site has stored. Returns the files
/// that it would start without.
pub async fn check(installed: &Installed, program: &Path, limit: Duration) -> Result<Vec<String>, String> {
    let mut child = spawn(installed, program, Role::Check, Stdio::piped()).map_err(|it| cannot_start(program, &it))?;
    let ended = async { tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()), child.wait()) };
    let hung = |_| format!("hung, and was ended after {}", humantime::format_duration(limit));
    let (lines, said, status) = timeout(limit, ended).await.map_err(hung)?.map_err(|it| cannot_start(program, &it))?;
    if !status.success() {
        let words = Vec::from_iter(said.split_whitespace().skip_while(|word| *word == "error:")).join(" ");
        return Err(ending(status, Some(words.as_str()).filter(|words| !words.is_empty())));
    }
    let unreadable =
        |line| if let Ok(Line::Unreadable(place)) = serde_json::from_str(line) { Some(place) } else { None };
    Ok(lines.lines().filter_map(unreadable).collect())
}
