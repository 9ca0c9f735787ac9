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

/// What one outcome says of those to come.
#[derive(Clone, Copy)]
pub enum Lesson {
    /// A small answer.
    Widen,
    /// A failure, which is small whatever the other answers are.
    Nothing,
    /// A large answer, or a sign of congestion. Asking more clusters would only make them wait longer.
    Narrow,
}

pub struct Window {
    own: usize,
    most_extra: usize,
    /// One for each small answer since the window last narrowed.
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

    pub fn handle_outcome(&mut self, lesson: Lesson, running: usize, unasked: usize) {
        self.earned = match lesson {
            // A straggler must not keep the shared room.
            _ if unasked == 0 => 0,
            Lesson::Widen => (self.earned + 1).min(self.most_extra),
            Lesson::Nothing => self.earned,
            Lesson::Narrow => 0,
        };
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

    /// The clusters asked in each of `count` round trips, with many more still to ask.
    fn rounds(window: &mut Window, count: usize, lesson: Lesson) -> Vec<usize> {
        let round = |_| {
            let mut running = 0;
            while let room @ 1.. = window.room(running, usize::MAX) {
                running += room;
            }
            (0..running).rev().for_each(|left| window.handle_outcome(lesson, left, usize::MAX));
            running
        };
        (0..count).map(round).collect()
    }

    #[test]
    fn it_widens_only_for_small_answers_and_within_what_all_share() {
        let spare = Spare::default();
        assert_eq!(rounds(&mut Window::new(3, &spare), 2, Lesson::Widen), [3, 3]);
        assert_eq!(rounds(&mut Window::new(1500, &spare), 3, Lesson::Widen), [1024, 1500, 1500]);
        let (mut first, mut second) = (Window::new(usize::MAX, &spare), Window::new(WIDEST, &spare));
        assert_eq!(rounds(&mut first, 2, Lesson::Nothing), [OWN, OWN]);
        assert_eq!(rounds(&mut first, 6, Lesson::Widen), [1024, 2048, 4096, 8192, WIDEST, WIDEST]);
        assert_eq!(rounds(&mut second, 2, Lesson::Widen), [OWN, OWN]);

        assert_eq!(rounds(&mut first, 3, Lesson::Narrow), [WIDEST, OWN, OWN]);
        assert_eq!(spare.0.available_permits(), WIDEST - OWN);
    }

    #[test]
    fn a_request_that_waits_for_its_last_cluster_holds_none_of_the_shared_room() {
        let spare = Spare::default();
        let mut window = Window::new(WIDEST, &spare);
        rounds(&mut window, 5, Lesson::Widen);
        assert_eq!(spare.0.available_permits(), 0);
        window.handle_outcome(Lesson::Widen, 1, 0);
        assert_eq!(spare.0.available_permits(), WIDEST - OWN);
    }
}
