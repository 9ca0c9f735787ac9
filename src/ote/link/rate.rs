//! Limits the rate of messages on a plain link, by a token bucket. Answers to our own requests do not count.

use std::time::Duration;

use tokio::time::Instant;

use crate::message::{Code, Reason};

const MESSAGES_PER_SECOND: f64 = 1000.0;
/// Lets the largest subtree register all at once.
const BURST: f64 = 20_000.0;
/// A sender keeps to half the rate that its peer allows, because messages bunch up on their way.
const PACED_COST: f64 = 2.0;

pub(super) struct MessageRate {
    tokens: f64,
    at: Instant,
}

impl Default for MessageRate {
    fn default() -> Self {
        Self { tokens: BURST, at: Instant::now() }
    }
}

impl MessageRate {
    fn take(&mut self, cost: f64, now: Instant) {
        let earned = (now - std::mem::replace(&mut self.at, now)).as_secs_f64() * MESSAGES_PER_SECOND;
        self.tokens = (self.tokens + earned).min(self.tokens.max(BURST)) - cost;
    }

    fn give(&mut self, more: f64) {
        self.tokens = (self.tokens + more).min(10.0 * BURST);
    }

    /// Counts one message. An error ends the link.
    pub fn count(&mut self, now: Instant) -> Result<(), Reason> {
        self.take(1.0, now);
        let flood = || format!("the plain peer flooded the link with over {MESSAGES_PER_SECOND} messages a second");
        if self.tokens < 0.0 { Err(Reason::new(Code::OVERLOADED, flood())) } else { Ok(()) }
    }

    pub fn expect_answers(&mut self, answers: usize) {
        self.give(answers as f64);
    }
}

/// Slows what a relay passes up to the rate that its parent allows, so that a child's flood cannot end the relay's link.
#[derive(Default)]
pub struct Pacer(MessageRate);

impl Pacer {
    /// How long one more message must wait.
    pub fn delay(&mut self, now: Instant) -> Duration {
        self.0.take(PACED_COST, now);
        Duration::from_secs_f64(self.0.tokens.min(0.0).abs() / MESSAGES_PER_SECOND)
    }

    pub fn expect_answers(&mut self, answers: usize) {
        self.0.give(answers as f64 * PACED_COST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paced_flood_never_ends_the_link_and_answers_do_not_wait() {
        let (mut pacer, mut paced, mut unpaced) = (Pacer::default(), MessageRate::default(), MessageRate::default());
        let start = Instant::now();
        assert!((0..100_000).any(|_| unpaced.count(start).is_err()));
        let mut now = start;
        for _ in 0..100_000 {
            now += pacer.delay(now);
            paced.count(now).unwrap();
        }
        assert_eq!((now - start).as_secs_f64().round(), 180.0);
        pacer.expect_answers(5001);
        paced.expect_answers(5001);
        assert!((0..5000).all(|_| pacer.delay(now).is_zero() && paced.count(now).is_ok()));
    }
}
