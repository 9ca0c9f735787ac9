//! How many clusters one request may have asked and not yet reported.
//!
//! Each of them may have the start of its answer in the root's memory, so a request has only a narrow window of its
//! own. That alone would cost a large fleet a hundred round trips. While answers are small, the window doubles with
//! each round trip, out of room that all requests share and that none waits for.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub const OWN: usize = 1024;
pub const WIDEST: usize = 16 * OWN;

pub struct Spare(Arc<Semaphore>);

impl Default for Spare {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(WIDEST - OWN)))
    }
}

pub struct Window {
    own: usize,
    most_extra: usize,
    /// One for each outcome since the last large answer.
    earned: usize,
    borrowed: OwnedSemaphorePermit,
}

impl Window {
    pub fn new(concurrency: usize, spare: &Spare) -> Self {
        let own = concurrency.clamp(1, OWN);
        let borrowed = spare.0.clone().try_acquire_many_owned(0).expect("it is never closed");
        Self { own, most_extra: concurrency.saturating_sub(own), earned: 0, borrowed }
    }

    /// How many to ask now. A wide window is refilled in batches, as each message carries a copy of the body.
    pub fn room(&self, running: usize, unasked: usize) -> usize {
        let size = self.own + self.earned.min(self.borrowed.num_permits());
        let room = size.saturating_sub(running).min(unasked).min(OWN);
        if room >= (size / 16).min(unasked) { room } else { 0 }
    }

    /// Large answers take turns, so asking more clusters would only make them wait longer.
    pub fn handle_outcome(&mut self, was_large: bool, running: usize) {
        self.earned = if was_large { 0 } else { (self.earned + 1).min(self.most_extra) };
        let (held, wanted) = (self.borrowed.num_permits(), self.earned.max(running.saturating_sub(self.own)));
        if held > wanted {
            drop(self.borrowed.split(held - wanted));
        } else if held < wanted
            && let Ok(more) = self.borrowed.semaphore().clone().try_acquire_owned()
        {
            self.borrowed.merge(more);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The clusters asked in each round trip.
    fn rounds(window: &mut Window, mut unasked: usize, is_large: bool) -> Vec<usize> {
        let mut rounds = Vec::new();
        while unasked > 0 {
            let mut running = 0;
            while let room @ 1.. = window.room(running, unasked) {
                (running, unasked) = (running + room, unasked - room);
            }
            rounds.push(running);
            (0..running).rev().for_each(|left| window.handle_outcome(is_large, left));
        }
        rounds
    }

    #[test]
    fn it_widens_only_for_small_answers_and_within_what_all_share() {
        let spare = Spare::default();
        assert_eq!(rounds(&mut Window::new(3, &spare), 7, false), [3, 3, 1]);
        assert_eq!(rounds(&mut Window::new(1500, &spare), 4024, false), [1024, 1500, 1500]);
        let (mut first, mut second) = (Window::new(usize::MAX, &spare), Window::new(WIDEST, &spare));
        assert_eq!(rounds(&mut first, 48_128, false), [1024, 2048, 4096, 8192, WIDEST, WIDEST]);
        assert_eq!(rounds(&mut second, 2048, false), [OWN, OWN]);

        assert_eq!(rounds(&mut first, WIDEST + 2048, true), [WIDEST, OWN, OWN]);
        assert_eq!(spare.0.available_permits(), WIDEST - OWN);
    }
}
