//! Tells a quiet link from a dead one, with as few bytes as that takes.
//!
//! Only the child probes an idle link. Any byte shows that the peer is alive, so a slow link that is busy is never taken for dead.

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Side, frame::Frame};

pub const HEARTBEAT_RANGE: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);
/// Most traffic draws a reply within this time, which saves the probe.
const REPLY_WAIT: Duration = Duration::from_secs(1);

/// The interval that a parent gives to its new links down. It may change while the parent runs.
#[derive(Clone)]
pub struct SharedHeartbeat(Arc<Mutex<Duration>>);

impl From<Duration> for SharedHeartbeat {
    fn from(interval: Duration) -> Self {
        Self(Arc::new(Mutex::new(interval)))
    }
}

impl SharedHeartbeat {
    pub fn get(&self) -> Duration {
        *self.0.lock()
    }

    pub fn set(&self, interval: Duration) {
        *self.0.lock() = interval;
    }
}

pub struct Heartbeat {
    side: Side,
    interval: Duration,
    last_received: Instant,
    last_sent: Instant,
    /// When this side first sent traffic since it last received anything.
    waiting_since: Option<Instant>,
    probed: Option<Instant>,
    ping_due: bool,
    pong_due: bool,
}

impl Heartbeat {
    pub fn new(side: Side, interval: Duration, now: Instant) -> Self {
        Self {
            side,
            interval,
            last_received: now,
            last_sent: now,
            waiting_since: None,
            probed: None,
            ping_due: false,
            pong_due: false,
        }
    }

    pub fn handle_received(&mut self, now: Instant) {
        (self.last_received, self.waiting_since, self.probed, self.ping_due) = (now, None, None, false);
        // The peer's `Ping` may be queued behind the bytes that are arriving, so it is answered in advance.
        self.pong_due |= now >= self.last_sent + self.interval / 3;
    }

    pub fn handle_ping(&mut self) {
        self.pong_due = true;
    }

    /// Call for each batch that holds more than heartbeat frames. `is_last` says that the link is idle after it.
    pub fn handle_traffic(&mut self, now: Instant, is_last: bool) {
        self.last_sent = now;
        // An answer draws no reply, so a probe after each would double a request's packets, on a link just seen alive.
        let is_prompt_answer = self.side == Side::Child && is_last && now < self.last_received + self.reply_wait();
        if !is_prompt_answer {
            self.waiting_since.get_or_insert(now);
        }
    }

    fn reply_wait(&self) -> Duration {
        REPLY_WAIT.min(self.interval / 4)
    }

    pub fn poll_frame(&mut self, now: Instant) -> Option<Frame> {
        let frame = match (std::mem::take(&mut self.ping_due), std::mem::take(&mut self.pong_due)) {
            (true, _) => Frame::Ping,
            (_, true) => Frame::Pong,
            _ => return None,
        };
        self.last_sent = now;
        Some(frame)
    }

    fn probe_at(&self) -> Option<Instant> {
        let for_traffic = self.waiting_since.map(|since| since + self.reply_wait());
        let for_quiet = (self.side == Side::Child).then(|| self.last_received + self.interval);
        for_traffic.into_iter().chain(for_quiet).min().filter(|_| self.probed.is_none())
    }

    /// A child counts from its own probe, so that after a pause it probes before it declares the link dead.
    fn dead_at(&self) -> Option<Instant> {
        let childs_probe = (self.side == Side::Parent).then(|| self.last_received + self.interval);
        self.probed.into_iter().chain(childs_probe).min().map(|probed| probed + self.interval * 2 / 3)
    }

    pub fn poll_deadline(&self) -> Option<Instant> {
        self.probe_at().into_iter().chain(self.dead_at()).min()
    }

    /// Fails with the length of the silence once the link is dead.
    pub fn handle_deadline(&mut self, now: Instant) -> Result<(), Duration> {
        if self.dead_at().is_some_and(|at| at <= now) {
            return Err(now - self.last_received);
        }
        if self.probe_at().is_some_and(|at| at <= now) {
            (self.probed, self.ping_due) = (Some(now), true);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The seconds at which a link that hears nothing probes, and at which it dies. `traffic` is the second at which it
    /// sends a batch, and whether that is its last.
    fn silence(side: Side, traffic: Option<(u32, bool)>) -> (Vec<u64>, u64) {
        let start = Instant::now();
        let (mut heartbeat, mut probes) = (Heartbeat::new(side, 15 * SECOND, start), Vec::new());
        if let Some((second, is_last)) = traffic {
            heartbeat.handle_traffic(start + second * SECOND, is_last);
        }
        loop {
            let now = heartbeat.poll_deadline().unwrap();
            if heartbeat.handle_deadline(now).is_err() {
                return (probes, (now - start).as_secs());
            }
            probes.extend(heartbeat.poll_frame(now).map(|_| (now - start).as_secs()));
        }
    }

    #[test]
    fn only_the_child_probes_an_idle_link_and_either_end_probes_for_its_traffic() {
        assert_eq!(silence(Side::Child, None), (vec![15], 25));
        assert_eq!(silence(Side::Parent, None), (vec![], 25));
        assert_eq!(silence(Side::Child, Some((0, false))), (vec![1], 11));
        assert_eq!(silence(Side::Parent, Some((0, true))), (vec![1], 11));
    }

    #[test]
    fn a_prompt_answer_draws_no_probe_but_a_late_one_does() {
        assert_eq!(silence(Side::Child, Some((0, true))), (vec![15], 25));
        assert_eq!(silence(Side::Child, Some((1, true))), (vec![2], 12));
    }

    #[test]
    fn a_side_that_only_receives_still_sends_but_a_prompt_pong_draws_nothing() {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(Side::Child, 15 * SECOND, start);
        heartbeat.handle_received(start + SECOND);
        assert_eq!(heartbeat.poll_frame(start + SECOND), None);
        heartbeat.handle_received(start + 5 * SECOND);
        assert_eq!(heartbeat.poll_frame(start + 5 * SECOND), Some(Frame::Pong));
    }
}
