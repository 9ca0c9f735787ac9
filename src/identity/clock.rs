//! The fleet's time: the root's signed word, carried forward by the monotonic clock.
//!
//! A site's own date is never used, so one that says 1970 works, and a step of it changes nothing.

use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use crate::message::SealKey;

/// How often the root signs the time.
pub const TIME_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// How long a site trusts its parent without word from the root.
const FRESH_FOR: Duration = Duration::from_secs(30 * 60);

/// This machine's date, as the time since the Unix epoch.
pub fn unix_now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// The monotonic clock. It is tokio's, so that a test can move it.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

#[derive(Serialize, Deserialize)]
pub(super) struct Time {
    pub serial: u64,
    pub unix_millis: u64,
    pub nonce: Option<u64>,
}

/// What a site learns from a genuine time that is news.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeNews {
    pub seal_key: Option<SealKey>,
    /// Whether it answers this process's nonce, and so cannot be a replay.
    pub is_confirmed: bool,
}

/// How recently a site has heard from the root.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Freshness {
    /// After this, the site's parent may have been removed without the site hearing of it.
    pub until: Instant,
    /// Whether the root has answered a nonce of this process, and no time since has cast doubt on that answer. Until
    /// then, any time that it was shown may be a replay.
    pub confirmed: bool,
}

pub struct FleetClock {
    /// A reading of the root's clock, and when it was taken.
    base: Option<(Duration, Instant)>,
    latest: Duration,
    freshness: Freshness,
}

impl FleetClock {
    pub fn new(now: Instant) -> Self {
        Self { base: None, latest: Duration::ZERO, freshness: Freshness { until: now + FRESH_FOR, confirmed: false } }
    }

    /// `None` until the root's time has been seen.
    pub fn read(&self, now: Instant) -> Option<Duration> {
        self.base.map(|(time, taken)| time.saturating_add(now.saturating_duration_since(taken)))
    }

    pub fn freshness(&self) -> Freshness {
        self.freshness
    }

    /// Takes a genuine time, and says what it tells if it was news.
    pub fn handle_time(&mut self, time: Duration, news: TimeNews, now: Instant) -> Option<TimeNews> {
        if news.is_confirmed {
            self.confirm(time, now);
        }
        (news.is_confirmed || self.observe(time, now)).then_some(news)
    }

    /// A time known to be current, which may also set the clock back.
    fn confirm(&mut self, time: Duration, now: Instant) {
        (self.base, self.latest) = (Some((time, now)), time);
        self.freshness = Freshness { until: now + FRESH_FOR, confirmed: true };
    }

    /// A time that came unasked. Says whether it was news.
    fn observe(&mut self, time: Duration, now: Instant) -> bool {
        if self.base.is_some() && time <= self.latest {
            // One this old is a replay, or the root's clock was set back. Only a nonce can tell which.
            self.freshness.confirmed &= self.latest - time <= FRESH_FOR;
            return false;
        }
        // Its age counts, not its arrival, or a parent could save times up and hand them out slowly.
        let age = self.read(now).unwrap_or_default().saturating_sub(time);
        if age.is_zero() {
            self.base = Some((time, now));
        }
        self.latest = time;
        if self.freshness.confirmed {
            self.freshness.until = self.freshness.until.max(now + FRESH_FOR.saturating_sub(age));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn saved_up_times_do_not_keep_a_site_fresh() {
        let start = Instant::now();
        let mut clock = FleetClock::new(start);
        clock.confirm(1000 * MINUTE, start);
        assert!(clock.observe(1010 * MINUTE, start + 29 * MINUTE));
        assert_eq!(clock.freshness().until, start + 40 * MINUTE);
        assert!(!clock.observe(1010 * MINUTE, start + 39 * MINUTE));
        assert_eq!(clock.read(start + 39 * MINUTE), Some(1039 * MINUTE));
    }

    #[test]
    fn only_an_answered_nonce_starts_the_clock_or_sets_it_back() {
        let start = Instant::now();
        let mut clock = FleetClock::new(start);
        clock.observe(9000 * MINUTE, start + 20 * MINUTE);
        assert_eq!(clock.freshness(), Freshness { until: start + FRESH_FOR, confirmed: false });
        clock.confirm(50 * MINUTE, start + 21 * MINUTE);
        assert_eq!(clock.read(start + 22 * MINUTE), Some(51 * MINUTE));

        for (time, is_confirmed) in [(30 * MINUTE, true), (10 * MINUTE, false)] {
            assert!(!clock.observe(time, start + 22 * MINUTE));
            assert_eq!(clock.freshness(), Freshness { until: start + 51 * MINUTE, confirmed: is_confirmed });
        }
        assert_eq!(clock.read(start + 22 * MINUTE), Some(51 * MINUTE));
    }
}
