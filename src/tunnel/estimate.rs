//! What a sender has measured of its link, and the window and the pace that follow from that.
//!
//! The model is BBR's: the highest recent delivery rate, and the shortest round trip. A round trip does not say in
//! which direction it queued, so the gains below are chosen to keep both queues short when both ends send bulk. The
//! tests in `mux/paced_tests.rs` show the effect of a change.

use std::time::Duration;

use super::Side;
use crate::limits::{KIB, MIB};

/// Two seconds at 64 kbit/s.
const INITIAL_WINDOW_BYTES: usize = 16 * KIB;
const MIN_WINDOW_BYTES: usize = 2 * KIB;
const MAX_WINDOW_BYTES: usize = 256 * MIB;
/// In bytes a second.
const MIN_PACE: f64 = 256.0;
/// A queue this short is always allowed, so that jitter and busy processes do not slow a short link down.
const JITTER: Duration = Duration::from_millis(100);
/// A shorter link is not paced. Its rate is mostly that of the processes at its ends, and swings with their load.
const LOCAL_ROUND_TRIP: Duration = Duration::from_millis(5);

/// The pace, as a multiple of the rate: while it is raised to look for more, while a queue is seen, and otherwise.
const RAISED_GAIN: f64 = 1.4;
const QUEUED_GAIN: f64 = 0.9;
const STEADY_GAIN: f64 = 1.03;
/// The pace is raised again at once when the rate has grown by this factor.
const GROWTH: f64 = 1.08;
/// How far the first flights may be extrapolated, as a shaper lets a short burst through at any rate.
const MAX_STARTUP_GAIN: f64 = 8.0;

/// In target round trips: how long answers may be late before the link counts as changed. It outlasts a raised pace at
/// each end, one after the other.
const LATE_ROUNDS: u32 = 4;
/// In target round trips: how long the shortest round trip is trusted without being seen again.
const STALE_ROUNDS: u32 = 100;

/// What the answer to one probe shows. Rates are in bytes a second.
pub struct Sample {
    pub round_trip: Duration,
    /// The bytes that were in flight when the probe left.
    pub in_flight: usize,
    /// Whether the sender had more, and was held back.
    pub was_limited: bool,
    /// Too high if a queue in the other direction shrank meanwhile.
    pub delivery_rate: f64,
    /// The delivery rate if that queue shrank as much as it can have.
    pub least_rate: f64,
    /// How fast the flight must have crossed the narrowest point, judging by how little it was delayed.
    pub burst_rate: f64,
}

pub struct Estimate {
    min_round_trip: Duration,
    min_seen_at: Duration,
    /// The highest rates of this cycle, and of the one before. Each cycle begins with a raised pace.
    max_rates: [f64; 2],
    cycle_started: Duration,
    /// In target round trips. The ends differ, as two that always raised their pace together would learn nothing.
    cycle_rounds: u32,
    raised_until: Duration,
    rate_when_raised: f64,
    /// Until the first queue is seen, nothing is paced, and the rate is extrapolated.
    is_starting: bool,
    is_queued: bool,
    late_since: Option<Duration>,
}

fn target_round_trip(min_round_trip: Duration) -> Duration {
    min_round_trip * 3 / 2 + JITTER
}

impl Estimate {
    pub fn new(side: Side, round_trip: Duration, now: Duration) -> Self {
        let rate = INITIAL_WINDOW_BYTES as f64 / target_round_trip(round_trip).as_secs_f64();
        Self {
            min_round_trip: round_trip,
            min_seen_at: now,
            max_rates: [rate, 0.0],
            cycle_started: now,
            cycle_rounds: if side == Side::Parent { 5 } else { 6 },
            raised_until: now,
            rate_when_raised: rate,
            is_starting: true,
            is_queued: false,
            late_since: None,
        }
    }

    pub fn min_round_trip(&self) -> Duration {
        self.min_round_trip
    }

    /// The round trip of a full window.
    pub fn target_round_trip(&self) -> Duration {
        target_round_trip(self.min_round_trip)
    }

    fn rate(&self) -> f64 {
        self.max_rates[0].max(self.max_rates[1])
    }

    /// The bytes that the link delivers in `time`.
    pub fn bytes_in(&self, time: Duration) -> usize {
        (self.rate() * time.as_secs_f64()).round() as usize
    }

    pub fn steady_window(&self) -> usize {
        self.bytes_in(self.target_round_trip()).clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES)
    }

    pub fn window(&self, now: Duration) -> usize {
        let steady = self.steady_window();
        if now < self.raised_until { steady + steady / 4 } else { steady }
    }

    /// How long the sender should take over `bytes`.
    pub fn pacing_time(&self, bytes: usize, now: Duration) -> Duration {
        let gain = match self.is_queued {
            _ if self.is_starting || self.min_round_trip < LOCAL_ROUND_TRIP => return Duration::ZERO,
            _ if now < self.raised_until => RAISED_GAIN,
            true => QUEUED_GAIN,
            false => STEADY_GAIN,
        };
        Duration::from_secs_f64(bytes as f64 / (self.rate() * gain).max(MIN_PACE))
    }

    /// Returns whether the round trip must be measured again on an empty link. A full link cannot tell a longer delay
    /// from a lower rate, and hides a shorter delay behind its own queue.
    pub fn handle_sample(&mut self, sample: &Sample, now: Duration) -> bool {
        self.min_round_trip = self.min_round_trip.min(sample.round_trip);
        // A sender that is held back may be looking at its own queue, however short the round trip seems.
        if !sample.was_limited && sample.round_trip <= self.min_round_trip * 9 / 8 + JITTER / 2 {
            self.min_seen_at = now;
        }
        self.is_queued = sample.round_trip > self.min_round_trip * 5 / 4 + JITTER / 2;
        // A sender with little to say learns only that the link is at least this fast.
        let shows_limit = sample.was_limited || (self.is_queued && sample.in_flight >= INITIAL_WINDOW_BYTES);
        self.is_starting &= !(self.is_queued && shows_limit);
        let rate = match self.is_starting && sample.in_flight >= INITIAL_WINDOW_BYTES * 3 / 4 {
            true => sample.burst_rate.clamp(sample.delivery_rate, sample.delivery_rate * MAX_STARTUP_GAIN),
            false => sample.delivery_rate.midpoint(sample.least_rate),
        };
        if !shows_limit {
            (self.max_rates[0], self.late_since) = (self.max_rates[0].max(rate), None);
            return false;
        }
        self.add_rate(rate, now);

        let target = self.target_round_trip();
        self.late_since = (sample.round_trip > target * 9 / 8).then(|| self.late_since.unwrap_or(now));
        if self.late_since.is_some_and(|since| now > since + target * LATE_ROUNDS) {
            self.max_rates = [sample.delivery_rate.min(self.rate()); 2];
            return true;
        }
        now > self.min_seen_at + target * STALE_ROUNDS
    }

    fn add_rate(&mut self, rate: f64, now: Duration) {
        let target = self.target_round_trip();
        let is_new_cycle = now >= self.cycle_started + target * self.cycle_rounds;
        if is_new_cycle {
            (self.max_rates, self.cycle_started) = ([0.0, self.max_rates[0]], now);
        }
        self.max_rates[0] = self.max_rates[0].max(rate);
        if is_new_cycle || self.rate() > self.rate_when_raised * GROWTH {
            (self.raised_until, self.rate_when_raised) = (now + target, self.rate());
        }
    }

    /// Takes a round trip that was measured on an empty link, even if it is longer than the shortest so far.
    pub fn reset_round_trip(&mut self, round_trip: Duration, now: Duration) {
        (self.min_round_trip, self.min_seen_at, self.late_since) = (round_trip, now, None);
        (self.cycle_started, self.raised_until, self.rate_when_raised) = (now, now, self.rate());
    }
}
