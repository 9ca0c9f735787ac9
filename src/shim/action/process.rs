//! Sees one action's processes through to their end.
//!
//! Unless the command ends by itself, every process in its group is ended: on a timeout, a cancel or a drop.

use std::{os::unix::process::ExitStatusExt, time::Duration};

use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::{
    io::AsyncWriteExt,
    process::Child,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::output::Output;
use crate::message::action::{Ran, STOP_GRACE};

/// How long output is read after the command has ended, as what it left in the background may hold its pipes for ever.
const LINGER: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

pub struct Group {
    leader: Child,
    /// Forgotten once the group is no longer ours to end, since the number may then pass to another.
    id: Option<Pid>,
}

impl Group {
    /// `leader` leads a process group of its own.
    pub fn new(leader: Child) -> Self {
        Self { id: leader.id().and_then(|id| Pid::from_raw(id as i32)), leader }
    }

    pub async fn see_through(mut self, input: Bytes, limit: Duration, cancel: &CancellationToken) -> Ran {
        let (stdin, stdout, stderr) = (self.leader.stdin.take(), self.leader.stdout.take(), self.leader.stderr.take());
        let (mut out, mut err) = (Output::default(), Output::default());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A command need not read its input.
                let _ = stdin.write_all(&input).await;
            }
        };
        let mut pipes = Box::pin(async { tokio::join!(feed, out.fill(stdout), err.fill(stderr)) });
        let mut ending = Box::pin(self.wait(limit, cancel));
        let ran = tokio::select! {
            _ = &mut pipes => ending.await,
            ran = &mut ending => {
                let _ = timeout(LINGER, &mut pipes).await;
                ran
            }
        };
        drop(pipes);
        let truncated = out.is_truncated() || err.is_truncated();
        Ran { truncated, stdout: out.into_text(), stderr: err.into_text(), ..ran }
    }

    async fn wait(&mut self, limit: Duration, cancel: &CancellationToken) -> Ran {
        let waited = cancel.run_until_cancelled(timeout(limit, self.leader.wait())).await;
        if !matches!(waited, Some(Ok(_))) {
            self.signal(Signal::TERM);
            if timeout(STOP_GRACE, self.emptied()).await.is_err() {
                self.signal(Signal::KILL);
            }
        }
        self.id = None;
        // Even SIGKILL does not end a process that hangs on a dead disk.
        let status = timeout(STOP_GRACE, self.leader.wait()).await.ok().and_then(Result::ok);
        Ran {
            exit_code: status.and_then(|status| status.code()),
            signal: status.and_then(|status| status.signal()),
            timed_out: matches!(waited, Some(Err(_))),
            ..Ran::default()
        }
    }

    async fn emptied(&mut self) {
        let _ = self.leader.wait().await;
        while self.id.is_some_and(|id| test_kill_process_group(id).is_ok()) {
            sleep(POLL).await;
        }
    }

    fn signal(&self, signal: Signal) {
        if let Some(id) = self.id {
            // It fails only for a group that is empty, or whose processes have all become another user's.
            let _ = kill_process_group(id, signal);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
