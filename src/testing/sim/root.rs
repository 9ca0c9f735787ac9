//! A root's upper half: the elector, the registry, the task queue, and an operator who keeps both busy.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    SECOND,
    keyring::CREDENTIAL,
    process::Cluster,
    rules::Sabotage,
    world::{Event, Input, Pid, World},
};
use crate::{
    channel::{ClusterMessage, Down, LinkId},
    election::elector::{Elector, Holder, Role, Timings},
    fleet::{
        Span, Timestamp,
        registry::{self, ClusterRecord},
        tasks::queue::{Action, Call, Changes, Queue, Slot, Spec, Task},
        types,
    },
    message::{
        ClusterName, Kind, Route, codec,
        payload::{Delta, Path, Request},
        task::{Order, TaskId},
    },
    net::Address,
};

/// The payload of a request that no destination answers, and that the root must cancel.
pub const HANG: &[u8] = b"hang";
pub const TIMEOUT: Duration = Duration::from_secs(10);
const UPLINK: LinkId = LinkId(0);

#[derive(Clone, Default)]
pub struct Stored {
    clusters: BTreeMap<ClusterName, ClusterRecord>,
    pub specs: BTreeMap<TaskId, Spec>,
    slots: BTreeMap<(TaskId, ClusterName), Slot>,
    pub is_restored: bool,
}

impl Stored {
    pub fn tasks(&self) -> impl Iterator<Item = Task> {
        self.specs.values().map(|spec| {
            let mut task = Task::new(spec.clone());
            for cluster in &spec.clusters {
                self.slots.get(&(spec.id.clone(), cluster.clone())).map(|slot| task.set(cluster, slot.clone()));
            }
            task
        })
    }

    fn apply(&mut self, changes: Changes) {
        self.specs.retain(|id, _| !changes.forgotten.contains_key(id));
        self.slots.retain(|(id, _), _| !changes.forgotten.contains_key(id));
        self.specs.extend(changes.added.into_iter().map(|(id, (spec, _))| (id, spec)));
        for (id, slots) in changes.slots {
            self.slots.extend(slots.into_iter().map(|(cluster, (slot, _))| ((id.clone(), cluster), slot)));
        }
        self.is_restored &= !changes.restored;
    }
}

pub struct Term {
    /// The elector's number for it, and the world's.
    own_number: u64,
    number: u64,
    queue: Queue,
    writing: Option<Changes>,
    /// By the id of the request.
    calls: BTreeMap<u64, Call>,
    hanging: BTreeMap<u64, Instant>,
    pub registry: registry::Core,
}

pub struct Root {
    pid: Pid,
    machine: usize,
    elector: Elector,
    pub term: Option<Term>,
}

impl Root {
    pub fn start(world: &mut World, pid: Pid, machine: usize) -> Self {
        let identity = world.machines[machine].address.to_string();
        let holder = Holder { identity, instance: pid.to_string(), api_address: String::new() };
        let timings = Timings { lease: 15 * SECOND, renew_deadline: 10 * SECOND, retry: 2 * SECOND };
        Self { pid, machine, elector: Elector::new(holder, timings, world.rng.u64(..), world.now), term: None }
    }

    pub fn leader_address(&self, now: Instant) -> Option<Address> {
        if let Role::Follower(holder) = self.elector.role(now) { holder.identity.parse().ok() } else { None }
    }

    fn date(&self, world: &World) -> Timestamp {
        let error = world.machines[self.machine].clock_error;
        Timestamp::from_unix(
            Duration::from_secs(1_800_000_000u64.saturating_add_signed(error)) + (world.now - world.start),
        )
    }

    /// Starts or ends a term, and says whether one ended.
    pub fn review_term(&mut self, core: &mut Option<Cluster>, world: &mut World) -> bool {
        let leading = match self.elector.role(world.now) {
            Role::Leader { term, .. } => Some(term),
            Role::Candidate if world.is(Sabotage::OutstayLease) => return false,
            _ => None,
        };
        let ended = self.term.take_if(|term| Some(term.own_number) != leading);
        if let Some(ended) = &ended {
            world.ledger.note_term_end(ended.number);
            *core = None;
        }
        if let (Some(own_number), None) = (leading, &self.term) {
            let registry = registry::Core::restore(world.stored.clusters.clone(), self.date(world));
            let core = core.insert(Cluster::new(
                ClusterName::root(),
                world.keyring.clone(),
                registry.epochs(),
                Default::default(),
            ));
            let address = Some(world.machines[self.machine].address.clone());
            core.handle_down(Down::Attached(UPLINK), world.now);
            core.handle_down(
                Down::Path(Path { names: vec![ClusterName::root()], address, ..Path::default() }),
                world.now,
            );
            world.store_owner = world.unique();
            let queue = Queue::new(world.stored.tasks(), world.stored.is_restored, self.date(world));
            let (writing, calls, hanging) = Default::default();
            self.term = Some(Term { own_number, number: world.store_owner, queue, writing, calls, hanging, registry });
        }
        ended.is_some()
    }

    pub fn term_number(&self) -> Option<u64> {
        self.term.as_ref().map(|term| term.number)
    }

    pub fn handle(&mut self, input: Input, core: Option<&mut Cluster>, world: &mut World) {
        let date = self.date(world);
        match (input, self.term.as_mut().zip(core)) {
            (Input::Lock(reply), _) => {
                self.elector.handle_reply(reply, world.now);
                if self.term.is_none() && matches!(self.elector.role(world.now), Role::Leader { .. }) {
                    world.at(world.now, Event::For(self.pid, Input::Wake));
                }
            }
            (Input::Written(number), Some((term, _))) if number == term.number => {
                // A write that reports failure may have applied all the same.
                let (is_owner, is_faulty) = (world.store_owner == number, !world.is_healed && world.rng.u8(..20) == 0);
                if let Some(changes) = term.writing.take().filter(|_| is_owner && (!is_faulty || world.rng.bool())) {
                    world.ledger.accepted.extend(changes.added.keys().filter(|_| !is_faulty).cloned());
                    world.stored.apply(changes);
                }
                term.queue.handle_written(is_owner && !is_faulty, date);
            }
            (Input::Operate { everyone }, Some((term, core))) => term.operate(everyone, date, core, world),
            _ => {}
        }
    }

    pub fn handle_up(&mut self, message: &ClusterMessage, world: &mut World) {
        let date = self.date(world);
        let Some(term) = &mut self.term else { return };
        match (&message.head.route, term.calls.remove(&message.head.id)) {
            (Route::Answer(_), Some(call)) => {
                let is_failure = message.head.kind == Kind::NO_ANSWER;
                let reply = if is_failure { Err(message.read().unwrap()) } else { Ok(message.read().unwrap()) };
                term.queue.handle_reply(&call.cluster, call.turn, reply, date);
            }
            (Route::Answer(names), None) => world.ledger.note_results(message, names),
            (Route::Hop, _) => {
                message.read::<Vec<Delta>>().unwrap().into_iter().for_each(|delta| term.apply(delta, date, world))
            }
            (_, call) => {
                term.calls.extend(call.map(|call| (message.head.id, call)));
                world.ledger.conflicts += 1;
            }
        }
    }

    pub fn act(&mut self, core: Option<&mut Cluster>, world: &mut World) {
        if let Some(call) = self.elector.poll_call(world.now) {
            let delay = world.up_to(SECOND / 10);
            world.after(delay, Event::Lock(self.pid, call));
        }
        let date = self.date(world);
        let Some((term, core)) = self.term.as_mut().zip(core) else { return };
        for (id, _) in term.hanging.extract_if(.., |_, until| *until <= world.now) {
            core.handle_down(Down::Message(UPLINK, ClusterMessage::cancel(id)), world.now);
            world.ledger.note_cancel(id);
        }
        term.queue.handle_deadline(date);
        while let Some(action) = term.queue.poll_action() {
            term.act(action, core, world);
        }
        if let Some(changes) = term.queue.poll_write() {
            term.writing = Some(changes.clone());
            let delay = world.up_to(SECOND / 5);
            world.after(delay, Event::For(self.pid, Input::Written(term.number)));
        }
    }

    /// A leader renews every two seconds, which is often enough to look at the queue's deadlines too.
    pub fn poll_deadline(&self, world: &World) -> Option<Instant> {
        let hanging = self.term.iter().flat_map(|term| term.hanging.values().copied());
        hanging.chain(self.elector.poll_deadline(world.now)).min()
    }
}

impl Term {
    fn apply(&mut self, delta: Delta, date: Timestamp, world: &mut World) {
        match delta {
            Delta::Gone(name, reason) => self.registry.detach(&name, reason, date),
            Delta::Attached(signed) => {
                self.registry.handle_attached(codec::decode(&signed).unwrap(), CREDENTIAL.key, date, date);
            }
        }
        world.ledger.check_registry(&self.registry);
        self.registry.take_events();
        for name in self.registry.take_changed() {
            match self.registry.is_online(&name) {
                true => self.queue.handle_online(&name),
                false => self.queue.handle_offline(&name),
            }
            let record = self.registry.get(&name).filter(|_| world.store_owner == self.number);
            world.stored.clusters.extend(record.map(|record| (name.clone(), record.clone())));
        }
    }

    fn act(&mut self, action: Action, core: &mut Cluster, world: &mut World) {
        let message = match action {
            Action::Abandon(turn) => match self.calls.extract_if(.., |_, call| call.turn == turn).next() {
                Some((id, _)) => ClusterMessage::cancel(id),
                None => return,
            },
            Action::Call(call) => {
                let (destination, method, uri, headers, body) = Default::default();
                let request = Request { destination, method, uri, headers, body, user: None };
                let (id, attempt) = (world.unique(), call.attempt.clone());
                let order = call.terms.map_or(Order::Ask(attempt.clone()), |terms| Order::Run(attempt, terms, request));
                world.ledger.note_dispatch(self.number);
                let message = ClusterMessage::new(Kind::TASK, id, Route::Request(vec![call.cluster.clone()]), &order);
                self.calls.insert(id, call);
                message
            }
        };
        core.handle_down(Down::Message(UPLINK, message), world.now);
    }

    fn operate(&mut self, everyone: bool, date: Timestamp, core: &mut Cluster, world: &mut World) {
        let mut clusters: Vec<_> = world.sites().map(|site| site.name.clone()).collect();
        world.rng.shuffle(&mut clusters);
        clusters.truncate(if everyone { usize::MAX } else { world.rng.usize(1..=4) });
        let (id, choice) = (world.unique(), if everyone { 0 } else { world.rng.u8(..20) });
        let earlier = world.rng.choice(world.stored.specs.keys().collect::<Vec<_>>());
        match (choice, earlier) {
            (0..12, _) => {
                let hangs = choice >= 10;
                self.hanging.extend(hangs.then_some((id, world.now + TIMEOUT)));
                world.ledger.note_request(id, self.number, &clusters, world.now);
                // Some are longer than a window, and so are still being sent when a link dies.
                let payload = if hangs { HANG.into() } else { vec![0; if choice == 9 { 40_000 } else { 0 }].into() };
                let request = ClusterMessage::raw(Kind::REQUEST, id, Route::Request(clusters), payload);
                core.handle_down(Down::Message(UPLINK, request), world.now);
            }
            (12, Some(task)) => self.queue.cancel(task, date),
            (13, Some(task)) if !world.ledger.was_restored => {
                drop(self.queue.retry(task, &clusters, 600 * SECOND, date))
            }
            _ => {
                let (user, destination, method, path) = Default::default();
                let ttl = Span(if choice == 14 { 20 * SECOND } else { 3600 * SECOND });
                let (id, role, timeout) = (id.to_string().parse().unwrap(), types::Role::Admin, Span(TIMEOUT));
                let (serial, request_bytes, created) = (0, 0, date);
                let spec = Spec {
                    id,
                    serial,
                    user,
                    role,
                    created,
                    ttl,
                    timeout,
                    destination,
                    method,
                    path,
                    query: None,
                    request_bytes,
                    clusters,
                    targets_digest: None,
                };
                self.queue.submit(spec, Bytes::new()).unwrap();
            }
        }
    }
}
