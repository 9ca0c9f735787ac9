//! Large buffers that a connection borrows only while it has bytes in hand, so that thousands of idle ones hold none.

use std::{cell::RefCell, sync::Once};

use super::frame::{FULL_BATCH_BYTES, MAX_BATCH_BYTES};
use crate::limits::MIB;

pub const SPARE_BYTES: usize = MAX_BATCH_BYTES;
/// One for reading and one for writing are enough, unless several connections are busy at once.
const KEPT: usize = 4;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// An empty buffer with room for [`SPARE_BYTES`].
pub fn take() -> Vec<u8> {
    SPARES.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(SPARE_BYTES))
}

/// Leaves `buffer` empty and without memory.
pub fn give_back(buffer: &mut Vec<u8>) {
    let mut buffer = std::mem::take(buffer);
    buffer.clear();
    SPARES.with_borrow_mut(|spares| {
        if spares.len() < KEPT && buffer.capacity() == SPARE_BYTES {
            spares.push(buffer);
        }
    });
}

/// Told the size of each batch. At the first full one, stops glibc from handing the top of its heap back to the kernel
/// and faulting it in again several times a window, which costs a bulk transfer 6%: once a large block has been freed,
/// it keeps up to twice that size (`M_MMAP_THRESHOLD` in mallopt(3)).
pub fn note_size(bytes: usize) {
    static KEEP_HEAP: Once = Once::new();
    if bytes >= FULL_BATCH_BYTES {
        KEEP_HEAP.call_once(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(2 * MIB))));
    }
}
