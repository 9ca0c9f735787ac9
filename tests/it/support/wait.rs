//! Waiting for a condition.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

/// Only a failing test waits this long, so it can be generous enough for an overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// What a condition may return: `bool`, `Option`, or a `Result` whose error says what was seen instead.
pub trait Outcome {
    type Value;

    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|seen| format!("; last seen: {seen:?}"))
    }
}

#[track_caller]
pub fn eventually<O: Outcome>(what: &str, mut condition: impl FnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        match condition().into_result() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < PATIENCE, "waited {PATIENCE:?} for: {what}{seen}"),
        }
        // Many conditions start a process, so a long wait must not keep a core busy.
        std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(250)));
    }
}
