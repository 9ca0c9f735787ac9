//! One running controller: its links down and its router, below a site's or a root's upper half.

use std::{collections::BTreeMap, time::Instant};

use super::{
    root::Root,
    rules::Sabotage,
    site::Site,
    wires::{End, WireId},
    world::{CREDENTIAL, Event, Input, Pid, Stamp, World},
};
use crate::{
    channel::{LinkId, Up},
    cluster::router::{Action, Router},
    message::{ClusterName, Kind, Reason, Route},
    tunnel::Side,
};

pub enum Part {
    Site(Box<Site>),
    Root(Box<Root>),
}

pub struct Process {
    pub pid: Pid,
    pub machine: usize,
    pub name: ClusterName,
    pub part: Part,
    /// A root has one only while it leads.
    pub router: Option<Router<Stamp>>,
    /// A link down has its wire's number.
    pub children: BTreeMap<LinkId, End>,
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
        let (part, router) = if name.is_root() {
            (Part::Root(Box::new(Root::start(world, pid, machine))), None)
        } else {
            let router = Router::new(name.clone(), world.stamp.clone(), Vec::new());
            (Part::Site(Box::new(Site::start(world, pid, machine, is_clone))), Some(router))
        };
        Self {
            pid,
            machine,
            name,
            part,
            router,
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
            && root.review_term(&mut self.router, world)
        {
            let reason = Reason::new(crate::message::Code::NOT_LEADER, "");
            std::mem::take(&mut self.children).into_values().for_each(|end| end.close(&reason, world));
        }
        match (input, &mut self.router) {
            (Input::Accepted(wire, child), Some(router)) => {
                self.children.insert(link_of(wire), End::new(wire, Side::Parent));
                router.handle_link_up(link_of(wire), child, CREDENTIAL, now);
            }
            (Input::Accepted(wire, _), None) => world.lose(wire, false),
            (Input::Batch(wire, batch), Some(router)) if self.children.contains_key(&link_of(wire)) => {
                let (messages, result) = self.children.get_mut(&link_of(wire)).unwrap().receive(batch);
                messages.into_iter().for_each(|message| router.handle_child(link_of(wire), message, now));
                if let Err(reason) = result {
                    self.lose_child(link_of(wire), &reason, world);
                }
            }
            (Input::Dead(wire, code), _) if self.children.contains_key(&link_of(wire)) => {
                self.lose_child(link_of(wire), &Reason::new(code, ""), world);
            }
            (input, router) => match (&mut self.part, router) {
                (Part::Site(site), Some(router)) => site.handle(input, router, world),
                (Part::Root(root), router) => root.handle(input, router.as_mut(), world),
                (Part::Site(_), None) => unreachable!("a site always routes"),
            },
        }
        self.pump(world);
    }

    fn lose_child(&mut self, link: LinkId, reason: &Reason, world: &mut World) {
        world.ledger.note_close(reason);
        if let (Some(mut end), Some(router)) = (self.children.remove(&link), &mut self.router) {
            router.handle_link_down(link, reason, &end.mux.abort(reason), world.now);
        }
    }

    /// Passes on what the cores have put out until they are all still, and sets the alarm.
    fn pump(&mut self, world: &mut World) {
        self.router.iter_mut().for_each(|router| router.handle_deadline(world.now));
        loop {
            match (&mut self.part, &mut self.router) {
                (Part::Site(site), Some(router)) => site.act(router, world),
                (Part::Root(root), router) => root.act(router.as_mut(), world),
                (Part::Site(_), None) => unreachable!("a site always routes"),
            }
            if !self.route(world) {
                break;
            }
        }
        self.children.values_mut().for_each(|end| end.flush(world));
        let own = match &mut self.part {
            Part::Site(site) => {
                site.parents.values_mut().for_each(|end| end.flush(world));
                site.failover.poll_deadline()
            }
            Part::Root(root) => root.poll_deadline(world),
        };
        let wake = own.into_iter().chain(self.router.as_ref().and_then(Router::poll_deadline)).min();
        if let Some(wake) = wake.filter(|wake| self.wake.is_none_or(|set| *wake < set)) {
            self.wake = Some(wake);
            world.at(wake, Event::For(self.pid, Input::Wake));
        }
    }

    /// Says whether anything went to the upper half.
    fn route(&mut self, world: &mut World) -> bool {
        let Some(router) = &mut self.router else { return false };
        while let Some(action) = router.poll_action() {
            match action {
                Action::Send(_, message) if message.head.route == Route::Cancel && world.is(Sabotage::DropCancels) => {}
                Action::Send(link, message) => {
                    let sent = self.children.get_mut(&link).map(|end| end.mux.send(message));
                    assert_eq!(sent, Some(Ok(())));
                }
                Action::Close(link, reason) => self.children.remove(&link).unwrap().close(&reason, world),
            }
        }
        let mut is_moving = false;
        while let Some(Up(link, message)) = router.poll_deltas().or_else(|| router.poll_up()) {
            is_moving = true;
            match &mut self.part {
                _ if message.head.kind == Kind::NO_ANSWER && world.is(Sabotage::DropFailures) => {}
                Part::Site(site) => site.send(link, message),
                Part::Root(root) => root.handle_up(&message, world),
            }
        }
        is_moving
    }
}
