//! When the mirror tries again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::message::{Code, Reason};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Whether the fault may pass without anybody's help: that of a link, of a registry that is down or busy, or of a root
/// that has too much to do.
pub fn may_pass(reason: &Reason) -> bool {
    [Code::NO_PATH, Code::DESTINATION, Code::OVERLOADED].contains(&reason.code)
}

/// The pauses of one run of failures. Each is a quarter of the run so far, so a link that flaps is soon tried again.
#[derive(Default)]
pub struct Backoff(Option<Instant>);

impl Backoff {
    /// Pauses, unless the failures have lasted for `patience`. Returns whether to try again.
    pub async fn pause(&mut self, patience: Duration) -> bool {
        let failing_for = self.0.get_or_insert_with(Instant::now).elapsed();
        if failing_for < patience {
            sleep((failing_for / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
        }
        failing_for < patience
    }
}

/// Repeats `attempt` while the way to the root is at fault, for up to `patience`.
pub async fn through_outages<T, F>(patience: Duration, attempt: impl Fn() -> F) -> Result<T, Reason>
where
    F: Future<Output = Result<T, Reason>>,
{
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Err(reason) if reason.code == Code::NO_PATH && backoff.pause(patience).await => {}
            outcome => return outcome,
        }
    }
}
