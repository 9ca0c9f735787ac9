//! Tells one task which of its many links or streams were woken, so that it polls only those.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::Wake,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;

pub struct ReadyQueue<Id> {
    ids: Mutex<VecDeque<Id>>,
    /// Woken when a member is.
    pub poller: AtomicWaker,
}

impl<Id> ReadyQueue<Id> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { ids: Mutex::default(), poller: AtomicWaker::new() })
    }

    pub fn pop(&self) -> Option<Id> {
        self.ids.lock().pop_front()
    }

    pub fn is_empty(&self) -> bool {
        self.ids.lock().is_empty()
    }
}

/// The waker of one link or stream. Its id is in the queue at most once.
pub struct MemberWaker<Id> {
    queue: Arc<ReadyQueue<Id>>,
    id: Id,
    is_queued: AtomicBool,
}

impl<Id: Copy> MemberWaker<Id> {
    /// A new member starts out in the queue.
    pub fn new(queue: Arc<ReadyQueue<Id>>, id: Id) -> Arc<Self> {
        let waker = Arc::new(Self { queue, id, is_queued: AtomicBool::new(false) });
        waker.enqueue();
        waker
    }

    /// Queues the member without a wake, for use by the polling task itself. Returns `false` if it was queued already.
    pub fn enqueue(&self) -> bool {
        let is_new = !self.is_queued.swap(true, SeqCst);
        if is_new {
            self.queue.ids.lock().push_back(self.id);
        }
        is_new
    }

    /// Call after popping the id and before polling the member, so that no wake in between is lost.
    pub fn dequeued(&self) {
        self.is_queued.store(false, SeqCst);
    }
}

impl<Id: Copy> Wake for MemberWaker<Id> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.enqueue() {
            self.queue.poller.wake();
        }
    }
}
