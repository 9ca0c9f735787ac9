//! Waits for the deadlines of a state machine.

use std::{pin::Pin, time::Instant};

use tokio::time::{Sleep, sleep_until};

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
