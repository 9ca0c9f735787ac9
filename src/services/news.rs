//! Numbers the changes of something that is rolled out at a site, and says when the root must be told that there are some.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

const FIRST_REMINDER: Duration = Duration::from_secs(5);
/// A root of an older release never asks.
const LAST_REMINDER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct News {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    serial: u64,
    is_untaken: bool,
    /// When the root is told again, and how long that pause is.
    reminder: Option<(Instant, Duration)>,
}

impl News {
    /// Returns the change's serial.
    pub fn add(&self) -> u64 {
        let mut state = self.state.lock();
        (state.serial, state.is_untaken) = (state.serial + 1, true);
        self.changed.notify_one();
        state.serial
    }

    /// Has the root told at once, whether or not it has been before.
    pub fn announce(&self) {
        self.state.lock().reminder = None;
        self.add();
    }

    /// The root is being sent every change up to the serial that this returns.
    pub fn take(&self) -> u64 {
        let mut state = self.state.lock();
        (state.is_untaken, state.reminder) = (false, None);
        self.changed.notify_one();
        state.serial
    }

    /// For one caller, and safe to cancel.
    pub async fn due(&self) {
        loop {
            let next = {
                let mut state = self.state.lock();
                match state.reminder {
                    _ if !state.is_untaken => None,
                    Some((due, _)) if Instant::now() < due => Some(due),
                    last => {
                        let pause = last.map_or(FIRST_REMINDER, |(_, pause)| (pause * 2).min(LAST_REMINDER));
                        return state.reminder = Some((Instant::now() + pause, pause));
                    }
                }
            };
            match next {
                Some(due) => tokio::select! { () = sleep_until(due) => {}, () = self.changed.notified() => {} },
                None => self.changed.notified().await,
            }
        }
    }
}
