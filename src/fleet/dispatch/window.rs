//! How many clusters one request may have asked and not yet reported.
//!
//! Each of them may have the start of its answer in the root's memory, so the window counts against its user's budget.
//! It starts narrow, and doubles with each round trip while answers are small.

use crate::admission::Permit;

/// Outside the budget, so that no request waits for another.
const GUARANTEED: usize = 16;
pub const INITIAL: usize = 1024;
pub const WIDEST: usize = 16 * INITIAL;

/// What one outcome says of those to come.
#[derive(Clone, Copy)]
pub enum CongestionSignal {
    /// A small answer.
    Widen,
    /// A failure, which is small whatever the other answers are.
    Nothing,
    /// A large answer, a timeout or an overload. Asking more clusters would only make them wait longer.
    Narrow,
}

pub struct Window {
    concurrency: usize,
    /// One for each small answer since the window last narrowed.
    earned: usize,
    /// Covers the clusters that are running, beyond the guaranteed ones.
    permit: Permit,
}

impl Window {
    pub fn new(concurrency: usize, permit: Permit) -> Self {
        Self { concurrency: concurrency.clamp(1, WIDEST), earned: 0, permit }
    }

    /// How many to ask now. A wide window is refilled in batches, as each message carries a copy of the body.
    pub fn take(&mut self, running: usize, unasked: usize) -> usize {
        self.permit.shrink(self.permit.amount().saturating_sub(running.saturating_sub(GUARANTEED)));
        let size = (INITIAL + self.earned)
            .min(self.concurrency)
            .min(GUARANTEED + self.permit.amount() + self.permit.available());
        let room = size.saturating_sub(running).min(unasked).min(INITIAL);
        let count = if room >= (size / 16).min(unasked) { room } else { 0 };
        self.permit.grow_up_to((running + count).saturating_sub(GUARANTEED + self.permit.amount()));
        count
    }

    pub fn handle_outcome(&mut self, signal: CongestionSignal) {
        self.earned = match signal {
            CongestionSignal::Widen => self.earned + 1,
            CongestionSignal::Nothing => self.earned,
            CongestionSignal::Narrow => 0,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::{CongestionSignal::*, *};
    use crate::admission::{Budget, Owner};

    /// The clusters asked in each of `count` round trips, with many more still to ask.
    fn rounds(window: &mut Window, count: usize, signal: CongestionSignal) -> Vec<usize> {
        let round = |_| {
            let mut running = 0;
            while let more @ 1.. = window.take(running, usize::MAX) {
                running += more;
            }
            (0..running).for_each(|_| window.handle_outcome(signal));
            running
        };
        (0..count).map(round).collect()
    }

    #[test]
    fn it_widens_only_for_small_answers_and_within_its_users_share() {
        let budget = Budget::new("", WIDEST);
        let window = |user, concurrency| Window::new(concurrency, budget.empty_permit(&Owner::user(user)));
        assert_eq!(rounds(&mut window("ann", 3), 2, Widen), [3, 3]);
        assert_eq!(rounds(&mut window("ann", 1500), 3, Widen), [1024, 1500, 1500]);
        let mut first = window("ann", usize::MAX);
        assert_eq!(rounds(&mut first, 2, Nothing), [INITIAL, INITIAL]);
        assert_eq!(rounds(&mut first, 6, Widen), [1024, 2048, 4096, 8192, WIDEST, WIDEST]);
        assert_eq!(rounds(&mut window("ann", WIDEST), 1, Widen), [2 * GUARANTEED]);
        assert_eq!(rounds(&mut window("bob", WIDEST), 2, Widen), [1024, 2048]);
        assert_eq!(rounds(&mut first, 3, Narrow), [WIDEST, INITIAL, INITIAL]);

        first.take(1, 0);
        assert_eq!(budget.used(), 0, "a request that waits for its last cluster holds nothing");
    }
}
