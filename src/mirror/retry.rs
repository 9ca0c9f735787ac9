//! When the mirror tries again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    channel::Uplink,
    message::{Code, Reason},
};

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

    /// Pauses, or if the site is cut off, waits until it is back and starts afresh.
    pub async fn pause_or_reattach(&mut self, uplink: &Uplink) {
        let mut status = uplink.status.clone();
        let is_cut_off = status.borrow().is_err();
        if is_cut_off && status.wait_for(Result::is_ok).await.is_ok() {
            *self = Self::default();
        } else {
            self.pause(Duration::MAX).await;
        }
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
