//! Watches a new release's trial from the release that is known to work, and brings that back if the trial fails.
//!
//! After a good trial it stays, and only passes on signals and the exit code. To leave would take a second restart, which
//! would cut every stream again.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitCode, ExitStatus, Stdio},
    time::Duration,
};

use humantime::format_duration;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::{Instant, sleep_until, timeout},
};

use super::{
    child,
    files::{Files, cannot_start},
    handover::{Failure, Handover, Installed, Line, Role, Trial},
};
use crate::{binary, signals::StopSignals, text};

/// A controller speaks once a second, so one that is silent for this long hangs.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// The same, once its time is up anyway.
const LAST_SILENCE: Duration = Duration::from_secs(5);
/// For a controller that has been asked to stop, or has said that it will.
const STOP_TIME: Duration = Duration::from_secs(20);

/// What the child has said so far.
struct Watch<'a> {
    trial: &'a Trial,
    /// When the next step is due. `None` once it is kept.
    due: Option<Instant>,
    started: Instant,
    last_heard: Option<Instant>,
    has_reached: bool,
    awaited: String,
    error: Option<String>,
    restart: Option<Option<Trial>>,
}

impl<'a> Watch<'a> {
    fn new(trial: &'a Trial, now: Instant) -> Self {
        let (last_heard, has_reached, awaited, error, restart) = Default::default();
        Self { trial, due: Some(now + trial.deadline), started: now, last_heard, has_reached, awaited, error, restart }
    }

    fn handle_line(&mut self, line: Line, now: Instant) {
        self.last_heard = Some(now);
        match line {
            Line::Alive(awaited) => self.awaited = awaited,
            Line::Reached if self.has_reached => {}
            Line::Reached => (self.has_reached, self.due) = (true, Some(now + self.trial.soak + self.trial.deadline)),
            Line::Unreadable(_) => {}
            Line::Kept => self.due = None,
            Line::Error(error) => self.error = Some(error),
            Line::Restart(next) => (self.restart, self.due) = (Some(next), Some(now + STOP_TIME)),
        }
    }

    fn poll_deadline(&self) -> Option<Instant> {
        self.due.map(|due| due.min(self.last_heard.unwrap_or(self.started) + LONGEST_SILENCE))
    }

    fn age(&self, at: Instant) -> impl std::fmt::Display {
        format_duration(Duration::from_secs(at.duration_since(self.started).as_secs()))
    }

    fn overdue(&self, now: Instant) -> Failure {
        let (deadline, awaited) = (format_duration(self.trial.deadline), &self.awaited);
        match self.last_heard {
            None => Failure::Broken(format!("hung at its start, and was ended after {}", self.age(now))),
            Some(heard) if now >= heard + LAST_SILENCE => Failure::Broken(format!("hung after {}", self.age(heard))),
            Some(_) if self.has_reached => {
                Failure::Unreached(format!("did not reach the root after its soak: {awaited}"))
            }
            Some(_) => Failure::Unreached(format!("did not reach the root within {deadline}: {awaited}")),
        }
    }

    fn ended(&self, status: ExitStatus, now: Instant) -> Failure {
        Failure::Broken(format!("ran for {}, and {}", self.age(now), child::ending(status, self.error.as_deref())))
    }
}

/// Either how this process is to end, or what the kept release is to do.
async fn watch(
    installed: &Installed,
    trial: &Trial,
    signals: &mut StopSignals,
) -> io::Result<Result<ExitStatus, Role>> {
    let mut child = child::spawn(installed, &trial.program, Role::OnTrial, Stdio::inherit())?;
    let mut lines = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).split(b'\n');
    let (mut watch, mut is_open) = (Watch::new(trial, Instant::now()), true);
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
    let ask_to_stop = || pid.map(|pid| kill_process(pid, Signal::TERM));
    let failure = loop {
        let due = watch.poll_deadline();
        tokio::select! {
            // All that the child has said is read before its end is judged.
            biased;
            _ = signals.next() => {
                ask_to_stop();
                return tokio::select! {
                    status = timeout(STOP_TIME, child.wait()) => Ok(Ok(status.unwrap_or(Ok(ExitStatus::from_raw(9)))?)),
                    _ = signals.next() => Ok(Ok(ExitStatus::from_raw(9))),
                };
            }
            () = sleep_until(due.unwrap_or(watch.started)), if due.is_some() => {
                let failure = watch.overdue(Instant::now());
                // One that still works can tell its parent and its children, and finish a task.
                if matches!(failure, Failure::Unreached(_)) {
                    ask_to_stop();
                    let _ = timeout(STOP_TIME, child.wait()).await;
                }
                child.kill().await?;
                break failure;
            }
            line = lines.next_segment(), if is_open => match line {
                Ok(Some(line)) => serde_json::from_slice(&line).into_iter().for_each(|it| watch.handle_line(it, Instant::now())),
                _ => is_open = false,
            },
            status = child.wait() => match due {
                None => return Ok(Ok(status?)),
                Some(_) => break watch.ended(status?, Instant::now()),
            },
        }
    };
    Ok(Err(match watch.restart {
        Some(Some(next)) => Role::Supervise(next),
        Some(None) => Role::Run(None),
        None => Role::Run(Some(failure)),
    }))
}

pub async fn supervise(installed: &Installed, trial: &Trial) -> Result<ExitCode, String> {
    let mut signals = StopSignals::catch().map_err(|error| format!("cannot catch signals: {error}"))?;
    let role = match watch(installed, trial, &mut signals).await {
        // As a shell reports a signal.
        Ok(Ok(status)) => return Ok((status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8).into()),
        Ok(Err(role)) => role,
        Err(error) => Role::Run(Some(Failure::Broken(text::line(&format!("could not be started: {error}"))))),
    };
    let (handover, kept) = (Handover::new(installed, role), Files { data_dir: trial.data_dir.clone() }.kept().await);
    if signals.has_arrived().await {
        return Ok(ExitCode::SUCCESS);
    }
    if kept.is_ok_and(|kept| kept.is_some_and(|it| (it.installed, it.binary) == (installed.stamp, trial.digest))) {
        // If its file has gone, this binary is still better than none.
        let _ = handover.exec(&trial.program);
    }
    let own = Path::new(binary::OWN_FILE);
    Err(cannot_start(own, &handover.exec(own)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::content::Digest;

    #[test]
    fn silence_is_a_hang_and_waiting_is_not() {
        let (seconds, start) = (Duration::from_secs, Instant::now());
        let (program, data_dir) = Default::default();
        let trial = Trial { program, data_dir, digest: Digest([0; 32]), deadline: seconds(600), soak: seconds(120) };
        let mut watch = Watch::new(&trial, start);
        assert_eq!(watch.poll_deadline(), Some(start + LONGEST_SILENCE));
        assert!(matches!(watch.overdue(start + LONGEST_SILENCE), Failure::Broken(_)));

        watch.handle_line(Line::Alive("no parent".into()), start + seconds(599));
        assert_eq!(watch.poll_deadline(), Some(start + seconds(600)));
        let unreached = Failure::Unreached("did not reach the root within 10m: no parent".into());
        assert_eq!(watch.overdue(start + seconds(600)), unreached);

        watch.handle_line(Line::Reached, start + seconds(599));
        watch.handle_line(Line::Reached, start + seconds(1300));
        assert_eq!(watch.poll_deadline(), Some(start + seconds(599 + 120 + 600)));
        assert_eq!(watch.overdue(start + seconds(1319)), Failure::Broken("hung after 21m 40s".into()));
        watch.handle_line(Line::Kept, start + seconds(1301));
        assert_eq!(watch.poll_deadline(), None);
    }
}
