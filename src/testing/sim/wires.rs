//! Connections between processes. Like TCP, each keeps its order, and loses bytes only by losing all that follow.

use std::time::{Duration, Instant};

use super::{
    SECOND, Sim,
    process::Part,
    world::{Event, Input, Pid, World},
};
use crate::{
    channel::{ClusterMessage, LinkId},
    edge::candidates::Target,
    message::{Code, Reason, RouteVerifier},
    tunnel::{Mux, Side},
};

pub type WireId = usize;

/// The longest that the default heartbeat takes to find a link dead.
pub const SILENCE_DEADLINE: Duration = Duration::from_secs(25);

pub struct Wire {
    /// Indexed by `Side`, here and below.
    pub pids: [Pid; 2],
    pub delay: Duration,
    /// When the last batch towards each side arrives.
    arrival: [Instant; 2],
    pub is_lost: bool,
    /// Until when it is stalled, or seems alive though it is not.
    pub impaired_until: Instant,
}

/// One process's end of a wire.
pub struct End {
    pub wire: WireId,
    side: Side,
    pub mux: Mux,
}

impl End {
    pub fn new(wire: WireId, side: Side) -> Self {
        Self { wire, side, mux: Mux::new(side) }
    }

    pub fn receive(&mut self, batch: bytes::Bytes) -> (Vec<ClusterMessage>, Result<(), Reason>) {
        let mut messages = Vec::new();
        let result = self.mux.handle_batch(batch, |message| messages.push(message));
        (messages, result)
    }

    pub fn flush(&mut self, world: &mut World) {
        loop {
            let mut batch = Vec::new();
            self.mux.write_batch(&mut batch, usize::MAX);
            if batch.is_empty() {
                return;
            }
            world.transmit(self, batch);
        }
    }

    pub fn close(mut self, reason: &Reason, world: &mut World) {
        let mut batch = Vec::new();
        self.mux.write_goodbye(&mut batch, reason);
        world.transmit(&self, batch);
    }
}

impl World {
    fn transmit(&mut self, from: &End, batch: Vec<u8>) {
        let (wire, to) = (&mut self.wires[from.wire], 1 - from.side as usize);
        if !wire.is_lost {
            wire.arrival[to] = wire.arrival[to].max(self.now + wire.delay);
            let (when, pid) = (wire.arrival[to], wire.pids[to]);
            self.at(when, Event::For(pid, Input::Batch(from.wire, batch.into())));
        }
    }

    pub fn stall(&mut self, id: WireId, span: Duration) {
        let (wire, until) = (&mut self.wires[id], self.now + span);
        wire.arrival = wire.arrival.map(|arrival| arrival.max(until));
        wire.impaired_until = wire.impaired_until.max(until);
    }

    /// Each end finds out in its own time: at once by a reset, or late by its heartbeat.
    pub fn lose(&mut self, id: WireId, is_silent: bool) {
        if std::mem::replace(&mut self.wires[id].is_lost, true) {
            return;
        }
        let (longest, code) =
            if is_silent { (SILENCE_DEADLINE, Code::HEARTBEAT_TIMEOUT) } else { (SECOND / 5, Code::CONNECTION_LOST) };
        self.wires[id].impaired_until = self.now + longest;
        for pid in self.wires[id].pids {
            let delay = self.up_to(longest);
            self.after(delay, Event::For(pid, Input::Dead(id, code)));
        }
    }
}

impl Sim {
    pub(super) fn connect(&mut self, child: Pid, link: LinkId, target: &Target) {
        let Some(child_name) = self.processes.get(&child).map(|process| process.name.clone()) else { return };
        let machine = self.world.machines.iter().find(|machine| machine.address == *target.address.address()).unwrap();
        let parent = machine.process.and_then(|pid| self.processes.get(&pid));
        let is_acceptable = target.expect.judge(&machine.name, self.world.stamp.is_relay(&machine.name)).is_ok();
        let refusal = match parent {
            _ if machine.is_dark || parent.is_some_and(|parent| parent.paused_until > self.world.now) => {
                return self.world.after(10 * SECOND, Event::For(child, Input::DialFailed(link, Code::TCP)));
            }
            None => Input::DialFailed(link, Code::TCP),
            Some(parent) if !is_acceptable || parent.name == child_name => Input::DialFailed(link, Code::WRONG_PARENT),
            Some(parent) => match (&parent.part, &parent.router) {
                (Part::Root(root), None) => match root.leader_address(self.world.now) {
                    Some(leader) => Input::Redirected(link, leader),
                    None => Input::DialFailed(link, Code::NOT_LEADER),
                },
                _ => {
                    let (pid, name, now, wire) =
                        (parent.pid, parent.name.clone(), self.world.now, self.world.wires.len());
                    let delay = self.world.up_to(SECOND / 10);
                    let pids = [pid, child];
                    self.world.wires.push(Wire { pids, delay, arrival: [now; 2], is_lost: false, impaired_until: now });
                    self.deliver(pid, Input::Accepted(wire, child_name));
                    Input::Connected(link, wire, name)
                }
            },
        };
        self.deliver(child, refusal);
    }
}
