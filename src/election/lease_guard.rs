//! The right to dispatch during one term of leadership.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;

/// Asked just before each dispatch. It reads the clock itself, because a process that resumes from a pause may run
/// any task before the one that would notice the lost lease. Clones are equal, and other terms' lease guards are not.
#[derive(Clone, Debug)]
pub struct LeaseGuard(Arc<Mutex<Option<Instant>>>);

impl LeaseGuard {
    /// For a root that has no rivals.
    pub fn permanent() -> Self {
        Self(Arc::default())
    }

    pub(super) fn until(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(Some(deadline))))
    }

    pub(super) fn move_to(&self, deadline: Instant) {
        *self.0.lock() = Some(deadline);
    }

    pub fn holds(&self) -> bool {
        self.0.lock().is_none_or(|deadline| Instant::now() < deadline)
    }
}

impl PartialEq for LeaseGuard {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
