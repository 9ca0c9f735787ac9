//! What goes wrong, at random.

use std::time::Duration;

use super::{
    SECOND, Sim,
    process::Part,
    wires::SILENCE_DEADLINE,
    world::{Event, Pid},
};

impl Sim {
    pub(super) fn inject_fault(&mut self) {
        if self.world.is_healed {
            return;
        }
        let pause = self.world.up_to(12 * SECOND);
        self.world.after(pause, Event::Fault);
        let Some(victim) = self.world.rng.choice(self.processes.values()) else { return };
        let (pid, at, is_root) = (victim.pid, victim.machine, victim.name.is_root());
        let wire = self.world.rng.choice(victim.wires());
        let (world, span) = (&mut self.world, SILENCE_DEADLINE - SECOND);
        let (span, is_silent) = (world.up_to(span), world.rng.bool());
        match (world.rng.u8(..19), wire) {
            (0..3, Some(wire)) => world.lose(wire, is_silent),
            (3..5, Some(wire)) => world.stall(wire, span),
            (5, Some(wire)) => world.wires[wire].delay = world.up_to(SECOND),
            (6..9, _) => self.crash(pid, is_silent),
            (9, _) if is_root => world.backup = world.stored.clone(),
            (9, _) => world.machines[at].backup = world.machines[at].disk.clone(),
            (10, _) if is_root => self.restore_roots(),
            (10, _) => {
                self.crash(pid, is_silent);
                self.world.ledger.rollouts.has_older_disk = true;
                let machine = &mut self.world.machines[at];
                machine.disk = machine.backup.clone();
                if self.world.rng.bool() {
                    machine.disk.installation.clear();
                }
            }
            (11..13, _) if is_root => world.machines[at].cut_from_lock_until = world.now + 2 * span,
            (11, _) => drop(self.start(at, true)),
            (13, _) if is_root => world.machines[at].clock_error = world.rng.i64(-7200..7200),
            (14, _) => self.pause(pid, span),
            (12 | 13 | 15, _) => world.harm_cache(at),
            (16 | 17, _) => self.assign_parent(at),
            (18, _) => self.change_heartbeat(at),
            _ => {}
        }
    }

    fn pause(&mut self, pid: Pid, span: Duration) {
        let process = self.processes.get_mut(&pid).unwrap();
        if process.paused_until <= self.world.now {
            process.paused_until = self.world.now + span;
            process.wires().into_iter().for_each(|wire| self.world.stall(wire, span));
        }
    }

    fn crash(&mut self, pid: Pid, is_power_cut: bool) {
        let process = self.processes.remove(&pid).unwrap();
        let touched = (0..self.world.wires.len()).filter(|wire| self.world.wires[*wire].pids.contains(&pid));
        touched.collect::<Vec<_>>().into_iter().for_each(|wire| self.world.lose(wire, is_power_cut));
        if let Part::Root(root) = &process.part {
            root.term_number().into_iter().for_each(|term| self.world.ledger.note_term_end(term));
        }
        let machine = &mut self.world.machines[process.machine];
        if machine.process.take_if(|running| *running == pid).is_some() {
            machine.is_dark = is_power_cut;
            let longest = if self.world.rng.bool() { 3 } else { 150 };
            let downtime = self.world.up_to(longest * SECOND);
            self.world.after(downtime, Event::Boot(process.machine));
        }
    }

    fn restore_roots(&mut self) {
        let roots = self.processes.values().filter(|process| process.name.is_root());
        roots.map(|process| process.pid).collect::<Vec<_>>().into_iter().for_each(|pid| self.crash(pid, false));
        let world = &mut self.world;
        world.stored = world.backup.clone();
        (world.stored.is_restored, world.ledger.was_restored) = (true, true);
        world.stored.rollouts.is_restored = true;
        world.ledger.accepted.retain(|id| world.stored.specs.contains_key(id));
    }

    /// No more faults. The clones are switched off, and everything else on.
    pub(super) fn heal(&mut self) {
        self.world.is_healed = true;
        let clones =
            self.processes.values().filter(|process| matches!(&process.part, Part::Site(site) if site.is_clone));
        clones.map(|process| process.pid).collect::<Vec<_>>().into_iter().for_each(|pid| self.crash(pid, true));
        for at in 0..self.world.machines.len() {
            self.world.at(self.world.now, Event::Boot(at));
        }
    }
}
