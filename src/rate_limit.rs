//! Limits how often something that strangers or a whole fleet can cause is written down.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct RateLimiter<const PER_MINUTE: u32> {
    period: Option<(Instant, u32)>,
}

impl<const PER_MINUTE: u32> RateLimiter<PER_MINUTE> {
    /// Whether there is room for one more of `what`. Warns once in each minute that has none left.
    pub fn take(&mut self, what: &'static str, now: Instant) -> bool {
        let taken = self.count(now);
        if taken == PER_MINUTE {
            tracing::warn!(what, limit = PER_MINUTE, "too many in a minute; the rest are only counted in the metrics");
        }
        taken < PER_MINUTE
    }

    /// As `take`, for what only repeats itself, so that nothing is lost.
    pub fn allows(&mut self, now: Instant) -> bool {
        self.count(now) < PER_MINUTE
    }

    /// How many came before this one in its minute.
    fn count(&mut self, now: Instant) -> u32 {
        let current = self.period.filter(|(start, _)| now.duration_since(*start) < PERIOD);
        let (start, taken) = current.unwrap_or((now, 0));
        self.period = Some((start, taken.saturating_add(1)));
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_rate_limiter_returns_after_a_minute() {
        let (mut rate_limiter, start) = (RateLimiter::<2>::default(), Instant::now());
        let taken =
            [0, 1, 2, 59, 60, 61, 62].map(|second| rate_limiter.take("tests", start + Duration::from_secs(second)));
        assert_eq!(taken, [true, true, false, false, true, true, false]);
    }
}
