//! A site's upper half: the failover core and the task journal, with a destination that takes its time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    SECOND,
    root::HANG,
    rules::Sabotage,
    wires::{End, WireId},
    world::{Event, Input, Pid, Stamp, World, proof},
};
use crate::{
    channel::{ClusterMessage, Down, LinkId},
    cluster::router::Router,
    edge::{
        candidates::ParentCandidates,
        failover::{Action, Failover},
    },
    message::{
        ClusterName, Kind, ProcessId, Reason, Route, codec,
        payload::{CatchUp, Challenge, Delta, Path},
        task::{Ending, Kept, Order},
    },
    services::tasks::journal::{Journal, Pages, Verdict},
    tunnel::Side,
};

pub struct Site {
    pid: Pid,
    machine: usize,
    name: ClusterName,
    /// It started from a copy of the machine's disk, and keeps its own to itself.
    pub is_clone: bool,
    pub failover: Failover,
    pub parents: BTreeMap<LinkId, End>,
    journal: Journal,
    /// Requests that the destination has yet to answer.
    pub running: BTreeSet<(LinkId, u64)>,
    /// Orders that wait for the task before them.
    orders: VecDeque<(LinkId, u64, Order)>,
}

impl Site {
    pub fn start(world: &mut World, pid: Pid, at: usize, is_clone: bool) -> Self {
        let (seed, machine) = (world.rng.u64(..), &world.machines[at]);
        let candidates =
            ParentCandidates::new(machine.parents.clone(), machine.policy, machine.disk.known.clone(), seed);
        Self {
            pid,
            machine: at,
            name: machine.name.clone(),
            is_clone,
            failover: Failover::new(machine.name.clone(), ProcessId(pid), machine.disk.epoch, candidates),
            parents: BTreeMap::new(),
            journal: Journal::new(machine.disk.journal.clone(), pid),
            running: BTreeSet::new(),
            orders: VecDeque::new(),
        }
    }

    fn link_of(&self, wire: WireId) -> Option<LinkId> {
        self.parents.iter().find(|(_, end)| end.wire == wire).map(|(link, _)| *link)
    }

    pub fn send(&mut self, link: LinkId, message: ClusterMessage) {
        self.failover.candidates.has_children |= message.head.kind == Kind::ROUTES && message.head.id == 0;
        if let Some(end) = self.parents.get_mut(&link) {
            end.mux.send(message).unwrap();
        }
    }

    fn answer(&mut self, link: LinkId, kind: Kind, id: u64, payload: &impl serde::Serialize) {
        self.send(link, ClusterMessage::new(kind, id, Route::Answer(vec![self.name.clone()]), payload));
    }

    pub fn handle(&mut self, input: Input, router: &mut Router<Stamp>, world: &mut World) {
        let now = world.now;
        match input {
            Input::Connected(link, wire, parent) => {
                self.parents.insert(link, End::new(wire, Side::Child));
                let address = (!self.is_clone).then(|| world.machines[self.machine].address.clone());
                self.failover.handle_connected(link, parent, address, now);
            }
            Input::Redirected(link, leader) => self.failover.handle_redirect(link, leader, now),
            Input::DialFailed(link, code) => self.failover.handle_dial_failed(link, code, now),
            Input::Batch(wire, batch) => {
                let Some(link) = self.link_of(wire) else { return };
                let (messages, result) = self.parents.get_mut(&link).unwrap().receive(batch);
                for message in messages {
                    self.handle_message(link, message, router, world);
                    self.act(router, world);
                }
                if let Err(reason) = result {
                    self.lose(link, &reason, router, world);
                }
            }
            Input::Dead(wire, code) => {
                self.link_of(wire).into_iter().for_each(|link| self.lose(link, &Reason::new(code, ""), router, world));
            }
            Input::Drained(link) => self.drop_parent(link, &self.failover.not_needed(), router, world),
            Input::Answered(link, id) if self.running.remove(&(link, id)) => self.answer(link, Kind::ANSWER, id, &()),
            Input::TaskEnded(link, id) => {
                let kept = Kept { code: 200, body: "done".into(), truncated: false };
                let reply = self.journal.handle_ended(Ending { result: Ok(kept), millis: 1 });
                if world.is(Sabotage::ForgetJournal) {
                    self.journal = Journal::new(Pages::default(), self.pid);
                }
                self.save_journal(world);
                self.answer(link, Kind::TASK_RESULT, id, &reply);
                self.obey(world);
            }
            Input::Wake => self.failover.handle_deadline(now),
            _ => {}
        }
    }

    fn lose(&mut self, link: LinkId, reason: &Reason, router: &mut Router<Stamp>, world: &mut World) {
        world.ledger.note_close(reason);
        self.failover.handle_closed(link, reason.code, world.now);
        self.drop_parent(link, reason, router, world);
    }

    fn drop_parent(&mut self, link: LinkId, reason: &Reason, router: &mut Router<Stamp>, world: &mut World) {
        self.parents.remove(&link).into_iter().for_each(|end| end.close(reason, world));
        self.running.retain(|(from, _)| *from != link);
        self.orders.retain(|(from, ..)| *from != link);
        router.handle_down(Down::Detached(link));
    }

    fn handle_message(
        &mut self,
        link: LinkId,
        mut message: ClusterMessage,
        router: &mut Router<Stamp>,
        world: &mut World,
    ) {
        if !self.parents.contains_key(&link) {
            return;
        }
        let (kind, id, process) = (message.head.kind, message.head.id, ProcessId(self.pid));
        message.hold = None;
        match &mut message.head.route {
            Route::Hop => {
                let mut path: Path = message.read().unwrap();
                path.names.retain(|name| *name != self.name || !world.is(Sabotage::IgnoreLoops));
                return self.failover.handle_path(link, path, world.now);
            }
            Route::Request(names) => {
                let is_named = names.extract_if(.., |name| *name == self.name).count() > 0;
                if is_named || (kind == Kind::REQUEST && world.is(Sabotage::RunInPassing)) {
                    self.run(link, &message, world);
                }
            }
            Route::Cancel => {
                self.running.remove(&(link, id));
                self.orders.retain(|order| (order.0, order.1) != (link, id));
            }
            Route::Notice(name) if *name == self.name && kind == Kind::CATCH_UP => {
                let catch_up = Some(message.read::<CatchUp>().unwrap()).filter(|catch_up| catch_up.process == process);
                return catch_up.into_iter().for_each(|catch_up| self.failover.handle_catch_up(catch_up.epoch));
            }
            Route::Notice(name) if *name == self.name => {
                let Challenge { process: asked, refused } = message.read().unwrap();
                if asked == process {
                    self.send(
                        link,
                        ClusterMessage::raw(Kind::PROOF, id, Route::Report(self.name.clone()), proof(process, id)),
                    );
                }
                if asked == process && refused {
                    self.failover.handle_refused(world.now);
                }
                return;
            }
            _ => {}
        }
        router.handle_down(Down::Message(link, message));
    }

    fn run(&mut self, link: LinkId, request: &ClusterMessage, world: &mut World) {
        let id = request.head.id;
        if request.head.kind == Kind::TASK {
            self.orders.push_back((link, id, request.read().unwrap()));
            return self.obey(world);
        }
        world.ledger.note_run(id, &self.name);
        self.running.insert((link, id));
        if request.payload != HANG {
            let delay = world.up_to(2 * SECOND);
            world.after(delay, Event::For(self.pid, Input::Answered(link, id)));
        }
    }

    fn obey(&mut self, world: &mut World) {
        while let Some((link, id, order)) = self.orders.pop_front() {
            match (self.journal.handle_order(&order, world.now), &order) {
                (Verdict::Wait, _) => return self.orders.push_front((link, id, order)),
                (Verdict::Reply(reply), _) => self.answer(link, Kind::TASK_RESULT, id, &reply),
                (Verdict::Start, Order::Ask(attempt) | Order::Run(attempt, ..)) => {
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

    pub fn act(&mut self, router: &mut Router<Stamp>, world: &mut World) {
        while let Some(action) = self.failover.poll_action() {
            match action {
                Action::Dial(link, target) => {
                    let delay = world.up_to(SECOND / 2);
                    world.after(delay, Event::Dial(self.pid, link, target));
                }
                // The dial goes on, which shows that the core also copes with one that it could not stop.
                Action::Abandon(_) => {}
                Action::Announce(link, claim) => {
                    let deltas = vec![Delta::Attached(codec::encode(&claim))];
                    self.send(link, ClusterMessage::new(Kind::ROUTES, 1, Route::Hop, &deltas));
                    if !self.is_clone {
                        world.machines[self.machine].disk.epoch = claim.epoch;
                    }
                }
                Action::Attach(link) => router.handle_down(Down::Attached(link)),
                Action::Retire(link) => world.after(10 * SECOND, Event::For(self.pid, Input::Drained(link))),
                Action::Close(link, reason) => self.drop_parent(link, &reason, router, world),
                Action::Path(path) => {
                    if !self.is_clone {
                        world.machines[self.machine].disk.known = self.failover.candidates.known().clone();
                    }
                    router.handle_down(Down::Path(path));
                }
            }
        }
    }
}
