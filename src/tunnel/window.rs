//! Credit-based flow control for one direction of one flow: the receiver's window, and the sender's.
//!
//! Every flow keeps its initial window, so none can be starved. A window grows beyond that only while its sender is
//! blocked and its reader keeps up, which shows that the round trip is the bottleneck. A window larger than the round
//! trip needs would only lengthen the queue in front of other flows, so the round trip also caps it.

use std::time::Duration;

use super::{
    budget::WindowPermit,
    frame::{FlowId, Frame, violation},
};
use crate::{
    limits::{KIB, MIB},
    message::Reason,
};

/// What a window grows to first. This step may use the last of its owner's budget.
const FIRST_STEP_BYTES: usize = 128 * KIB;
/// Later steps leave this much of the owner's budget for first steps, as large windows may stall while they are full.
const FIRST_STEP_RESERVE_BYTES: usize = 2 * MIB;
/// Twice what fills 50 Mbit/s at 600 ms.
const MAX_WINDOW_BYTES: usize = 8 * MIB;
/// On a link with only bulk transfers: 10 Gbit/s, which is more than one core can encrypt and send. The minimum covers
/// the time that the processes at both ends need, however short the round trip is.
const BULK_CAP: WindowCap = WindowCap { min_bytes: MIB, bytes_per_microsecond: 1250 };
/// While other flows exchange small messages, each of which waits behind the bulk in flight: 2 Gbit/s.
const INTERACTIVE_CAP: WindowCap = WindowCap { min_bytes: 32 * KIB, bytes_per_microsecond: 250 };

/// Caps a window at the product of a rate and the round trip.
struct WindowCap {
    min_bytes: usize,
    bytes_per_microsecond: u128,
}

/// What a window needs to know of its link.
#[derive(Clone, Copy, Default)]
pub struct LinkConditions {
    /// The time since the link began.
    pub now: Duration,
    /// Whether a flow that is no bulk transfer has received bytes lately.
    pub is_interactive: bool,
}

pub struct ReceiveWindow {
    initial: usize,
    /// The rest of the window's size.
    permit: WindowPermit,
    /// What the peer may still send.
    peer_credit: usize,
    /// What has arrived and has not left the process.
    unread: usize,
    /// Bytes to come before the peer can have seen the last growth. Until then its `Blocked` frames are out of date.
    until_growth_seen: usize,
    is_peer_blocked: bool,
    finished: bool,
    /// A round trip that is being measured: when credit was sent, and the bytes to come until the peer spends it.
    round_trip_probe: Option<(Duration, usize)>,
    shortest_round_trip: Duration,
    /// `Blocked` frames since the flow was last idle.
    times_blocked: u8,
}

impl ReceiveWindow {
    pub fn new(initial: usize, permit: WindowPermit) -> Self {
        Self {
            initial,
            permit,
            peer_credit: initial,
            unread: 0,
            until_growth_seen: 0,
            is_peer_blocked: false,
            finished: false,
            round_trip_probe: None,
            shortest_round_trip: Duration::MAX,
            times_blocked: 0,
        }
    }

    fn size(&self) -> usize {
        self.initial + self.permit.bytes()
    }

    /// The part of the window that holds no bytes and that the peer has no credit for.
    fn ungranted(&self) -> usize {
        self.size().saturating_sub(self.peer_credit + self.unread)
    }

    pub fn unread(&self) -> usize {
        self.unread
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether it has its initial size, and the peer wants no more.
    pub fn is_at_rest(&self) -> bool {
        self.permit.bytes() == 0 && !self.is_peer_blocked
    }

    /// Being blocked once is no sign of a bulk transfer, as most responses outgrow the initial window.
    pub fn is_bulk(&self) -> bool {
        self.times_blocked > 1
    }

    fn cap(&self, conditions: LinkConditions) -> usize {
        let WindowCap { min_bytes, bytes_per_microsecond } =
            if conditions.is_interactive && self.is_bulk() { INTERACTIVE_CAP } else { BULK_CAP };
        let usable = self.shortest_round_trip.as_micros() * bytes_per_microsecond;
        usable.clamp(min_bytes as u128, MAX_WINDOW_BYTES as u128) as usize
    }

    pub fn receive(&mut self, bytes: usize) -> Result<(), Reason> {
        self.peer_credit =
            self.peer_credit.checked_sub(bytes).ok_or_else(|| violation("it sent more than its credit"))?;
        self.unread += bytes;
        self.until_growth_seen = self.until_growth_seen.saturating_sub(bytes);
        self.round_trip_probe = self.round_trip_probe.map(|(since, left)| (since, left.saturating_sub(bytes)));
        // Bytes right after a `Blocked` frame show that the link never went idle, so a larger window would not help.
        self.is_peer_blocked = false;
        Ok(())
    }

    /// Notes that `bytes` have left the process.
    pub fn consume(&mut self, bytes: usize) {
        self.unread = self.unread.saturating_sub(bytes);
    }

    pub fn handle_blocked(&mut self) {
        self.is_peer_blocked |= self.until_growth_seen == 0;
        self.times_blocked = self.times_blocked.saturating_add(1);
    }

    pub fn handle_yield(&mut self, bytes: usize) -> Result<(), Reason> {
        let rest = self.peer_credit.checked_sub(bytes);
        self.peer_credit = rest.ok_or_else(|| violation("it gave back credit that it lacks"))?;
        self.permit.shrink(self.ungranted());
        (self.is_peer_blocked, self.until_growth_seen, self.times_blocked) = (false, 0, 0);
        Ok(())
    }

    pub fn finish(&mut self) {
        (self.finished, self.peer_credit) = (true, 0);
    }

    /// Gives up the window's budget, and returns the part that covers the unread bytes.
    pub fn release(&mut self) -> WindowPermit {
        self.permit.split(usize::MAX).split(self.unread.saturating_sub(self.initial))
    }

    /// Credit goes out a quarter of the window at a time, so that it costs few frames.
    pub fn write_credit(&mut self, flow: FlowId, conditions: LinkConditions, batch: &mut Vec<u8>) {
        if self.finished {
            return self.permit.shrink(self.ungranted());
        }
        if let Some((since, _)) = self.round_trip_probe.take_if(|(_, left)| *left == 0) {
            self.shortest_round_trip = self.shortest_round_trip.min(conditions.now.saturating_sub(since));
        }
        let cap = self.cap(conditions);
        if let excess @ 1.. = self.size().saturating_sub(cap) {
            self.permit.shrink(excess.min(self.ungranted()));
        }
        if self.is_peer_blocked && self.unread == 0 {
            self.grow(cap);
        }
        let credit = self.ungranted();
        if credit >= self.size() / 4 {
            self.round_trip_probe.get_or_insert((conditions.now, self.peer_credit + 1));
            self.peer_credit += credit;
            Frame::Credit(flow, credit as u32).write(batch);
        }
    }

    fn grow(&mut self, cap: usize) {
        let size = self.size();
        let step = if size < FIRST_STEP_BYTES {
            FIRST_STEP_BYTES.min(cap).saturating_sub(size)
        } else {
            // No window holds more than it leaves for its owner's other windows.
            let available = self.permit.available();
            let fair = available.saturating_sub(self.permit.bytes()) / 2;
            (size * 4).min(cap).saturating_sub(size).min(fair).min(available.saturating_sub(FIRST_STEP_RESERVE_BYTES))
        };
        self.permit.grow_up_to(step);
        (self.is_peer_blocked, self.until_growth_seen) = (false, self.peer_credit + 1);
    }
}

pub struct SendWindow {
    initial: usize,
    credit: usize,
    sent_blocked: bool,
    used_since_sweep: bool,
    is_idle: bool,
}

impl SendWindow {
    pub fn new(initial: usize) -> Self {
        Self { initial, credit: initial, sent_blocked: false, used_since_sweep: false, is_idle: false }
    }

    pub fn credit(&self) -> usize {
        self.credit
    }

    pub fn grant(&mut self, bytes: usize) -> Result<(), Reason> {
        self.credit = self.credit.saturating_add(bytes);
        (self.sent_blocked, self.used_since_sweep) = (false, true);
        if self.credit > i32::MAX as usize {
            return Err(violation("it gave more credit than any window holds"));
        }
        Ok(())
    }

    pub fn spend(&mut self, bytes: usize) {
        self.credit -= bytes;
        (self.used_since_sweep, self.is_idle) = (true, false);
    }

    pub fn write_blocked(&mut self, flow: FlowId, batch: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.sent_blocked, true) {
            Frame::Blocked(flow).write(batch);
        }
    }

    /// Notes whether the flow has been idle since the last sweep. Returns whether it has more than its initial credit.
    pub fn sweep(&mut self) -> bool {
        self.is_idle = !std::mem::take(&mut self.used_since_sweep);
        self.credit > self.initial
    }

    pub fn write_yield(&mut self, flow: FlowId, batch: &mut Vec<u8>) {
        if std::mem::take(&mut self.is_idle) && self.credit > self.initial {
            Frame::Yield(flow, (self.credit - self.initial) as u32).write(batch);
            self.credit = self.initial;
        }
    }
}
