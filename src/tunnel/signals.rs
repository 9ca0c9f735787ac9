//! How the holders of a link's messages and streams tell its multiplexer that there is work, without its lock.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    task::Wake,
};

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::{frame::FlowId, lane::LANES};

#[derive(Default)]
pub struct Signals {
    /// Streams that need a look. Each is here at most once.
    streams: Mutex<VecDeque<FlowId>>,
    /// For each lane, the bytes that have left the process since the multiplexer last asked.
    drained: [AtomicUsize; LANES],
    pub task: AtomicWaker,
}

impl Signals {
    pub fn next_stream(&self) -> Option<FlowId> {
        self.streams.lock().pop_front()
    }

    pub fn take_drained(&self, lane: usize) -> usize {
        self.drained[lane].swap(0, SeqCst)
    }
}

/// Travels with a received message, and earns the peer its credit back when dropped.
pub struct Receipt {
    pub signals: Arc<Signals>,
    pub lane: usize,
    pub bytes: usize,
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.signals.drained[self.lane].fetch_add(self.bytes, SeqCst);
        self.signals.task.wake();
    }
}

/// The waker of one stream.
pub struct Bell {
    signals: Arc<Signals>,
    stream: FlowId,
    rung: AtomicBool,
}

impl Bell {
    pub fn new(signals: Arc<Signals>, stream: FlowId) -> Arc<Self> {
        Arc::new(Self { signals, stream, rung: AtomicBool::new(false) })
    }

    pub fn answer(&self) {
        self.rung.store(false, SeqCst);
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.rung.swap(true, SeqCst) {
            self.signals.streams.lock().push_back(self.stream);
            self.signals.task.wake();
        }
    }
}
