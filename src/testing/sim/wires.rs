//! Connections between processes. Like TCP, each keeps its order, and loses bytes only by losing all that follow.

use std::time::{Duration, Instant};

use super::{
    SECOND, Sim,
    keyring::CREDENTIAL,
    process::{Part, Process},
    world::{Event, Input, Pid, World},
};
use crate::{
    channel::LinkId,
    edge::{candidates::Target, core::DialOutcome},
    message::{Code, Reason},
    tunnel::{self, Mux, Side},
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

    /// What a link reports for this input, which must be for its wire. A `Closed` event comes last.
    pub fn events(&mut self, input: Input, world: &mut World) -> Vec<tunnel::Event> {
        let mut events = Vec::new();
        let result = match input {
            Input::Batch(_, batch) => self.mux.handle_batch(batch, |it| events.push(tunnel::Event::Message(it))),
            Input::Dead(_, code) => Err(Reason::new(code, "")),
            _ => Ok(()),
        };
        if let Err(reason) = result {
            world.ledger.note_close(&reason);
            events.push(tunnel::Event::Closed(reason.clone(), self.mux.abort(&reason)));
        }
        events
    }

    /// Returns whether it wrote anything.
    pub fn flush(&mut self, world: &mut World) -> bool {
        let mut batch = Vec::new();
        self.mux.write_batch(&mut batch, usize::MAX);
        !batch.is_empty() && {
            world.transmit(self, batch);
            true
        }
    }

    pub fn close(mut self, reason: &Reason, world: &mut World) {
        world.ledger.note_close(reason);
        let batch = self.mux.last_batch(reason);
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
        let is_acceptable = target.expect.verify(&self.world.keyring, &machine.name, &CREDENTIAL).is_ok();
        let failed = |code| DialOutcome::Failed(Reason::new(code, ""));
        let (outcome, wire) = match parent {
            _ if machine.is_dark || parent.is_some_and(|parent| parent.paused_until > self.world.now) => {
                let timed_out = Input::Dialled(link, target.clone(), failed(Code::TCP), None);
                return self.world.after(10 * SECOND, Event::For(child, timed_out));
            }
            None => (failed(Code::TCP), None),
            Some(parent) if !is_acceptable || parent.name == child_name => (failed(Code::WRONG_PARENT), None),
            Some(Process { part: Part::Root(root), cluster: None, .. }) => {
                (root.leader_address(self.world.now).map_or(failed(Code::NOT_LEADER), DialOutcome::Redirected), None)
            }
            Some(parent) => {
                let (pid, parent, now, wire) =
                    (parent.pid, parent.name.clone(), self.world.now, self.world.wires.len());
                let (pids, delay) = ([pid, child], self.world.up_to(SECOND / 10));
                self.world.wires.push(Wire { pids, delay, arrival: [now; 2], is_lost: false, impaired_until: now });
                self.deliver(pid, Input::Accepted(wire, child_name));
                let machine = &self.world.machines[self.processes[&child].machine];
                let own_address = (machine.process == Some(child)).then(|| machine.address.clone());
                (DialOutcome::Linked { parent, credential: CREDENTIAL, own_address }, Some(wire))
            }
        };
        self.deliver(child, Input::Dialled(link, target.clone(), outcome, wire));
    }
}
