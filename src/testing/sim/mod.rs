//! A seeded simulator. It runs the product's own cores on a virtual clock, under faults: those of `edge` and `cluster`,
//! the multiplexer, the election, the registry, the task queue, content, and both ends of the seal and of a rollout.
//!
//! It replaces only the tokio drivers, the sockets, the heartbeat and the signatures. A seed replays exactly.
//! `SIM_SEEDS=FROM..TO` chooses the seeds of the main test.

mod content;
mod faults;
mod hostile;
mod keyring;
mod moves;
mod process;
mod rollouts;
mod root;
mod rules;
mod site;
mod tests;
mod wires;
mod world;

use std::{collections::BTreeMap, time::Duration};

use process::{Part, Process};
use rules::{Broken, Rule, Sabotage};
use world::{Event, Input, Pid, World};

const SECOND: Duration = Duration::from_secs(1);

struct Sim {
    world: World,
    processes: BTreeMap<Pid, Process>,
}

impl Sim {
    fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut world = World::new(seed, sabotage);
        for machine in 0..world.machines.len() {
            let delay = world.up_to(5 * SECOND);
            world.after(delay, Event::Boot(machine));
        }
        world.after(SECOND, Event::Operate);
        world.after(SECOND, Event::Fault);
        Self { world, processes: BTreeMap::new() }
    }

    /// Faults for a while, then none until the fleet has settled.
    fn run(&mut self) -> Result<(), Broken> {
        let faulty_for = 30 * SECOND + self.world.up_to(150 * SECOND);
        self.run_for(faulty_for)?;
        self.heal();
        // The last outages run their course.
        self.run_for(50 * SECOND)?;
        // Each level of the tree may need a whole backoff, and then half a minute, to go home.
        for _ in 0..120 {
            self.undo_circular_homes();
            self.run_for(10 * SECOND)?;
            if self.compare_with_model().is_ok() && self.ask_everyone() {
                self.run_for(45 * SECOND)?;
                self.finish_transfers()?;
                return self.compare_with_model().and_then(|()| self.world.ledger.check_last_request());
            }
        }
        self.compare_with_model().and(Err(Broken(Rule::Settles, "no root leads".into())))
    }

    /// A site that passes over its relay can fetch only once the root has sent it something, which it now has.
    fn finish_transfers(&mut self) -> Result<(), Broken> {
        for _ in 0..30 {
            let has_source = self.leader().is_some_and(|leader| leader.transfers.takes_content());
            if !has_source || !self.processes.values().any(|process| process.transfers.is_unfinished()) {
                // The last streams linger.
                return self.run_for(10 * SECOND);
            }
            self.run_for(10 * SECOND)?;
        }
        Err(Broken(Rule::Content, "a site never got the content".into()))
    }

    fn run_for(&mut self, span: Duration) -> Result<(), Broken> {
        let end = self.world.now + span;
        while let Some(event) = self.world.next_before(end) {
            self.handle(event);
            self.check_step()?;
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Boot(machine) if self.world.machines[machine].process.is_none() => {
                self.world.machines[machine].process = Some(self.start(machine, false));
            }
            Event::Boot(_) => {}
            Event::Fault => self.inject_fault(),
            Event::Operate => self.operate(),
            Event::Dial(child, link, target) => self.connect(child, link, &target),
            Event::Lock(pid, call) => self.world.apply_to_lock(pid, call),
            Event::For(pid, input) => self.deliver(pid, input),
        }
    }

    fn start(&mut self, machine: usize, is_clone: bool) -> Pid {
        let process = Process::start(&mut self.world, machine, is_clone);
        let pid = process.pid;
        self.processes.insert(pid, process);
        self.deliver(pid, Input::Wake);
        pid
    }

    fn deliver(&mut self, pid: Pid, input: Input) {
        match self.processes.get_mut(&pid) {
            Some(process) if process.paused_until > self.world.now => {
                process.inbox.push(input);
                self.world.at(process.paused_until, Event::For(pid, Input::Wake));
            }
            Some(process) => {
                for input in std::mem::take(&mut process.inbox).into_iter().chain([input]) {
                    process.handle(input, &mut self.world);
                }
            }
            None => {}
        }
    }

    /// An operator asks every root, and those that think they lead act.
    fn operate(&mut self) {
        if self.world.is_healed {
            return;
        }
        let roots = self.processes.values().filter(|process| matches!(process.part, Part::Root(_)));
        for pid in roots.map(|process| process.pid).collect::<Vec<_>>() {
            self.deliver(pid, Input::Operate { everyone: false });
        }
        let pause = self.world.up_to(5 * SECOND);
        self.world.after(pause, Event::Operate);
    }

    fn leader(&self) -> Option<&Process> {
        self.processes.values().find(|process| matches!(process.part, Part::Root(_)) && process.cluster.is_some())
    }

    fn ask_everyone(&mut self) -> bool {
        let leader = self.leader().map(|leader| leader.pid);
        leader.map(|pid| self.deliver(pid, Input::Operate { everyone: true })).is_some()
    }
}
