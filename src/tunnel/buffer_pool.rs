//! Large buffers that a connection borrows only while it has bytes in them, so that thousands of idle ones hold none.
//!
//! The pool is a cache in front of the allocator, and limits nobody. It is thread-local so that it needs no lock.

use std::cell::RefCell;

use super::frame::MAX_BATCH_BYTES;

pub const BUFFER_BYTES: usize = MAX_BATCH_BYTES;
/// One for reading and one for writing are enough, unless several connections are busy at once.
const MAX_POOLED: usize = 4;

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// An empty buffer with room for [`BUFFER_BYTES`].
pub fn take() -> Vec<u8> {
    POOL.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES))
}

/// Leaves `buffer` empty and without memory.
pub fn give_back(buffer: &mut Vec<u8>) {
    let mut buffer = std::mem::take(buffer);
    buffer.clear();
    POOL.with_borrow_mut(|pool| {
        if pool.len() < MAX_POOLED && buffer.capacity() == BUFFER_BYTES {
            pool.push(buffer);
        }
    });
}
