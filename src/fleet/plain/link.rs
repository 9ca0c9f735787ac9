//! The root's end of one plain child's link, from the hello to its end.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until},
};

use crate::{
    channel::ClusterMessage,
    fleet::{Fleet, state::State},
    identity::random,
    message::{
        ClusterName, Code, Kind, Reason, Route,
        payload::{Answer, NoAnswer},
    },
    ote::{
        self, Command, Link, MAX_SUBTREE, Message, Neighbours, Outbox, Subtree, translate,
        trunk::{self, Hello},
    },
    pipe::{Hold, Pipe},
    text,
};

/// Each is a stream, and the link from the root to its child must keep room for the gateway's.
const MAX_LINKS_THROUGH_A_CHILD: usize = 1000;
/// Of the few siblings that a child is told of, this many may be enrolled parents that its children had before.
const MAX_EARLIER_PARENTS: usize = 4;
/// How soon a name that has become free, or has been enrolled or removed, is noticed.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// A review walks the whole subtree, so a run of registrations shares one.
const SETTLE: Duration = Duration::from_millis(50);

/// What those who ask share with the link's task.
pub struct Line {
    pub id: u64,
    pub outbox: Outbox,
    pub subtree: Mutex<Subtree>,
    /// By the id of the request. `None` once the link has ended.
    pub waiting: Mutex<Option<Waiting>>,
}

pub type Waiting = HashMap<(String, ClusterName), oneshot::Sender<Result<Answer, NoAnswer>>>;

struct Driver {
    fleet: Fleet,
    line: Arc<Line>,
    hello: Hello,
    /// The enrolled cluster that the child dialled.
    parent: ClusterName,
    /// The root's child on the way there.
    through: Option<ClusterName>,
    below: BTreeSet<ClusterName>,
    /// So that each refusal is logged once.
    refused: BTreeSet<String>,
    names_taken: BTreeSet<ClusterName>,
    told: Neighbours,
    has_changed: bool,
}

impl Fleet {
    /// Judges a plain child that has dialled `parent`, and replies with its stream or the reason why not.
    pub(in crate::fleet) fn greet_plain(&self, parent: ClusterName, id: u64, hello: Hello, hold: Option<Hold>) {
        let (near, far) = Pipe::pair();
        let link = trunk::start(near);
        let response = self.admit_plain(&parent, hello, &link).map(|driver| self.spawn(driver.run(link)));
        let mut reply = ClusterMessage::new(Kind::PLAIN_LINK, id, Route::Notice(parent), &response);
        reply.stream = response.is_ok().then_some(far);
        self.post(reply, hold);
    }

    /// A new name is saved at once, or a crash could leave a stored task for a cluster that the store lacks.
    fn change_plain<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        self.change(|state| {
            let (added, result) = (state.plain.added, edit(state));
            if state.plain.added != added {
                self.0.writer.hurry();
            }
            result
        })
    }

    fn admit_plain(&self, parent: &ClusterName, hello: Hello, link: &Link) -> Result<Driver, Reason> {
        self.leads().map_err(|refusal| Reason::new(Code::NOT_LEADER, refusal.text))?;
        if !self.0.config.insecure {
            let text = "the root refuses plain OTE-Stack links: enrol this site with a token, or start the root with \
                        --insecure";
            return Err(Reason::new(Code::STRANGER, text));
        }
        let line = Arc::new(Line {
            id: u64::from_le_bytes(random()),
            outbox: link.outbox().clone(),
            subtree: Mutex::new(Subtree::new(hello.name.clone())),
            waiting: Mutex::new(Some(Waiting::new())),
        });
        let through = self.change_plain(|state| {
            let through = state.registry.path(parent).get(1).map(|name| ClusterName::clone(name));
            if let Some(top) = &through
                && state.plain.through.get(top).is_some_and(|links| *links >= MAX_LINKS_THROUGH_A_CHILD)
            {
                let text = format!("{MAX_LINKS_THROUGH_A_CHILD} plain links already come through {top}; enrol some");
                return Err(Reason::new(Code::OVERLOADED, text));
            }
            state.grant(&line, &hello.name, parent, hello.listen.as_ref())?;
            through.iter().for_each(|top| *state.plain.through.entry(top.clone()).or_default() += 1);
            state.plain.children.entry(parent.clone()).or_default().insert(hello.name.clone(), hello.listen.clone());
            Ok(through)
        })?;
        let (below, refused, names_taken, told) = Default::default();
        let (fleet, parent) = (self.clone(), parent.clone());
        Ok(Driver { fleet, line, hello, parent, through, below, refused, names_taken, told, has_changed: false })
    }
}

impl Driver {
    async fn run(mut self, mut link: Link) {
        let mut due = Instant::now();
        let reason = loop {
            let step = tokio::select! {
                biased;
                () = sleep_until(due) => {
                    due = Instant::now() + REVIEW_INTERVAL;
                    self.review()
                }
                message = link.recv() => message.and_then(|message| self.handle(message)),
            };
            if let Err(reason) = step {
                break reason;
            }
            if self.has_changed {
                due = due.min(Instant::now() + SETTLE);
            }
        };
        link.close(reason.clone());
        self.leave(&reason);
    }

    fn handle(&mut self, message: Message) -> Result<(), Reason> {
        let sender = message.head.cluster.parse::<ClusterName>().ok();
        match message.head.command() {
            Command::ClusterRegist | Command::ClusterUnregist | Command::SubTreeRoute => {
                self.has_changed = true;
                self.line.subtree.lock().handle(&message)?;
            }
            Command::ControlResp => {
                let result = translate::answer(&message)?;
                let key = sender.map(|name| (message.head.id, name));
                if let Some(asker) = key.and_then(|key| self.line.waiting.lock().as_mut()?.remove(&key)) {
                    let _ = asker.send(result);
                }
            }
            Command::EdgeReport => {
                let is_ours = |driver: &Self, name: &_| driver.fleet.0.state.lock().is_held_by(name, &driver.line);
                let name = sender.unwrap_or_else(ClusterName::root);
                if self.has_changed && !is_ours(self, &name) {
                    self.review()?;
                }
                if is_ours(self, &name) {
                    self.fleet.pass_edge_report(&name, message.body)?;
                } else {
                    ote::edge_reports(&message)?;
                }
            }
            Command::ControlReq | Command::ControlMultiReq => {
                return Err(Reason::new(
                    Code::PROTOCOL,
                    "the plain child sent a request, and requests travel only down",
                ));
            }
            Command::NeighborRoute | Command::Reserved => {}
        }
        Ok(())
    }

    /// Brings the registry in line with the subtree, and the child with its siblings.
    fn review(&mut self) -> Result<(), Reason> {
        self.has_changed = false;
        let neighbours = self.fleet.clone().change_plain(|state| {
            if !state.is_held_by(&self.hello.name, &self.line) {
                let text = format!("{} was enrolled, removed or cut off", self.hello.name);
                return Err(Reason::new(Code::REMOVED, text));
            }
            self.place_subtree(state)?;
            let siblings = state.plain.children.get(&self.parent).into_iter().flatten();
            let dialable = siblings.filter_map(|(name, at)| Some((name.to_string(), at.as_ref()?.to_string())));
            Ok(Neighbours {
                childs: Neighbours::few(self.enrolled_fallbacks(state).into_iter().chain(dialable)),
                ..Neighbours::default()
            })
        })?;
        if neighbours != self.told && self.line.outbox.try_send(neighbours.message()).is_ok() {
            self.told = neighbours;
        }
        Ok(())
    }

    /// Enrolled clusters to name as the child's siblings, so that its own children fail over to them too.
    ///
    /// OTE-Stack forgets its configured parent when it fails over. Knowing only plain parents, it would be stranded
    /// when the last of them is enrolled without `--insecure`. These are the parents that those children had before,
    /// which they can reach, and the child's own parent, which is known to take plain links.
    fn enrolled_fallbacks(&self, state: &State) -> Vec<(String, String)> {
        if self.below.is_empty() {
            return Vec::new();
        }
        let below = self.below.iter().filter_map(|name| state.registry.get(name));
        let children = below.filter(|record| record.parent.as_ref() == Some(&self.hello.name));
        let earlier: BTreeSet<_> = children.flat_map(|it| &it.history).filter_map(|it| it.parent.as_deref()).collect();
        let dialable = |name: &str| {
            let address = match state.registry.find(name) {
                Some(record) => record.address.as_ref().filter(|_| !record.plain && record.offline.is_none()),
                None => self.fleet.0.config.advertise.as_ref().filter(|_| name == "root"),
            };
            Some((name.to_owned(), address?.to_string()))
        };
        let earlier = earlier.into_iter().filter_map(dialable).take(MAX_EARLIER_PARENTS);
        earlier.chain(dialable(self.parent.as_str())).collect()
    }

    fn place_subtree(&mut self, state: &mut State) -> Result<(), Reason> {
        let (child, line) = (&self.hello.name, &self.line);
        let (mut below, mut refused) = (BTreeSet::new(), BTreeSet::new());
        line.subtree.lock().walk(|written, parent, address| {
            let name = written.parse().map_err(|error| Reason::new(Code::PROTOCOL, format!("{error}")));
            let granted = name.and_then(|name| state.grant(line, &name, parent, address).map(|()| name));
            if let Err(reason) = &granted {
                refused.insert(written.to_owned());
                if !self.refused.contains(written) && state.logged_refusals.take("refusals", Instant::now().into_std()) {
                    let cluster = text::line(written);
                    tracing::warn!(%cluster, via = %child, code = reason.code.label(), %reason, "refused a plain cluster");
                }
            }
            below.extend(granted.clone());
            granted.ok()
        });
        let gone = Reason::new(Code::CONNECTION_LOST, format!("it is no longer below the plain relay {child}"));
        self.below.difference(&below).for_each(|name| state.release(line, name, &gone));
        self.names_taken.extend(below.difference(&self.below).cloned());
        (self.below, self.refused) = (below, refused);
        if self.names_taken.len() > 2 * MAX_SUBTREE {
            return Err(Reason::new(Code::OVERLOADED, format!("{child} has named over {} clusters", 2 * MAX_SUBTREE)));
        }
        Ok(())
    }

    fn leave(self, reason: &Reason) {
        let name = &self.hello.name;
        self.fleet.change(|state| {
            std::iter::once(name).chain(&self.below).for_each(|name| state.release(&self.line, name, reason));
            // A newer link may have the name by now, below the same parent.
            let is_back = state.holder(name).is_some()
                && state.registry.get(name).is_some_and(|record| record.parent.as_ref() == Some(&self.parent));
            let plain = &mut state.plain;
            if !is_back
                && plain.children.get_mut(&self.parent).is_some_and(|all| all.remove(name).is_some() && all.is_empty())
            {
                plain.children.remove(&self.parent);
            }
            self.through.iter().for_each(|top| *plain.through.entry(top.clone()).or_insert(1) -= 1);
        });
        let text = format!("the plain link to {name} ended before the answer came: {reason}");
        let lost = NoAnswer::unknown(Code::CONNECTION_LOST, text);
        let waiting = self.line.waiting.lock().take().unwrap_or_default();
        waiting.into_values().for_each(|asker| drop(asker.send(Err(lost.clone()))));
    }
}
