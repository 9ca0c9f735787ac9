//! A root's upper half: the elector, the registry, the task queue, and an operator who keeps both busy.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    SECOND,
    content::Transfers,
    keyring::{CREDENTIAL, FakeKeyring, sign_time},
    process::Cluster,
    rollouts::{self, Leader},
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
    identity::Keyring,
    message::{
        Claim, ClusterName, Kind, Route, codec,
        payload::{Delta, NoAnswer, Path, Request},
        task::{Order, TaskId},
    },
    net::Address,
    seal::{Addressee, AnswerKey, RootSeal, SealedBody, read_answer},
};

/// The payload of a request that no destination answers, and that the root must cancel.
pub const HANG: &[u8] = b"hang";
pub const TIMEOUT: Duration = Duration::from_secs(10);
const LIFETIME: Duration = Duration::from_secs(120);
const UPLINK: LinkId = LinkId(0);

#[derive(Clone, Default)]
pub struct Stored {
    clusters: BTreeMap<ClusterName, ClusterRecord>,
    pub specs: BTreeMap<TaskId, Spec>,
    slots: BTreeMap<(TaskId, ClusterName), Slot>,
    pub rollouts: rollouts::Stored,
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
    /// `None` in release 0.1.0.
    seal: Option<RootSeal>,
    answer_keys: BTreeMap<(u64, ClusterName), AnswerKey>,
    replies: Vec<ClusterMessage>,
    /// `None` in release 0.1.0.
    pub rollouts: Option<Leader>,
}

pub struct Root {
    pid: Pid,
    machine: usize,
    elector: Elector,
    keyring: FakeKeyring,
    pub term: Option<Term>,
}

impl Root {
    pub fn start(world: &mut World, keyring: FakeKeyring, machine: usize) -> Self {
        let pid = keyring.process.0;
        let identity = world.machines[machine].address.to_string();
        let holder = Holder { identity, instance: pid.to_string(), api_address: String::new() };
        let timings = Timings { lease: 15 * SECOND, renew_deadline: 10 * SECOND, retry: 2 * SECOND };
        Self { pid, machine, keyring, elector: Elector::new(holder, timings, world.rng.u64(..), world.now), term: None }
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
            let seal = (!self.keyring.is_older).then(|| RootSeal::new(world.rejections.clone()));
            let time = sign_time(self.date(world).unix(), Some(0), seal.as_ref().map(RootSeal::public_key));
            self.keyring.install_time(time, Some(0));
            let core = core.insert(Cluster::new(
                ClusterName::root(),
                self.keyring.clone(),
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
            let (writing, calls, hanging, answer_keys, replies) = Default::default();
            self.term = Some(Term {
                rollouts: seal.is_some().then(|| Leader::start(world.store_owner, world)),
                own_number,
                number: world.store_owner,
                queue,
                writing,
                calls,
                hanging,
                registry,
                seal,
                answer_keys,
                replies,
            });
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
            (Input::RolloutWritten(number), Some((term, _))) if number == term.number => {
                term.rollouts.iter_mut().for_each(|leader| leader.handle_written(world));
            }
            (Input::Operate { everyone }, Some((term, core))) => {
                term.operate(everyone, date, core, world);
                term.rollouts.iter_mut().filter(|_| !everyone).for_each(|leader| leader.operate(date.unix(), world));
            }
            _ => {}
        }
    }

    pub fn handle_up(&mut self, mut message: ClusterMessage, transfers: &mut Transfers, world: &mut World) {
        let (date, id) = (self.date(world), message.head.id);
        let Some(term) = &mut self.term else { return };
        match &message.head.route {
            Route::Answer(names) => names.iter().for_each(|name| term.handle_answer(name, &message, date, world)),
            Route::Hop => {
                message.read::<Vec<Delta>>().unwrap().into_iter().for_each(|delta| term.apply(delta, date, world))
            }
            Route::Report(origin) if message.head.kind == Kind::ASK_TIME => {
                let time = sign_time(date.unix(), Some(id), term.seal.as_ref().map(RootSeal::public_key));
                term.replies.push(ClusterMessage::raw(Kind::TIME, id, Route::Notice(origin.clone()), time));
            }
            Route::Report(origin) if message.head.kind == Kind::SEALED => {
                let (origin, seal) = (origin.clone(), term.seal.as_mut());
                let key = term.registry.get(&origin).and_then(|record| record.seal_key);
                if seal.is_some_and(|seal| seal.open_report(&origin, key, &mut message, date.unix()).is_ok()) {
                    message.stream.into_iter().for_each(|pipe| transfers.serve(pipe));
                }
            }
            _ => world.ledger.conflicts += usize::from(message.head.kind == Kind::CONFLICT),
        }
    }

    pub fn act(&mut self, core: Option<&mut Cluster>, world: &mut World) {
        if let Some(call) = self.elector.poll_call(world.now) {
            let delay = world.up_to(SECOND / 10);
            world.after(delay, Event::Lock(self.pid, call));
        }
        let date = self.date(world);
        let Some((term, core)) = self.term.as_mut().zip(core) else { return };
        // As the product does when the date has been set.
        if self.keyring.time().is_none_or(|time| time.abs_diff(date.unix()) > 5 * SECOND) {
            let time = sign_time(date.unix(), Some(0), term.seal.as_ref().map(RootSeal::public_key));
            self.keyring.install_time(time, Some(0));
        }
        for (id, _) in term.hanging.extract_if(.., |_, until| *until <= world.now) {
            core.handle_down(Down::Message(UPLINK, ClusterMessage::cancel(id)), world.now);
            world.ledger.note_cancel(id);
        }
        term.replies.drain(..).for_each(|reply| core.handle_down(Down::Message(UPLINK, reply), world.now));
        term.queue.handle_deadline(date);
        while let Some(action) = term.queue.poll_action() {
            term.act(action, date, core, world);
        }
        let (requests, late, is_writing) =
            term.rollouts.as_mut().map(|leader| leader.act(&term.registry, date.unix(), world)).unwrap_or_default();
        let requests = requests
            .into_iter()
            .map(|(id, site, request)| term.request(Kind::APPS_SYNC, id, vec![site], codec::encode(&request), date));
        for message in late.into_iter().map(ClusterMessage::cancel).chain(requests) {
            core.handle_down(Down::Message(UPLINK, message), world.now);
        }
        if is_writing {
            let delay = world.up_to(SECOND / 5);
            world.after(delay, Event::For(self.pid, Input::RolloutWritten(term.number)));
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
    fn recipient(&self, name: &ClusterName) -> Option<Addressee> {
        let key = self.registry.get(name)?.seal_key.filter(|_| self.seal.is_some())?;
        Some(Addressee { name: name.clone(), key })
    }

    /// Either all of `names` seal, or none.
    fn request(
        &mut self,
        kind: Kind,
        id: u64,
        names: Vec<ClusterName>,
        payload: Bytes,
        date: Timestamp,
    ) -> ClusterMessage {
        let targets = Vec::from_iter(names.iter().filter_map(|name| self.recipient(name)));
        let Some(seal) = self.seal.as_mut().filter(|_| !targets.is_empty()) else {
            return ClusterMessage::raw(kind, id, Route::Request(names), payload);
        };
        let (request, keys) = seal.seal_request(kind, id, &SealedBody::new(&payload), &targets, date.unix() + LIFETIME);
        self.answer_keys.extend(names.into_iter().map(|name| (id, name)).zip(keys));
        request
    }

    fn handle_answer(&mut self, name: &ClusterName, answer: &ClusterMessage, date: Timestamp, world: &mut World) {
        let (id, path) = (answer.head.id, || self.registry.path(name).into_iter().cloned().collect());
        let key = self.answer_keys.get(&(id, name.clone())).copied();
        let answer = ClusterMessage { child: answer.child.clone(), ..answer.copy() };
        let mut result =
            read_answer(name, key, answer, &world.rejections, path).and_then(|answer| match answer.head.kind {
                Kind::NO_ANSWER => Err(answer.read::<NoAnswer>().unwrap()),
                _ => Ok(answer),
            });
        if let Some(leader) = self.rollouts.as_mut().filter(|leader| leader.is_waiting_for(id)) {
            return leader.handle_reply(id, result.ok().and_then(|reply| reply.read().unwrap()), date.unix());
        }
        let Some(call) = self.calls.remove(&id) else {
            let is_trusting = world.hostile.is_none();
            let did_not_run = |why: NoAnswer| why.is_proven_not_run() || (is_trusting && !why.may_have_run);
            return world.ledger.note_result(id, name, result.map(drop).map_err(|why| !did_not_run(why)));
        };
        if let Some(why) = result.as_mut().err().filter(|_| world.is(Sabotage::BelieveRelays)) {
            why.relay = None;
        }
        self.queue.handle_reply(&call.cluster, call.turn, result.map(|reply| reply.read().unwrap()), date);
    }

    fn apply(&mut self, delta: Delta, date: Timestamp, world: &mut World) {
        match delta {
            Delta::Gone(name, reason) => self.registry.detach(&name, reason, date),
            Delta::Attached(signed) => {
                self.registry.handle_attached(Claim::decode(&signed).unwrap(), CREDENTIAL.key, date, date);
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

    fn act(&mut self, action: Action, date: Timestamp, core: &mut Cluster, world: &mut World) {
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
                let message = self.request(Kind::TASK, id, vec![call.cluster.clone()], codec::encode(&order), date);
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
                // A hostile relay may keep a cancel from the site.
                let hangs = choice >= 10 && world.hostile.is_none();
                // Some are longer than a window, and so are still being sent when a link dies.
                let mut body = vec![0; if choice == 9 { 60_000 } else { 9 }];
                if choice == 9 {
                    // The zeros that are left get it compressed.
                    fastrand::Rng::with_seed(1).fill(&mut body[..40_000]);
                }
                let payload: Bytes = if hangs { HANG.into() } else { body.into() };
                let (sealed, mut unsealed): (Vec<_>, _) =
                    clusters.into_iter().partition(|it| self.recipient(it).is_some());
                unsealed.retain(|name| self.registry.is_online(name) || everyone);
                for names in [sealed, unsealed].into_iter().filter(|names| !names.is_empty()) {
                    let id = world.unique();
                    self.hanging.extend(hangs.then_some((id, world.now + TIMEOUT)));
                    world.ledger.note_request(id, self.number, &names, &payload, world.now);
                    let request = self.request(Kind::REQUEST, id, names, payload.clone(), date);
                    core.handle_down(Down::Message(UPLINK, request), world.now);
                }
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
                    needs_role: false,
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
