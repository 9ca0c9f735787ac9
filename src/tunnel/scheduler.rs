//! Decides which flow sends next: those with little to send, then bulk, then background transfers.
//!
//! Flows take turns within a lane. A lane that has been passed over for long enough goes first, so none starves.

use std::collections::VecDeque;

use super::{congestion::Room, frame::FlowId};
use crate::limits::{KIB, MAX_PIECE_BYTES};

/// A flow that sends this much without running dry is bulk.
const SPARSE_BYTES: usize = 4 * KIB;
/// The same for a background transfer: room for its requests, but for little of its content.
const SPARSE_BACKGROUND_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// Never counts as bulk, as each of its messages would delay the small ones behind it.
    High,
    Normal,
    Background,
}

#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Sparse,
    Bulk,
    Background,
}

impl Lane {
    /// The bytes that the lanes above may send for each byte of this one.
    fn yields(self) -> usize {
        if self == Self::Background { 9 } else { 1 }
    }
}

/// How a flow's turn ended.
#[derive(Clone, Copy, PartialEq)]
pub enum TurnEnd {
    HasMore,
    /// It has more, but waits for its peer.
    Blocked,
    Dry,
}

/// What the scheduler keeps in each flow.
pub struct Standing {
    priority: Priority,
    is_scheduled: bool,
    /// The bytes sent since the flow last ran dry.
    burst: usize,
}

impl Standing {
    pub fn new(priority: Priority) -> Self {
        Self { priority, is_scheduled: false, burst: 0 }
    }

    fn lane(&self) -> Lane {
        match self.priority {
            Priority::Normal if self.burst >= SPARSE_BYTES => Lane::Bulk,
            Priority::Background if self.burst >= SPARSE_BACKGROUND_BYTES => Lane::Background,
            _ => Lane::Sparse,
        }
    }

    /// The most that its next turn may send.
    pub fn turn_bytes(&self, piece_bytes: usize) -> usize {
        let is_brief = self.priority == Priority::Background && self.lane() == Lane::Sparse;
        if is_brief { SPARSE_BACKGROUND_BYTES } else { piece_bytes }
    }

    /// Whether background transfers should make way for a turn of `bytes`.
    pub fn is_foreground_bulk(&self, bytes: usize) -> bool {
        self.priority != Priority::Background && bytes > 0 && self.burst.saturating_add(bytes) >= SPARSE_BYTES
    }
}

#[derive(Default)]
pub struct Scheduler {
    lanes: [VecDeque<FlowId>; 3],
    /// For each lane, what those above it have sent while it waited, and it has not made up for.
    passed_over: [usize; 3],
}

impl Scheduler {
    pub fn is_empty(&self) -> bool {
        self.lanes.iter().all(VecDeque::is_empty)
    }

    pub fn has_sparse(&self) -> bool {
        !self.lanes[Lane::Sparse as usize].is_empty()
    }

    /// Gives a flow that may have data a turn, unless it is waiting for one.
    pub fn schedule(&mut self, id: FlowId, standing: &mut Standing) {
        if !std::mem::replace(&mut standing.is_scheduled, true) {
            self.lanes[standing.lane() as usize].push_back(id);
        }
    }

    /// A flow that has ended stays until its turn, and a peer that answers no probe can put that off for ever. So ended
    /// flows are dropped once they outnumber the others.
    pub fn prune(&mut self, open_flows: usize, is_open: impl Fn(FlowId) -> bool) {
        if self.lanes.iter().map(VecDeque::len).sum::<usize>() > 2 * open_flows {
            self.lanes.iter_mut().for_each(|lane| lane.retain(|&id| is_open(id)));
        }
    }

    pub fn next_turn(&mut self, room: Room, piece_bytes: usize) -> Option<FlowId> {
        let is_due =
            |lane: Lane| room >= Room::Contended && self.passed_over[lane as usize] >= lane.yields() * piece_bytes;
        let order = [
            (Lane::Background, is_due(Lane::Background)),
            (Lane::Bulk, is_due(Lane::Bulk)),
            (Lane::Sparse, room >= Room::Overdraft),
            (Lane::Bulk, room >= Room::Contended),
            (Lane::Background, room == Room::Free),
        ];
        order.into_iter().filter(|(_, may_send)| *may_send).find_map(|(lane, _)| self.lanes[lane as usize].pop_front())
    }

    pub fn end_turn(&mut self, id: FlowId, standing: &mut Standing, bytes: usize, end: TurnEnd) {
        let lane = standing.lane();
        self.passed_over[lane as usize] = self.passed_over[lane as usize].saturating_sub(bytes * lane.yields());
        for below in [Lane::Bulk, Lane::Background].into_iter().skip(lane as usize) {
            let passed_over = &mut self.passed_over[below as usize];
            *passed_over = match self.lanes[below as usize].is_empty() {
                true => 0,
                false => (*passed_over + bytes).min(2 * below.yields() * MAX_PIECE_BYTES),
            };
        }
        standing.burst = if end == TurnEnd::Dry { 0 } else { standing.burst.saturating_add(bytes) };
        standing.is_scheduled = false;
        if end == TurnEnd::HasMore {
            self.schedule(id, standing);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flows_that_end_while_nothing_may_be_sent_do_not_pile_up() {
        let mut scheduler = Scheduler::default();
        for id in 0..1000 {
            scheduler.schedule(FlowId(id), &mut Standing::new(Priority::Normal));
            scheduler.prune(1, |id| id.0 == 0);
        }
        let turns = Vec::from_iter(std::iter::from_fn(|| scheduler.next_turn(Room::Free, KIB)).map(|id| id.0));
        assert_eq!(turns, [0, 999]);
    }
}
