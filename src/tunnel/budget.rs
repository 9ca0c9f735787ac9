//! What the links of a process, and the users of one link, have to share.

use crate::{
    admission::{Budget, Exhausted, Owner, Permit},
    channel::ClusterMessage,
    limits::MIB,
    message::{Code, Reason},
};

/// The budgets of a process, which the daemon makes once. Clones draw on the same budgets.
#[derive(Clone)]
pub struct Budgets {
    /// What receive windows have grown by, beyond their initial size.
    pub windows: Budget,
    /// Separate from the windows, so that stalled streams cannot keep requests out.
    pub requests: Budget,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            windows: Budget::bytes("receive windows", 100 * MIB),
            requests: Budget::bytes("requests held by a cluster on the way", 160 * MIB).with_total(256 * MIB),
        }
    }
}

impl Budgets {
    /// Room for a request until it has been sent or run. Its copies for several links share one payload, and so one
    /// permit.
    pub fn reserve(&self, request: &ClusterMessage) -> Result<Permit, Reason> {
        self.requests.try_acquire(&request.head.owner(), request.payload.len()).map_err(Reason::from)
    }
}

impl From<Exhausted> for Reason {
    fn from(exhausted: Exhausted) -> Self {
        Self::new(Code::OVERLOADED, exhausted.to_string())
    }
}

/// The budgets of one link.
pub struct LinkBudgets {
    process_windows: Budget,
    /// Keeps one peer from taking all of the process's windows, whichever owners it names.
    pub windows: Budget,
    /// The streams that this side has opened.
    pub streams: Budget,
    pub send_queue: Budget,
}

impl LinkBudgets {
    /// The peer closes the link if more than `max_streams` are opened.
    pub fn new(process: &Budgets, max_streams: usize) -> Self {
        Self {
            process_windows: process.windows.clone(),
            windows: Budget::bytes("receive windows on one link", 16 * MIB),
            streams: Budget::new("streams on a link on the way", max_streams * 2 / 3).with_total(max_streams),
            send_queue: Budget::bytes("messages that wait for a slow link", 28 * MIB),
        }
    }

    pub fn window_permit(&self, owner: &Owner) -> WindowPermit {
        WindowPermit { link: self.windows.empty_permit(owner), process: self.process_windows.empty_permit(owner) }
    }
}

/// What one window has grown by. The same bytes count against its link and against the process.
pub struct WindowPermit {
    link: Permit,
    process: Permit,
}

impl WindowPermit {
    pub fn bytes(&self) -> usize {
        self.link.amount()
    }

    pub fn available(&self) -> usize {
        self.link.available().min(self.process.available())
    }

    pub fn grow_up_to(&mut self, bytes: usize) {
        let from_link = self.link.grow_up_to(bytes);
        self.link.shrink(from_link - self.process.grow_up_to(from_link));
    }

    /// Moves up to `bytes` into a permit of its own.
    pub fn split(&mut self, bytes: usize) -> Self {
        Self { link: self.link.split(bytes), process: self.process.split(bytes) }
    }

    pub fn shrink(&mut self, bytes: usize) {
        drop(self.split(bytes));
    }
}
