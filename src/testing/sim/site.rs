//! A site's upper half: the core of `edge` and the task journal, with a destination that takes its time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    SECOND,
    keyring::FakeKeyring,
    rollouts::Installer,
    root::HANG,
    rules::Sabotage,
    wires::End,
    world::{Event, Input, Pid, World},
};
use crate::{
    channel::{ClusterMessage, LinkId},
    edge::{EdgeCore, candidates::ParentCandidates, core::Action, failover::Failover, status::Status},
    message::{
        ClusterName, Kind, ProcessId, Route, codec,
        payload::Path,
        task::{Ending, Kept, Order},
    },
    seal::Responder,
    services::tasks::journal::{Decision, Journal, Pages},
    site::Channels,
    tunnel::{self, Side},
};

pub struct Site {
    pid: Pid,
    machine: usize,
    name: ClusterName,
    /// It started from a copy of the machine's disk, and keeps its own to itself.
    pub is_clone: bool,
    pub core: EdgeCore<FakeKeyring>,
    pub channels: Channels,
    pub parents: BTreeMap<LinkId, End>,
    journal: Journal,
    /// `None` in release 0.1.0.
    pub installer: Option<Installer>,
    /// Requests that the destination has yet to answer.
    pub running: BTreeSet<(LinkId, u64)>,
    /// For each request and order that is yet to be answered.
    responders: BTreeMap<(LinkId, u64), Responder>,
    /// Orders that wait for the task before them.
    orders: VecDeque<(LinkId, u64, Order)>,
}

impl Site {
    pub fn start(world: &mut World, keyring: FakeKeyring, at: usize, is_clone: bool) -> Self {
        let installer = (!keyring.is_older).then(|| Installer::start(world, keyring.process.0, at, is_clone));
        let (pid, seed, machine) = (keyring.process.0, world.rng.u64(..), &world.machines[at]);
        let candidates =
            ParentCandidates::new(machine.parents.clone(), machine.policy, machine.disk.saved.parents.clone(), seed);
        let failover = Failover::new(machine.name.clone(), ProcessId(pid), machine.disk.saved.epoch, candidates);
        let status = Status::new(Vec::new(), Default::default());
        Self {
            pid,
            machine: at,
            name: machine.name.clone(),
            is_clone,
            core: EdgeCore::new(keyring, failover, status, Default::default(), world.rejections.clone()),
            channels: Channels::default(),
            parents: BTreeMap::new(),
            journal: Journal::new(machine.disk.journal.clone(), pid),
            installer,
            running: BTreeSet::new(),
            responders: BTreeMap::new(),
            orders: VecDeque::new(),
        }
    }

    fn answer(&mut self, link: LinkId, kind: Kind, id: u64, payload: &impl serde::Serialize, world: &World) {
        let answer = ClusterMessage::new(kind, id, Route::Answer(vec![self.name.clone()]), payload);
        if let Some(responder) = self.responders.remove(&(link, id)) {
            self.core.handle_up(link, responder.seal(answer), world.now);
        }
    }

    pub fn handle(&mut self, input: Input, world: &mut World) {
        let now = world.now;
        match input {
            Input::Dialled(link, target, outcome, wire) => {
                self.parents.extend(wire.map(|wire| (link, End::new(wire, Side::Child))));
                self.core.handle_dialled(link, target, outcome, now);
            }
            Input::Batch(wire, _) | Input::Dead(wire, _) => {
                let Some((&link, end)) = self.parents.iter_mut().find(|(_, end)| end.wire == wire) else { return };
                for mut event in end.events(input, world) {
                    if let tunnel::Event::Message(message) = &mut event {
                        self.sabotage(message, world);
                    }
                    self.core.handle_event(link, event, now);
                }
            }
            Input::Answered(link, id) if self.running.remove(&(link, id)) => {
                self.answer(link, Kind::ANSWER, id, &(), world)
            }
            Input::TaskEnded(link, id) => {
                let kept = Kept { code: 200, body: "done".into(), truncated: false };
                let reply = self.journal.handle_ended(Ending { result: Ok(kept), millis: 1 });
                if world.is(Sabotage::ForgetJournal) {
                    self.journal = Journal::new(Pages::default(), self.pid);
                }
                self.save_journal(world);
                self.answer(link, Kind::TASK_RESULT, id, &reply, world);
                self.run_orders(world);
            }
            Input::Install => self.installer.iter_mut().for_each(|installer| installer.work(world)),
            Input::AssignParent(order) => self.core.assign_parent(order, now),
            Input::SetHeartbeat(heartbeat) => self.core.set_heartbeat(heartbeat, now),
            Input::Wake => self.core.handle_deadline(now, |link| self.parents[&link].mux.is_busy()),
            _ => {}
        }
    }

    fn sabotage(&self, message: &mut ClusterMessage, world: &World) {
        match (message.head.kind, &mut message.head.route) {
            (Kind::PATH, _) if world.is(Sabotage::IgnoreLoops) => {
                let mut path: Path = message.read().unwrap();
                path.names.retain(|name| *name != self.name);
                message.payload = codec::encode(&path);
            }
            (Kind::REQUEST, Route::Request(names)) if world.is(Sabotage::RunInPassing) => names.push(self.name.clone()),
            _ => {}
        }
    }

    fn run(&mut self, link: LinkId, request: &ClusterMessage, world: &mut World) {
        let id = request.head.id;
        if request.head.kind == Kind::TASK {
            self.orders.push_back((link, id, request.read().unwrap()));
            return self.run_orders(world);
        }
        if request.head.kind == Kind::APPS_SYNC {
            let reply = self.installer.as_mut().and_then(|it| it.handle_request(request.read().unwrap(), world));
            return self.answer(link, Kind::APPS_SYNC, id, &reply, world);
        }
        world.ledger.note_run(id, &self.name, &request.payload);
        self.running.insert((link, id));
        if request.payload != HANG {
            let delay = world.up_to(2 * SECOND);
            world.after(delay, Event::For(self.pid, Input::Answered(link, id)));
        }
    }

    fn run_orders(&mut self, world: &mut World) {
        while let Some((link, id, order)) = self.orders.pop_front() {
            match (self.journal.handle_order(&order, world.now), &order) {
                (Decision::Wait, _) => return self.orders.push_front((link, id, order)),
                (Decision::Reply(reply), _) => self.answer(link, Kind::TASK_RESULT, id, &reply, world),
                (Decision::Start, Order::Ask(attempt) | Order::Run(attempt, ..)) => {
                    self.save_journal(world);
                    world.ledger.note_task_run(attempt, &self.name);
                    let delay = world.up_to(3 * SECOND);
                    world.after(delay, Event::For(self.pid, Input::TaskEnded(link, id)));
                }
            }
        }
    }

    fn save_journal(&self, world: &mut World) {
        if !self.is_clone {
            world.machines[self.machine].disk.journal = self.journal.pages().clone();
        }
    }

    pub fn act(&mut self, world: &mut World) {
        while let Some(action) = self.core.poll_action() {
            match action {
                Action::Dial(link, target) => {
                    let delay = world.up_to(SECOND / 2);
                    world.after(delay, Event::Dial(self.pid, link, target));
                }
                // An aborted dial goes on, which shows that the core also copes with one that it could not stop.
                Action::AbortDial(_) | Action::SetPath(_) | Action::Notify(_) => {}
                Action::Send(_, message)
                    if message.head.kind == Kind::NO_ANSWER && world.is(Sabotage::DropFailures) => {}
                Action::Send(link, message) => drop(self.parents.get_mut(&link).unwrap().mux.send(message)),
                Action::Close(link, reason) => self.parents.remove(&link).unwrap().close(&reason, world),
                Action::Serve(link, request, responder) => {
                    self.responders.insert((link, request.head.id), responder);
                    self.run(link, &request, world);
                }
                Action::Cancel(link, id) => {
                    self.running.remove(&(link, id));
                    self.responders.remove(&(link, id));
                    self.orders.retain(|order| (order.0, order.1) != (link, id));
                }
            }
        }
        if self.core.take_changed() && !self.is_clone {
            self.core.update_saved(&mut world.machines[self.machine].disk.saved);
        }
    }
}
