//! Writes log lines without ever waiting for their reader.
//!
//! A line is written at once if the reader has room, so that a crash loses none. Otherwise it goes to a bounded queue
//! that a thread writes out, and past the bound it is dropped and counted.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing_subscriber::fmt::MakeWriter;

use crate::limits::MIB;

const MAX_QUEUED_BYTES: usize = 4 * MIB;
/// What a pipe that polls as writable is sure to take without blocking: `PIPE_BUF` in pipe(7).
const ATOMIC_BYTES: usize = 4096;

#[derive(Default)]
struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// Of `lines`, and of the line that is being written. The thread runs while this is above zero.
    bytes: usize,
    dropped: u64,
}

/// Writes to the descriptor itself, as a blocked write through `io::stderr` would hold that handle's lock.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stderr(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether a write of [`ATOMIC_BYTES`] returns at once, if only with an error.
fn is_writable() -> bool {
    poll(&mut [PollFd::new(&io::stderr(), PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    emptied: Condvar,
    dropped_total: Counter,
}

#[derive(Clone, Default)]
pub struct LogWriter(Arc<Shared>);

impl LogWriter {
    pub fn dropped_lines(&self) -> Counter {
        self.0.dropped_total.clone()
    }

    /// Waits for the queue to be written, and says whether one more line could be.
    pub fn drain(&self, timeout: Duration) -> bool {
        !self.0.emptied.wait_while_for(&mut self.0.queue.lock(), |queue| queue.bytes > 0, timeout).timed_out()
            && is_writable()
    }

    fn write_queue(&self) {
        let mut queue = self.0.queue.lock();
        while let Some(line) = queue.lines.pop_front() {
            let _ = parking_lot::MutexGuard::unlocked(&mut queue, || Stderr.write_all(&line));
            queue.bytes -= line.len();
        }
        let dropped = std::mem::take(&mut queue.dropped);
        drop(queue);
        if dropped > 0 {
            tracing::warn!(dropped, "log lines were dropped, as standard error was not read in time");
        }
        self.0.emptied.notify_all();
    }
}

impl Write for &LogWriter {
    /// Each call brings one whole line.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let is_idle = self.0.queue.lock().bytes == 0;
        if is_idle && line.len() <= ATOMIC_BYTES && is_writable() {
            return Stderr.write(line);
        }
        let (mut queue, writer) = (self.0.queue.lock(), self.clone());
        let start = || std::thread::Builder::new().spawn(move || writer.write_queue()).is_ok();
        if queue.bytes + line.len() <= MAX_QUEUED_BYTES && (queue.bytes > 0 || start()) {
            queue.bytes += line.len();
            queue.lines.push_back(line.to_vec());
        } else {
            queue.dropped += 1;
            self.0.dropped_total.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> MakeWriter<'a> for LogWriter {
    type Writer = &'a Self;

    fn make_writer(&'a self) -> &'a Self {
        self
    }
}
