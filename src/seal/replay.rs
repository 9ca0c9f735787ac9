//! Remembers which numbered messages have come, so that each is taken once in whatever order they arrive.
//!
//! It keeps the gaps and not a bitmap of the latest numbers, as one long message may be overtaken by any number of
//! short ones.

use std::{collections::VecDeque, ops::Range};

use super::Rejection;

/// Each message that is lost or cancelled leaves a gap. Past this many, the oldest is given up.
const MAX_GAPS: usize = 1024;

#[derive(Default)]
pub struct ReplayWindow {
    /// Below this, it is no longer known which numbers have come.
    floor: u64,
    /// Above every number that has come.
    next: u64,
    /// The numbers below `next` that have not, in order.
    gaps: VecDeque<Range<u64>>,
}

impl ReplayWindow {
    /// Takes no number below `next`.
    pub fn starting_at(next: u64) -> Self {
        Self { floor: next, next, gaps: VecDeque::new() }
    }

    pub fn next(&self) -> u64 {
        self.next
    }

    /// Call it only for a message that has proved genuine.
    pub fn accept(&mut self, number: u64) -> Result<(), Rejection> {
        let after = number.checked_add(1).ok_or(Rejection::Replayed)?;
        if number < self.floor {
            return Err(Rejection::Expired);
        }
        let (at, gap) = if number >= self.next {
            (self.gaps.len(), std::mem::replace(&mut self.next, after)..after)
        } else {
            let at = self.gaps.partition_point(|gap| gap.end <= number);
            let is_open = self.gaps.get(at).is_some_and(|gap| gap.contains(&number));
            (at, is_open.then(|| self.gaps.remove(at)).flatten().ok_or(Rejection::Replayed)?)
        };
        for rest in [after..gap.end, gap.start..number].into_iter().filter(|rest| !rest.is_empty()) {
            self.gaps.insert(at, rest);
        }
        if self.gaps.len() > MAX_GAPS {
            self.floor = self.gaps.pop_front().map_or(self.floor, |oldest| oldest.end);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_of_all_that_came() {
        for seed in 0..200 {
            let (mut random, mut window) = (fastrand::Rng::with_seed(seed), ReplayWindow::default());
            let mut seen = BTreeSet::new();
            for _ in 0..300 {
                let number = random.u64(..200);
                assert_eq!(window.accept(number).is_ok(), seen.insert(number), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_slow_message_outlasts_any_number_of_others_but_not_endless_losses() {
        let mut window = ReplayWindow::default();
        assert!((2..100_000).all(|number| window.accept(number).is_ok()));
        assert_eq!(window.accept(0), Ok(()));
        assert!((0..MAX_GAPS as u64).all(|lost| window.accept(100_001 + 2 * lost).is_ok()));
        assert_eq!((window.accept(1), window.accept(100_000)), (Err(Rejection::Expired), Ok(())));
        assert_eq!(window.accept(u64::MAX), Err(Rejection::Replayed));
    }
}
