//! The right to dispatch during one term of leadership.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;

/// Asked just before each dispatch. It reads the clock itself, because a process that resumes from a pause may run
/// any task before the one that would notice the lost lease.
#[derive(Clone)]
pub struct Mandate(Option<Arc<Mutex<Instant>>>);

impl Mandate {
    /// For a root that has no rivals.
    pub fn permanent() -> Self {
        Self(None)
    }

    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|until| Instant::now() < *until.lock())
    }
}
