//! Credit for one direction of one flow: the receiver's window, and the sender's allowance.
//!
//! Every flow may always have its floor in flight, so none can be starved. Above the floor a window grows only while
//! its sender waits and its reader keeps up, which is the sign that the round trip is what holds it back. A window
//! that is larger than its round trip needs only lengthens the queue in front of other flows, so that caps it too.

use std::time::Duration;

use super::{
    budget::Lease,
    frame::{FlowId, Frame, violation},
};
use crate::{
    limits::{KIB, MIB},
    message::Reason,
};

/// The first step above the floor, which a window may take out of the last of the budget.
const MODEST_WINDOW_BYTES: usize = 128 * KIB;
/// Twice what fills 50 Mbit/s at 600 ms.
const MAX_WINDOW_BYTES: usize = 8 * MIB;
/// However short its round trip is, a window may hold this much, as the processes at both ends need time too; and it
/// may fill 10 Gbit/s, which is more than one core can encrypt and send.
const ALONE: Ceiling = Ceiling { least_bytes: MIB, bytes_per_microsecond: 1250 };
/// While other flows exchange small messages, each of which waits behind what this one has in flight. 2 Gbit/s.
const SHARING: Ceiling = Ceiling { least_bytes: 32 * KIB, bytes_per_microsecond: 250 };
/// Kept from large windows, whose readers may stall with them full.
const RESERVE_BYTES: usize = 2 * MIB;

struct Ceiling {
    least_bytes: usize,
    bytes_per_microsecond: u128,
}

/// What a window needs to know of its link.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// Since the link began.
    pub time: Duration,
    /// Whether a flow that is not bulk has had bytes lately.
    pub is_shared: bool,
}

pub struct Window {
    floor: usize,
    lease: Lease,
    /// What the peer may still send.
    allowed: usize,
    /// What has arrived and has not left the process.
    unread: usize,
    /// Bytes to come before the peer can have seen the last growth. Until then its complaints are old ones.
    unproven: usize,
    wanted: bool,
    finished: bool,
    /// When some credit was given, and the bytes to come until the peer has begun to spend it.
    timing: Option<(Duration, usize)>,
    shortest_round_trip: Duration,
    /// Times that more was wanted since the flow was last idle.
    complaints: u8,
}

impl Window {
    pub fn new(floor: usize, lease: Lease) -> Self {
        Self {
            floor,
            lease,
            allowed: floor,
            unread: 0,
            unproven: 0,
            wanted: false,
            finished: false,
            timing: None,
            shortest_round_trip: Duration::MAX,
            complaints: 0,
        }
    }

    fn size(&self) -> usize {
        self.floor + self.lease.bytes()
    }

    fn owed(&self) -> usize {
        self.size().saturating_sub(self.allowed + self.unread)
    }

    pub fn unread(&self) -> usize {
        self.unread
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// The first step above the floor is no sign of it, as most replies need that.
    pub fn is_bulk(&self) -> bool {
        self.complaints > 1
    }

    fn ceiling(&self, now: Moment) -> usize {
        let Ceiling { least_bytes, bytes_per_microsecond } =
            if now.is_shared && self.is_bulk() { SHARING } else { ALONE };
        let usable = self.shortest_round_trip.as_micros() * bytes_per_microsecond;
        usable.clamp(least_bytes as u128, MAX_WINDOW_BYTES as u128) as usize
    }

    pub fn receive(&mut self, bytes: usize) -> Result<(), Reason> {
        self.allowed = self.allowed.checked_sub(bytes).ok_or_else(|| violation("it sent more than its credit"))?;
        self.unread += bytes;
        self.unproven = self.unproven.saturating_sub(bytes);
        self.timing = self.timing.map(|(since, left)| (since, left.saturating_sub(bytes)));
        // Bytes on the heels of a complaint show that the link never ran dry. A larger window would only lengthen the
        // queue in front of every other flow.
        self.wanted = false;
        Ok(())
    }

    pub fn drain(&mut self, bytes: usize) {
        self.unread = self.unread.saturating_sub(bytes);
    }

    pub fn want_more(&mut self) {
        self.wanted |= self.unproven == 0;
        self.complaints = self.complaints.saturating_add(1);
    }

    pub fn take_back(&mut self, bytes: usize) -> Result<(), Reason> {
        self.allowed = self.allowed.checked_sub(bytes).ok_or_else(|| violation("it gave back credit that it lacks"))?;
        self.lease.shrink(self.owed());
        (self.wanted, self.unproven, self.complaints) = (false, 0, 0);
        Ok(())
    }

    pub fn finish(&mut self) {
        (self.finished, self.allowed) = (true, 0);
    }

    pub fn take_lease(&mut self) -> Lease {
        self.lease.take()
    }

    /// Credit goes out a quarter of the window at a time, so that it costs few frames.
    pub fn write_credit(&mut self, flow: FlowId, now: Moment, batch: &mut Vec<u8>) {
        if self.finished {
            return self.lease.shrink(self.owed());
        }
        if let Some((since, _)) = self.timing.take_if(|(_, left)| *left == 0) {
            self.shortest_round_trip = self.shortest_round_trip.min(now.time.saturating_sub(since));
        }
        let ceiling = self.ceiling(now);
        if let excess @ 1.. = self.size().saturating_sub(ceiling) {
            self.lease.shrink(excess.min(self.owed()));
        }
        if self.wanted && self.unread == 0 {
            self.grow(ceiling);
        }
        let owed = self.owed();
        if owed >= self.size() / 4 {
            self.timing.get_or_insert((now.time, self.allowed + 1));
            self.allowed += owed;
            Frame::Credit(flow, owed as u32).write(batch);
        }
    }

    fn grow(&mut self, ceiling: usize) {
        let (size, available) = (self.size(), self.lease.available());
        let step = if size < MODEST_WINDOW_BYTES {
            MODEST_WINDOW_BYTES.min(ceiling).saturating_sub(size)
        } else {
            // No window holds more than it leaves for the others.
            let fair = available.saturating_sub(self.lease.bytes()) / 2;
            (size * 4).min(ceiling).saturating_sub(size).min(fair).min(available.saturating_sub(RESERVE_BYTES))
        };
        self.lease.grow(step);
        (self.wanted, self.unproven) = (false, self.allowed + 1);
    }
}

pub struct Allowance {
    floor: usize,
    credit: usize,
    complained: bool,
    used: bool,
    idle: bool,
}

impl Allowance {
    pub fn new(floor: usize) -> Self {
        Self { floor, credit: floor, complained: false, used: false, idle: false }
    }

    pub fn credit(&self) -> usize {
        self.credit
    }

    pub fn grant(&mut self, bytes: usize) -> Result<(), Reason> {
        self.credit = self.credit.saturating_add(bytes);
        (self.complained, self.used) = (false, true);
        if self.credit > i32::MAX as usize {
            Err(violation("it gave more credit than any window holds"))
        } else {
            Ok(())
        }
    }

    pub fn spend(&mut self, bytes: usize) {
        self.credit -= bytes;
        (self.used, self.idle) = (true, false);
    }

    pub fn write_blocked(&mut self, flow: FlowId, batch: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.complained, true) {
            Frame::Blocked(flow).write(batch);
        }
    }

    /// Notes whether the flow has been still since the last sweep, and says whether it holds credit above its floor.
    pub fn sweep(&mut self) -> bool {
        self.idle = !std::mem::take(&mut self.used);
        self.credit > self.floor
    }

    pub fn write_yield(&mut self, flow: FlowId, batch: &mut Vec<u8>) {
        if std::mem::take(&mut self.idle) && self.credit > self.floor {
            Frame::Yield(flow, (self.credit - self.floor) as u32).write(batch);
            self.credit = self.floor;
        }
    }
}
