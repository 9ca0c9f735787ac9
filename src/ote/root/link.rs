//! The root's end of one plain child's link, from the hello to its end.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{Root, link_id};
use crate::{
    admission::{Owner, Permit},
    channel::ClusterMessage,
    fleet::{
        Timestamp,
        registry::{Attachment, Backend, ClusterRecord, Core},
    },
    identity::random,
    limits::MAX_DEPTH,
    message::{ClusterName, Code, Kind, ProcessId, Reason, Route, payload::NoAnswer},
    net::Address,
    ote::{
        bodies::{Hello, Neighbours, edge_reports},
        link::{Link, stream},
        requester::Requester,
        subtree::{MAX_SUBTREE, Subtree},
        wire::{Command, Message, request_from_child},
    },
    pipe::{Hold, Pipe},
    text,
};

/// Anyone may make up names, and each is stored.
const MAX_ADDED: usize = 100_000;
/// Of the few siblings that a child is told of, this many may be enrolled parents that its children had before.
const MAX_EARLIER_PARENTS: usize = 4;
/// How soon a name that has become free, or has been enrolled or removed, is noticed.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// A review walks the whole subtree, so a run of registrations shares one.
const SETTLE: Duration = Duration::from_millis(50);

/// What the senders of requests share with the link's task.
pub struct PlainLink {
    pub id: ProcessId,
    pub requester: Requester,
    pub subtree: Mutex<Subtree>,
}

struct Driver {
    root: Root,
    shared: Arc<PlainLink>,
    hello: Hello,
    /// The enrolled cluster that the child dialled.
    parent: ClusterName,
    _permit: Option<Permit>,
    below: BTreeSet<ClusterName>,
    /// So that each refusal is logged once.
    refused: BTreeSet<String>,
    names_taken: BTreeSet<ClusterName>,
    told: Neighbours,
    has_changed: bool,
}

impl Root {
    /// Decides on a plain child that has dialled `parent`, and replies with its stream or the reason why not.
    pub(super) fn handle_hello(&self, parent: ClusterName, id: u64, hello: Hello, hold: Option<Hold>) {
        let (near, far) = Pipe::pair();
        // It carries the messages of many users, which must not share a history.
        far.skip_compression();
        let link = stream::start(near, self.budgets.of_peer(hello.name.as_str()));
        let response = self.admit(&parent, hello, &link).map(|driver| self.fleet.term.spawn(driver.run(link)));
        let reply = ClusterMessage::new(Kind::PLAIN_LINK, id, Route::Notice(parent), &response);
        self.fleet.dispatch.post(ClusterMessage { stream: response.is_ok().then_some(far), ..reply }, hold);
    }

    fn admit(&self, parent: &ClusterName, hello: Hello, link: &Link) -> Result<Driver, Reason> {
        self.fleet.term.leads().map_err(|refusal| Reason::new(Code::NOT_LEADER, refusal.text))?;
        if !self.is_insecure {
            let text = "the root refuses plain OTE-Stack links: enrol this site with a token, or start the root with \
                        --insecure";
            return Err(Reason::new(Code::STRANGER, text));
        }
        let (id, requester) = (ProcessId(u64::from_le_bytes(random())), Requester::new(link.outbox().clone()));
        let top = self.fleet.registry.read().path(parent).get(1).map(|name| Owner::peer(name.as_str()));
        let _permit = top.map(|top| self.links_through.try_acquire(&top, 1)).transpose()?;
        self.fleet.registry.update(|registry| self.grant(registry, id, &hello.name, parent, hello.listen.as_ref()))?;
        let shared = Arc::new(PlainLink { id, requester, subtree: Mutex::new(Subtree::new(hello.name.clone())) });
        self.links.lock().insert(id, shared.clone());
        self.children.lock().entry(parent.clone()).or_default().insert(hello.name.clone(), (id, hello.listen.clone()));
        let ((below, refused, names_taken, told), root, parent) = (Default::default(), self.clone(), parent.clone());
        Ok(Driver { root, shared, hello, parent, _permit, below, refused, names_taken, told, has_changed: false })
    }

    /// Puts `name` online below `parent`, for `link`. It writes nothing if that is how things stand.
    fn grant(
        &self,
        registry: &mut Core,
        link: ProcessId,
        name: &ClusterName,
        parent: &ClusterName,
        address: Option<&Address>,
    ) -> Result<(), Reason> {
        let refuse = |code, text: String| Err(Reason::new(code, text));
        if registry.backend(name).is_some_and(|backend| backend != Backend::Ote) {
            let remedy = "give the plain cluster another name";
            return refuse(Code::NAME_TAKEN, format!("the name {name} belongs to an enrolled cluster; {remedy}"));
        }
        match link_id(registry, name).zip(registry.get(name)) {
            Some((holder, _)) if holder != link => {
                return refuse(Code::NAME_TAKEN, format!("the name {name} is in use on another plain link"));
            }
            Some((_, it)) if it.parent.as_ref() == Some(parent) && it.address.as_ref() == address => return Ok(()),
            _ => {}
        }
        if !registry.is_online(parent) {
            return refuse(Code::NO_PATH, format!("{parent}, above {name}, is not online"));
        }
        if !(1..=MAX_DEPTH).contains(&registry.path(parent).len()) {
            return refuse(Code::TOO_DEEP, format!("{name} would be over {MAX_DEPTH} links below the root"));
        }
        if registry.get(name).is_none() {
            if self.added.fetch_add(1, Ordering::Relaxed) >= MAX_ADDED {
                return refuse(
                    Code::OVERLOADED,
                    format!("this root has taken {MAX_ADDED} new plain names since it began"),
                );
            }
            registry.insert(name, ClusterRecord::new(Backend::Ote, Timestamp::now()));
        }
        let attachment = Attachment {
            parent: parent.clone(),
            process: link,
            version: None,
            address: address.cloned(),
            seal_key: None,
            program: None,
        };
        registry.attach(name, attachment, Timestamp::now());
        Ok(())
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
                self.shared.subtree.lock().handle(&message)?;
            }
            Command::ControlResp => self.shared.requester.handle_response(message, sender)?,
            Command::EdgeReport => {
                let name = sender.unwrap_or_else(ClusterName::root);
                if self.has_changed && !self.root.is_held_by(&name, &self.shared) {
                    self.review()?;
                }
                if self.root.is_held_by(&name, &self.shared) {
                    self.root.handle_edge_report(&name, message.body)?;
                } else {
                    edge_reports(&message)?;
                }
            }
            Command::ControlReq | Command::ControlMultiReq => return Err(request_from_child()),
            Command::NeighborRoute | Command::Reserved => {}
        }
        Ok(())
    }

    /// Brings the registry in line with the subtree, and the child with its siblings.
    fn review(&mut self) -> Result<(), Reason> {
        self.has_changed = false;
        if !self.root.is_held_by(&self.hello.name, &self.shared) {
            return Err(Reason::new(Code::REMOVED, format!("{} was enrolled, removed or cut off", self.hello.name)));
        }
        self.place_subtree()?;
        let (fallbacks, children) = (self.enrolled_fallbacks(), self.root.children.lock());
        let siblings = children.get(&self.parent).into_iter().flatten();
        let dialable = siblings.filter_map(|(name, (_, at))| Some((name.to_string(), at.as_ref()?.to_string())));
        let neighbours =
            Neighbours { childs: Neighbours::few(fallbacks.into_iter().chain(dialable)), ..Neighbours::default() };
        drop(children);
        if neighbours != self.told && self.shared.requester.outbox.try_send(neighbours.message()).is_ok() {
            self.told = neighbours;
        }
        Ok(())
    }

    /// Enrolled clusters to name as the child's siblings, so that its own children fail over to them too.
    ///
    /// OTE-Stack forgets its configured parent when it fails over. Knowing only plain parents, it would be stranded
    /// when the last of them is enrolled without `--insecure`. These are the parents that those children had before,
    /// which they can reach, and the child's own parent, which is known to take plain links.
    fn enrolled_fallbacks(&self) -> Vec<(String, String)> {
        if self.below.is_empty() {
            return Vec::new();
        }
        let registry = self.root.fleet.registry.read();
        let below = self.below.iter().filter_map(|name| registry.get(name));
        let children = below.filter(|record| record.parent.as_ref() == Some(&self.hello.name));
        let earlier: BTreeSet<_> = children.flat_map(|it| &it.history).filter_map(|it| it.parent.as_deref()).collect();
        let dialable = |name: &str| {
            let address = match registry.find(name) {
                Some(record) => {
                    record.address.as_ref().filter(|_| record.backend != Backend::Ote && record.offline.is_none())
                }
                None => self.root.fleet.registry.root_address().filter(|_| name == "root"),
            };
            Some((name.to_owned(), address?.to_string()))
        };
        let earlier = earlier.into_iter().filter_map(dialable).take(MAX_EARLIER_PARENTS);
        earlier.chain(dialable(self.parent.as_str())).collect()
    }

    fn place_subtree(&mut self) -> Result<(), Reason> {
        let (child, registry) = (&self.hello.name, &self.root.fleet.registry);
        let (mut below, mut refused) = (BTreeSet::new(), Vec::new());
        registry.update(|registry| {
            self.shared.subtree.lock().walk(|written, parent, address| {
                let name = written.parse().map_err(|error| Reason::new(Code::PROTOCOL, format!("{error}")));
                let granted = name
                    .and_then(|name| self.root.grant(registry, self.shared.id, &name, parent, address).map(|()| name));
                below.extend(granted.clone());
                granted.map_err(|reason| refused.push((written.to_owned(), reason))).ok()
            });
        });
        for (written, reason) in
            refused.iter().filter(|(written, _)| !self.refused.contains(written) && registry.may_log_refusal())
        {
            let cluster = text::line(written);
            tracing::warn!(%cluster, via = %child, code = reason.code.label(), %reason, "refused a plain cluster");
        }
        let gone = Reason::new(Code::CONNECTION_LOST, format!("it is no longer below the plain relay {child}"));
        self.release(self.below.difference(&below), &gone);
        self.names_taken.extend(below.difference(&self.below).cloned());
        (self.below, self.refused) = (below, refused.into_iter().map(|(written, _)| written).collect());
        if self.names_taken.len() > 2 * MAX_SUBTREE {
            return Err(Reason::new(Code::OVERLOADED, format!("{child} has named over {} clusters", 2 * MAX_SUBTREE)));
        }
        Ok(())
    }

    /// Takes those of `names` offline that this link still has.
    fn release<'a>(&self, names: impl Iterator<Item = &'a ClusterName>, reason: &Reason) {
        self.root.fleet.registry.update(|registry| {
            for name in names {
                if link_id(registry, name) == Some(self.shared.id) {
                    registry.detach(name, reason.clone(), Timestamp::now());
                }
            }
        });
    }

    fn leave(self, reason: &Reason) {
        let name = &self.hello.name;
        self.release(std::iter::once(name).chain(&self.below), reason);
        // A newer link may have the name by now, below the same parent.
        if let Some(siblings) = self.root.children.lock().get_mut(&self.parent) {
            siblings.extract_if(name.clone()..=name.clone(), |_, (link, _)| *link == self.shared.id).count();
        }
        let text = format!("the plain link to {name} ended before the answer came: {reason}");
        self.shared.requester.close(&NoAnswer::unknown(Code::CONNECTION_LOST, text));
    }
}

impl Drop for Driver {
    /// Fails what still waits when the term ends.
    fn drop(&mut self) {
        self.root.links.lock().remove(&self.shared.id);
        self.shared.requester.close(&NoAnswer::unknown(Code::NOT_LEADER, "this root no longer leads"));
    }
}
