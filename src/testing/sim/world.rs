//! What outlives a process: the clock, the machines and their disks, the lock, and the root's store.

use std::{
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    SECOND,
    content::Published,
    hostile::Hostile,
    keyring::{FakeKeyring, KnownTime},
    root::Stored,
    rules::{Ledger, Sabotage},
    wires::{Wire, WireId},
};
use crate::{
    channel::LinkId,
    edge::{FailoverPolicy, candidates::Target, core::DialOutcome, saved::SavedState},
    election::elector::{LockCall, LockReply, Record, Version},
    message::{ClusterName, Code, ProcessId},
    net::Address,
    seal::Rejections,
    services::{settings::ParentOrder, tasks::journal::Pages},
    testing::storage::MemoryStorage,
    tunnel::transport::ParentAddress,
};

pub type Pid = u64;

pub enum Event {
    Boot(usize),
    Fault,
    Operate,
    Dial(Pid, LinkId, Target),
    Lock(Pid, LockCall),
    For(Pid, Input),
}

pub enum Input {
    Wake,
    Batch(WireId, Bytes),
    Dead(WireId, Code),
    Accepted(WireId, ClusterName),
    /// With the wire, if the dial made one.
    Dialled(LinkId, Target, DialOutcome, Option<WireId>),
    /// The destination has answered this request.
    Answered(LinkId, u64),
    TaskEnded(LinkId, u64),
    /// A site's next step with a revision is due.
    Install,
    AssignParent(Option<ParentOrder>),
    SetHeartbeat(Option<Duration>),
    Lock(LockReply),
    /// A write of this term has reached the store.
    Written(u64),
    RolloutWritten(u64),
    Operate {
        everyone: bool,
    },
}

#[derive(Clone, Default)]
pub struct Disk {
    pub saved: SavedState,
    pub journal: Pages,
    /// As JSON, or empty.
    pub installation: Vec<u8>,
}

pub struct Machine {
    pub name: ClusterName,
    pub address: Address,
    /// The first is home, and the homes form a tree. The others may point anywhere, so loops do form.
    pub parents: Vec<ParentAddress>,
    pub home: ClusterName,
    pub policy: FailoverPolicy,
    pub disk: Disk,
    pub backup: Disk,
    pub cache: MemoryStorage,
    pub process: Option<Pid>,
    /// With its power off, a dial hangs instead of being refused.
    pub is_dark: bool,
    /// How far a root's date is from the true one, in seconds.
    pub clock_error: i64,
    pub cut_from_lock_until: Instant,
}

pub struct World {
    pub start: Instant,
    pub now: Instant,
    pub rng: fastrand::Rng,
    events: BTreeMap<(Instant, u64), Event>,
    pub machines: Vec<Machine>,
    pub wires: Vec<Wire>,
    pub keyring: FakeKeyring,
    lock: Option<(Record, u64)>,
    pub stored: Stored,
    pub backup: Stored,
    /// The last term to have claimed the store, which fences the writes of all others.
    pub store_owner: u64,
    pub ledger: Ledger,
    pub sabotage: Option<Sabotage>,
    pub is_healed: bool,
    /// Each process may start as release 0.1.0, so that machines are upgraded and go back.
    pub is_mixed: bool,
    pub hostile: Option<Hostile>,
    pub rejections: Rejections,
    pub published: Published,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let (mut rng, now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let (roots, sites) = (rng.usize(1..=3), rng.usize(3..=8));
        let name = |at: usize| if at < roots { ClusterName::root() } else { format!("n{at}").parse().unwrap() };
        let address = |at: usize| format!("n{at}:1").parse::<Address>().unwrap();
        let machines = (0..roots + sites).map(|at| {
            let home = rng.usize(roots - 1..at.max(roots));
            let mut parents: Vec<_> = if home < roots { (0..roots).collect() } else { vec![home] };
            rng.shuffle(&mut parents);
            parents.extend(
                Some(rng.usize(roots..roots + sites)).filter(|other| rng.bool() && ![at, home].contains(other)),
            );
            Machine {
                name: name(at),
                address: address(at),
                parents: parents.into_iter().map(|parent| address(parent).into()).collect(),
                home: name(home),
                policy: if rng.u8(..5) == 0 { FailoverPolicy::Configured } else { FailoverPolicy::Any },
                disk: Disk::default(),
                backup: Disk::default(),
                cache: MemoryStorage::default(),
                process: None,
                is_dark: false,
                clock_error: 0,
                cut_from_lock_until: now,
            }
        });
        let machines = machines.collect();
        let relays = Rc::new((roots..roots + sites).filter(|_| rng.bool()).map(name).collect());
        let (is_mixed, hostile) = match rng.u8(..4) {
            0 => (true, None),
            1 => (false, Some(Hostile::default())),
            _ => (false, None),
        };
        Self {
            published: Published::new(&mut rng),
            is_mixed,
            hostile,
            rejections: Rejections::default(),
            start: now,
            now,
            rng,
            events: BTreeMap::new(),
            machines,
            wires: Vec::new(),
            keyring: FakeKeyring {
                relays,
                nonces: Rc::default(),
                process: ProcessId(0),
                fresh_until: now + 86_400 * SECOND,
                now: Rc::new(now.into()),
                is_older: false,
                time: KnownTime::new(now),
            },
            lock: None,
            stored: Stored::default(),
            backup: Stored::default(),
            store_owner: 0,
            ledger: Ledger::default(),
            sabotage,
            is_healed: false,
        }
    }

    pub fn keyring_of(&mut self, pid: Pid) -> FakeKeyring {
        let (is_older, time) = (self.is_mixed && self.rng.bool(), KnownTime::new(self.now));
        FakeKeyring { process: ProcessId(pid), is_older, time, ..self.keyring.clone() }
    }

    /// Never the same twice, and always greater.
    pub fn unique(&self) -> u64 {
        self.keyring.nonces.replace(self.keyring.nonces.get() + 1) + 1
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        Duration::from_millis(self.rng.u64(1..=longest.as_millis() as u64))
    }

    pub fn at(&mut self, when: Instant, event: Event) {
        self.events.insert((when.max(self.now), self.unique()), event);
    }

    pub fn after(&mut self, delay: Duration, event: Event) {
        self.at(self.now + delay, event);
    }

    pub fn next_before(&mut self, end: Instant) -> Option<Event> {
        let next = self.events.first_entry().filter(|first| first.key().0 <= end).map(|first| first.remove_entry());
        self.now = next.as_ref().map_or(end, |((when, _), _)| *when);
        self.keyring.now.set(self.now);
        next.map(|(_, event)| event)
    }

    pub fn sites(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| !machine.name.is_root())
    }

    /// The API server's part. A root that is cut off gets no reply in time, though its write may apply.
    pub fn apply_to_lock(&mut self, pid: Pid, call: LockCall) {
        let machine = self.machines.iter().find(|machine| machine.process == Some(pid));
        let is_cut = machine.is_some_and(|machine| self.now < machine.cut_from_lock_until);
        let version = |number: u64| Version(number.to_string());
        let reply = match call {
            LockCall::Write { .. } if is_cut && self.rng.u8(..4) > 0 => LockReply::Failed,
            LockCall::Write { replaces, .. } if replaces != self.lock.as_ref().map(|lock| version(lock.1)) => {
                LockReply::Conflict
            }
            call => {
                if let LockCall::Write { record, .. } = call {
                    self.lock = Some((record, self.unique()));
                }
                self.lock
                    .clone()
                    .map_or(LockReply::Absent, |(record, number)| LockReply::Holds(record, version(number)))
            }
        };
        let (reply, delay) = if is_cut { (LockReply::Failed, 5 * SECOND) } else { (reply, SECOND / 10) };
        let delay = self.up_to(delay);
        self.after(delay, Event::For(pid, Input::Lock(reply)));
    }
}
