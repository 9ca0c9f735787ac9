//! Shows that a long wait is getting somewhere: one line rewritten on a terminal, a line now and then in a log.

use std::{
    io::{IsTerminal, Write, stderr},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use crate::cli::output;

const QUIET_AT_FIRST: Duration = Duration::from_secs(1);
const ON_A_TERMINAL: Duration = Duration::from_millis(250);
const IN_A_LOG: Duration = Duration::from_secs(10);

pub struct Progress {
    started: Instant,
    due: Instant,
    terminal: bool,
    drawn: bool,
    noun: &'static str,
}

impl Progress {
    pub fn start() -> Self {
        Self::of("cluster")
    }

    pub fn of(noun: &'static str) -> Self {
        let (started, terminal) = (Instant::now(), stderr().is_terminal());
        Self { started, due: started + if terminal { QUIET_AT_FIRST } else { IN_A_LOG }, terminal, drawn: false, noun }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits for `work`, and leaves the line clear for whatever is printed next.
    pub async fn during<T>(&mut self, done: usize, total: usize, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.due) => self.draw(done, total),
                outcome = &mut work => {
                    if std::mem::take(&mut self.drawn) {
                        rewrite("");
                    }
                    return outcome;
                }
            }
        }
    }

    fn draw(&mut self, done: usize, total: usize) {
        let line = format!("{done} of {} done after {}", output::count(total, self.noun), output::span(self.elapsed()));
        if self.terminal {
            rewrite(&line)
        } else {
            output::note(line)
        }
        self.drawn = self.terminal;
        self.due = Instant::now() + if self.terminal { ON_A_TERMINAL } else { IN_A_LOG };
    }
}

fn rewrite(line: &str) {
    let _ = write!(stderr(), "\r\x1b[K{line}");
}
