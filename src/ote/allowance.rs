//! How many messages a plain link carries. Answers that were asked for come on top.

use std::time::Duration;

use tokio::time::Instant;

use crate::message::{Code, Reason};

const MESSAGES_PER_SECOND: f64 = 1000.0;
/// More than a whole subtree that registers at once.
const BURST: f64 = 20_000.0;
/// A sender keeps to half of its allowance, as messages bunch up on their way.
const PACED_COST: f64 = 2.0;

/// How many more messages the peer may send.
pub(super) struct Allowance {
    left: f64,
    at: Instant,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { left: BURST, at: Instant::now() }
    }
}

impl Allowance {
    fn take(&mut self, cost: f64, now: Instant) {
        let earned = (now - std::mem::replace(&mut self.at, now)).as_secs_f64() * MESSAGES_PER_SECOND;
        self.left = (self.left + earned).min(self.left.max(BURST)) - cost;
    }

    fn give(&mut self, more: f64) {
        self.left = (self.left + more).min(10.0 * BURST);
    }

    pub fn spend(&mut self, now: Instant) -> Result<(), Reason> {
        self.take(1.0, now);
        let flood = || format!("the plain peer flooded the link with over {MESSAGES_PER_SECOND} messages a second");
        if self.left < 0.0 { Err(Reason::new(Code::OVERLOADED, flood())) } else { Ok(()) }
    }

    pub fn expect(&mut self, answers: usize) {
        self.give(answers as f64);
    }
}

/// Keeps what a relay passes up within its own allowance, so that a child's flood does not end the relay's link.
#[derive(Default)]
pub struct Pacer(Allowance);

impl Pacer {
    /// How long one more message must wait.
    pub fn delay(&mut self, now: Instant) -> Duration {
        self.0.take(PACED_COST, now);
        Duration::from_secs_f64(self.0.left.min(0.0).abs() / MESSAGES_PER_SECOND)
    }

    pub fn expect(&mut self, answers: usize) {
        self.0.give(answers as f64 * PACED_COST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paced_flood_never_ends_the_link_and_answers_do_not_wait() {
        let (mut pacer, mut paced, mut unpaced) = (Pacer::default(), Allowance::default(), Allowance::default());
        let start = Instant::now();
        assert!((0..100_000).any(|_| unpaced.spend(start).is_err()));
        let mut now = start;
        for _ in 0..100_000 {
            now += pacer.delay(now);
            paced.spend(now).unwrap();
        }
        assert_eq!((now - start).as_secs_f64().round(), 180.0);
        pacer.expect(5001);
        paced.expect(5001);
        assert!((0..5000).all(|_| pacer.delay(now).is_zero() && paced.spend(now).is_ok()));
    }
}
