//! Credit for one direction of one flow: the receiver's window, and the sender's allowance.
//!
//! Every flow may always have its floor in flight, so none can be starved. Above the floor a window grows only while
//! its sender waits and its reader keeps up, which is the sign that the round trip is what holds it back.

use super::{
    budget::Lease,
    frame::{FlowId, Frame, violation},
};
use crate::message::{
    Reason,
    limits::{KIB, MIB},
};

/// The first step above the floor, which a window may take out of the last of the budget.
const MODEST_WINDOW_BYTES: usize = 128 * KIB;
/// Twice what fills 50 Mbit/s at 600 ms.
const MAX_WINDOW_BYTES: usize = 8 * MIB;
/// Kept from large windows, whose readers may stall with them full.
const RESERVE_BYTES: usize = 2 * MIB;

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
}

impl Window {
    pub fn new(floor: usize, lease: Lease) -> Self {
        Self { floor, lease, allowed: floor, unread: 0, unproven: 0, wanted: false, finished: false }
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

    pub fn receive(&mut self, bytes: usize) -> Result<(), Reason> {
        self.allowed = self.allowed.checked_sub(bytes).ok_or_else(|| violation("it sent more than its credit"))?;
        self.unread += bytes;
        self.unproven = self.unproven.saturating_sub(bytes);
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
    }

    pub fn take_back(&mut self, bytes: usize) -> Result<(), Reason> {
        self.allowed = self.allowed.checked_sub(bytes).ok_or_else(|| violation("it gave back credit that it lacks"))?;
        self.lease.shrink(self.owed());
        (self.wanted, self.unproven) = (false, 0);
        Ok(())
    }

    pub fn finish(&mut self) {
        (self.finished, self.allowed) = (true, 0);
    }

    pub fn take_lease(&mut self) -> Lease {
        self.lease.take()
    }

    /// Credit goes out a quarter of the window at a time, so that it costs few frames.
    pub fn write_credit(&mut self, flow: FlowId, batch: &mut Vec<u8>) {
        if self.finished {
            return self.lease.shrink(self.owed());
        }
        if self.wanted && self.unread == 0 {
            self.grow();
        }
        let owed = self.owed();
        if owed >= self.size() / 4 {
            self.allowed += owed;
            Frame::Credit(flow, owed as u32).write(batch);
        }
    }

    fn grow(&mut self) {
        let (size, available) = (self.size(), self.lease.available());
        let step = if size < MODEST_WINDOW_BYTES {
            MODEST_WINDOW_BYTES - size
        } else {
            // No window holds more than it leaves for the others.
            let fair = available.saturating_sub(self.lease.bytes()) / 2;
            ((size * 4).min(MAX_WINDOW_BYTES) - size).min(fair).min(available.saturating_sub(RESERVE_BYTES))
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
