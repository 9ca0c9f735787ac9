//! Bounds on the bytes that a link, and the whole process, may be made to hold.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use crate::{
    limits::MIB,
    message::{Code, Reason},
};

const LINK_WINDOW_BYTES: usize = 16 * MIB;
const PROCESS_WINDOW_BYTES: usize = 256 * MIB;
const PROCESS_REQUEST_BYTES: usize = 256 * MIB;

/// What all windows together may grow by.
static WINDOWS: Pool = Pool::new(PROCESS_WINDOW_BYTES);
/// Apart from the windows, so that stalled streams cannot keep requests out.
static REQUESTS: Pool = Pool::new(PROCESS_REQUEST_BYTES);

/// What all windows together have borrowed.
pub fn window_bytes() -> usize {
    PROCESS_WINDOW_BYTES - WINDOWS.free()
}

pub struct Pool(AtomicUsize);

impl Pool {
    const fn new(bytes: usize) -> Self {
        Self(AtomicUsize::new(bytes))
    }

    pub fn for_link() -> Arc<Self> {
        Arc::new(Self::new(LINK_WINDOW_BYTES))
    }

    /// One link's worth for all the links of `owner`, who could otherwise open enough to take the process's.
    ///
    /// It lasts while any window has a loan from it, so closing the links and opening others gains nothing.
    pub fn of(owner: &str) -> Arc<Self> {
        static OWNED: Mutex<BTreeMap<String, Weak<Pool>>> = Mutex::new(BTreeMap::new());
        let mut owned = OWNED.lock();
        owned.get(owner).and_then(Weak::upgrade).unwrap_or_else(|| {
            let pool = Self::for_link();
            owned.retain(|_, pool| pool.strong_count() > 0);
            owned.insert(owner.to_owned(), Arc::downgrade(&pool));
            pool
        })
    }

    pub fn free(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn take_up_to(&self, bytes: usize) -> usize {
        let (Ok(free) | Err(free)) = self.0.fetch_update(Relaxed, Relaxed, |free| Some(free.saturating_sub(bytes)));
        free.min(bytes)
    }

    fn give(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }
}

/// What one window has borrowed from its link and from the process.
pub struct Lease {
    link: Arc<Pool>,
    bytes: usize,
}

impl Lease {
    pub fn new(link: Arc<Pool>) -> Self {
        Self { link, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn available(&self) -> usize {
        self.link.free().min(WINDOWS.free())
    }

    pub fn grow(&mut self, wanted: usize) {
        let from_link = self.link.take_up_to(wanted);
        let granted = WINDOWS.take_up_to(from_link);
        self.link.give(from_link - granted);
        self.bytes += granted;
    }

    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        self.link.give(bytes);
        WINDOWS.give(bytes);
    }

    /// Moves the loan to a new owner.
    pub fn take(&mut self) -> Self {
        Self { link: self.link.clone(), bytes: std::mem::take(&mut self.bytes) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

/// Room for one request, however many links it waits for, as they share its bytes.
pub struct Reservation(usize);

impl Reservation {
    pub fn new(bytes: usize) -> Result<Self, Reason> {
        let taken = Self(REQUESTS.take_up_to(bytes));
        if taken.0 == bytes {
            return Ok(taken);
        }
        let limit = PROCESS_REQUEST_BYTES / MIB;
        Err(Reason::new(
            Code::OVERLOADED,
            format!("a cluster on the way already holds {limit} MiB of requests; try later"),
        ))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        REQUESTS.give(self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_links_of_one_owner_share_a_pool_until_its_last_loan_is_back() {
        let mut lease = Lease::new(Pool::of("ann"));
        lease.grow(MIB);
        assert_eq!(["ann", "bob"].map(|owner| LINK_WINDOW_BYTES - Pool::of(owner).free()), [MIB, 0]);
        let pool = Pool::of("ann");
        drop(lease);
        assert_eq!(pool.free(), LINK_WINDOW_BYTES);
    }
}
