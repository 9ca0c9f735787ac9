//! One running controller: its links down and the core of `cluster`, below a site's or a root's upper half.

use std::{collections::BTreeMap, time::Instant};

use super::{
    content::Transfers,
    keyring::{CREDENTIAL, FakeKeyring},
    root::Root,
    rules::Sabotage,
    site::Site,
    wires::{End, WireId},
    world::{Event, Input, Pid, World},
};
use crate::{
    channel::{LinkId, Up},
    cluster::{ClusterCore, NewChild, router::Action},
    message::{ClusterName, Code, Reason, Route},
    tunnel::{self, Side},
};

pub type Cluster = ClusterCore<FakeKeyring>;

pub enum Part {
    Site(Box<Site>),
    Root(Box<Root>),
}

pub struct Process {
    pub pid: Pid,
    pub machine: usize,
    pub name: ClusterName,
    pub part: Part,
    keyring: FakeKeyring,
    /// A root has one only while it leads.
    pub cluster: Option<Cluster>,
    /// A link down has its wire's number.
    pub children: BTreeMap<LinkId, End>,
    pub transfers: Transfers,
    pub paused_until: Instant,
    /// What came while it was paused.
    pub inbox: Vec<Input>,
    wake: Option<Instant>,
}

pub fn link_of(wire: WireId) -> LinkId {
    LinkId(wire as u64)
}

impl Process {
    pub fn start(world: &mut World, machine: usize, is_clone: bool) -> Self {
        let (pid, name) = (world.unique(), world.machines[machine].name.clone());
        world.machines[machine].is_dark = false;
        let keyring = world.keyring_of(pid);
        let (part, cluster) = if name.is_root() {
            (Part::Root(Box::new(Root::start(world, keyring.clone(), machine))), None)
        } else {
            let cluster = Cluster::new(name.clone(), keyring.clone(), Vec::new(), Default::default());
            (Part::Site(Box::new(Site::start(world, keyring.clone(), machine, is_clone))), Some(cluster))
        };
        let cache = if is_clone { Default::default() } else { world.machines[machine].cache.clone() };
        Self {
            transfers: Transfers::start(world, &name, cache, keyring.is_older),
            pid,
            machine,
            name,
            part,
            keyring,
            cluster,
            children: BTreeMap::new(),
            paused_until: world.now,
            inbox: Vec::new(),
            wake: None,
        }
    }

    pub fn wires(&self) -> Vec<WireId> {
        let up = if let Part::Site(site) = &self.part { Some(site.parents.values()) } else { None };
        self.children.values().chain(up.into_iter().flatten()).map(|end| end.wire).collect()
    }

    pub fn handle(&mut self, input: Input, world: &mut World) {
        let now = world.now;
        self.wake.take_if(|wake| *wake <= now);
        if let Part::Root(root) = &mut self.part
            && root.review_term(&mut self.cluster, world)
        {
            let reason = Reason::new(Code::NOT_LEADER, "");
            std::mem::take(&mut self.children).into_values().for_each(|end| end.close(&reason, world));
        }
        match (&input, &mut self.cluster) {
            (Input::Accepted(wire, name), Some(cluster)) => {
                self.children.insert(link_of(*wire), End::new(*wire, Side::Parent));
                let child =
                    NewChild { name: name.clone(), credential: CREDENTIAL, serial: 0, from: ([0; 4], 0).into() };
                cluster.handle_connected(link_of(*wire), child, now);
            }
            (Input::Accepted(wire, _), None) => world.lose(*wire, false),
            (&Input::Batch(wire, _) | &Input::Dead(wire, _), Some(cluster))
                if let Some(end) = self.children.get_mut(&link_of(wire)) =>
            {
                for event in end.events(input, world) {
                    if let tunnel::Event::Closed(..) = event {
                        self.children.remove(&link_of(wire));
                    }
                    cluster.handle_event(link_of(wire), event, now);
                }
            }
            (_, cluster) => match &mut self.part {
                Part::Site(site) => site.handle(input, world),
                Part::Root(root) => root.handle(input, cluster.as_mut(), world),
            },
        }
        self.cluster.iter_mut().for_each(|cluster| cluster.handle_deadline(now));
        while self.step(world) {}

        let own = match &self.part {
            Part::Site(site) => site.core.poll_deadline(),
            Part::Root(root) => root.poll_deadline(world),
        };
        let wake = own.into_iter().chain(self.cluster.as_ref().and_then(Cluster::poll_deadline));
        let wake = wake.chain(self.transfers.poll_deadline()).min();
        if let Some(wake) = wake.filter(|wake| self.wake.is_none_or(|set| *wake < set)) {
            self.wake = Some(wake);
            world.at(wake, Event::For(self.pid, Input::Wake));
        }
    }

    /// Carries out the cores' actions, as the drivers do. Returns whether that may have led to more.
    fn step(&mut self, world: &mut World) -> bool {
        match &mut self.part {
            Part::Site(site) => site.act(world),
            Part::Root(root) => root.act(self.cluster.as_mut(), world),
        }
        let Some(cluster) = &mut self.cluster else { return false };
        if std::mem::take(&mut self.keyring.time.borrow_mut().has_changed) {
            cluster.handle_trust_changed(world.now);
        }
        let has_transferred = self.transfers.step(cluster, world);
        while let Some(mut action) = cluster.poll_action() {
            if let (Action::Send(link, message), Part::Site(_)) = (&mut action, &self.part) {
                world.tamper(*link, message, cluster, &mut self.children);
            }
            match action {
                Action::Send(_, message) if message.head.route == Route::Cancel && world.is(Sabotage::DropCancels) => {}
                Action::Send(link, message) => self.children.get_mut(&link).unwrap().mux.send(message).unwrap(),
                Action::Close(link, reason) => self.children.remove(&link).unwrap().close(&reason, world),
            }
        }
        let (has_exchanged, parents) = match &mut self.part {
            Part::Site(site) => (site.channels.exchange(&mut site.core, cluster, world.now), Some(&mut site.parents)),
            Part::Root(root) => {
                let ups = std::iter::from_fn(|| cluster.poll_up());
                (ups.map(|Up(_, message)| root.handle_up(message, &mut self.transfers, world)).count() > 0, None)
            }
        };
        let ends = self.children.values_mut().chain(parents.into_iter().flat_map(BTreeMap::values_mut));
        has_transferred
            || has_exchanged
            || ends.fold(false, |has_written, end| end.flush(world) | has_written)
            || self.transfers.is_woken()
    }
}
