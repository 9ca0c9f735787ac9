//! Waits for the deadlines of a state machine, and gives it a date that never jumps.

use std::{
    pin::Pin,
    sync::LazyLock,
    time::{Duration, Instant, SystemTime},
};

use tokio::time::{Sleep, sleep_until};

/// The date when the process started, and the time since. No deadline moves when the date is set.
pub fn steady_date() -> Duration {
    static START: LazyLock<(Duration, tokio::time::Instant)> =
        LazyLock::new(|| (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), tokio::time::Instant::now()));
    START.0 + START.1.elapsed()
}

/// Keeps its registration with the runtime between waits, so waiting for the same deadline again costs nothing.
#[derive(Default)]
pub struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    /// Waits for ever if there is no deadline. Safe to cancel.
    pub async fn until(&mut self, deadline: Option<Instant>) {
        let Some(deadline) = deadline.map(Into::into) else { return std::future::pending().await };
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.await;
    }
}
