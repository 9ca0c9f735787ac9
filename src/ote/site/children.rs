//! The plain children of a site that is not enrolled.
//!
//! A child may speak only for the names below it, and may send no requests.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    message::{ClusterName, Code, Reason, payload::NoAnswer},
    net::Address,
    ote::{
        bodies::{Hello, Neighbours, Registration, edge_reports},
        budgets::Budgets,
        link::{Incoming, KeepAlive, Link, Outbox, Pacer},
        selector::{self, Selector},
        subtree::{MAX_SUBTREE, Subtree},
        translate,
        wire::{Command, Head, Message, request_from_child},
    },
};

/// How soon a child hears that its siblings have changed.
const NEIGHBOURS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Children {
    own_name: ClusterName,
    heartbeat: Duration,
    budgets: Arc<Budgets>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    up: Option<Outbox>,
    pacer: Pacer,
    /// `None` while a child's handshake is under way.
    links: BTreeMap<ClusterName, Option<Child>>,
    /// The child that leads to each name. The first to offer a name keeps it.
    routes: BTreeMap<ClusterName, ClusterName>,
    siblings: Option<BTreeMap<String, String>>,
}

impl State {
    /// How many are below this site. The root would end this site's own link if they passed [`MAX_SUBTREE`].
    fn clusters(&self) -> usize {
        self.links.values().map(|link| 1 + link.as_ref().map_or(0, |link| link.subtree.names().len())).sum()
    }
}

struct Child {
    outbox: Outbox,
    listen: Option<Address>,
    subtree: Subtree,
}

/// While it lives, what the children send goes up that link.
pub(super) struct Attached<'a>(&'a Children);

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        self.0.state.lock().up = None;
    }
}

/// Frees a child's names however its task ends.
struct NameGuard(Children, ClusterName);

impl Drop for NameGuard {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.links.remove(&self.1);
        state.routes.retain(|_, child| *child != self.1);
    }
}

impl Children {
    pub fn new(own_name: ClusterName, heartbeat: Duration, budgets: Arc<Budgets>) -> Self {
        Self { own_name, heartbeat, budgets, state: Arc::default() }
    }

    pub(super) fn attach(&self, up: Outbox) -> Attached<'_> {
        let mut state = self.state.lock();
        (state.up, state.pacer) = (Some(up), Pacer::default());
        Attached(self)
    }

    pub(super) fn set_siblings(&self, siblings: BTreeMap<String, String>) {
        self.state.lock().siblings = Neighbours::few(siblings);
    }

    /// Brings the routes in line with what the children say, and lists them for the parent.
    pub(super) fn table(&self) -> Message {
        let mut state = self.state.lock();
        let State { links, routes, .. } = &mut *state;
        let holds = |child: &ClusterName, name: &str| {
            links.get(child).is_some_and(|link| link.as_ref().is_none_or(|link| link.subtree.holds(name)))
        };
        routes.retain(|name, child| holds(child, name.as_str()));
        for (child, link) in links.iter().filter_map(|(child, link)| Some((child, link.as_ref()?))) {
            for name in link.subtree.names().filter_map(|name| name.parse().ok()).filter(|name| self.may_have(name)) {
                routes.entry(name).or_insert_with(|| child.clone());
            }
        }
        let routes = routes.clone();
        drop(state);
        Message::with_json(Head { cluster: self.own_name.to_string(), ..Head::of(Command::SubTreeRoute) }, &routes)
    }

    fn may_have(&self, name: &ClusterName) -> bool {
        *name != self.own_name && !name.is_root()
    }

    /// Sends each child one copy, with an anchored selector. For a cluster that cannot be sent it, this site answers.
    pub(super) fn pass_down(&self, message: &Message, selector: &Selector) -> Result<(), Reason> {
        let mut state = self.state.lock();
        let State { up, pacer, links, routes, .. } = &mut *state;
        let is_answered = message.head.command() == Command::ControlReq;
        let (mut by_child, mut refused) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
        for (name, child) in routes.iter().filter(|(name, _)| selector.selects(name)) {
            by_child.entry(child).or_default().insert(name.clone());
        }
        for (child, mut wanted) in by_child {
            let Some(Some(Child { outbox, subtree, .. })) = links.get(child) else { continue };
            let clashes = subtree.clashes(&wanted);
            wanted.retain(|name| !clashes.contains_key(name));
            refused.extend(clashes);
            if is_answered {
                pacer.expect_answers(wanted.len());
            }
            let head = Head { selector: selector::anchored(&wanted), ..message.head.clone() };
            if !wanted.is_empty()
                && let Err(reason) = outbox.try_send(Message { head, body: message.body.clone() })
            {
                refused.extend(wanted.into_iter().map(|name| (name, reason.clone())));
            }
        }
        let up = up.clone();
        drop(state);
        for (cluster, reason) in refused {
            match up.as_ref().filter(|_| is_answered) {
                Some(up) => {
                    let why = Err(NoAnswer::not_run(reason));
                    up.try_send(translate::response(&message.head, cluster.as_str(), why))?;
                }
                None => tracing::warn!(%cluster, %reason, "a multi-request was not passed on"),
            }
        }
        Ok(())
    }

    /// Returns once the child is linked or refused.
    pub async fn accept(self, incoming: Incoming) -> Result<(), Reason> {
        let (guard, Hello { name, listen }) =
            match incoming.hello().and_then(|hello| Ok((self.claim_name(&hello.name)?, hello))) {
                Ok(claimed) => claimed,
                Err(reason) => return Err(incoming.refuse(reason).await),
            };
        let mut link = incoming.accept(KeepAlive::of(self.heartbeat), self.budgets.of_peer(name.as_str())).await?;
        let shown = listen.as_ref().map(ToString::to_string).unwrap_or_default();
        let child = Child { outbox: link.outbox().clone(), listen, subtree: Subtree::new(name.clone()) };
        self.state.lock().links.insert(name.clone(), Some(child));
        tracing::info!(child = %name, "a plain child connected");
        tokio::spawn(async move {
            let registration = || Registration::new(name.as_str(), shown.clone(), self.own_name.as_str());
            self.pass_up(registration().message(true)).await;
            let Err(reason) = self.serve(&name, &mut link).await;
            tracing::warn!(child = %name, code = reason.code.label(), %reason, "lost a plain child");
            link.close(reason);
            drop(guard);
            self.pass_up(registration().message(false)).await;
        });
        Ok(())
    }

    fn claim_name(&self, name: &ClusterName) -> Result<NameGuard, Reason> {
        let mut state = self.state.lock();
        if !self.may_have(name) || state.routes.contains_key(name) {
            return Err(Reason::new(Code::NAME_TAKEN, format!("the name {name} is in use; give the site another")));
        }
        // Two relays that have both lost their parent must not attach to each other.
        if state.up.is_none() {
            return Err(Reason::new(Code::NO_PATH, format!("{} has no parent now", self.own_name)));
        }
        if state.clusters() >= MAX_SUBTREE {
            return Err(Subtree::too_large(&self.own_name));
        }
        state.links.insert(name.clone(), None);
        state.routes.insert(name.clone(), name.clone());
        Ok(NameGuard(self.clone(), name.clone()))
    }

    /// With no link up the message is dropped. The next table repeats a registration, and a request has failed anyway.
    async fn pass_up(&self, message: Message) {
        let delay = self.state.lock().pacer.delay(Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let up = self.state.lock().up.clone();
        if let Some(up) = up {
            let _ = up.send(message).await;
        }
    }

    async fn serve(&self, child: &ClusterName, link: &mut Link) -> Result<std::convert::Infallible, Reason> {
        let (mut told, mut ticks) = (Neighbours::default(), tokio::time::interval(NEIGHBOURS_INTERVAL));
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    let neighbours = self.neighbours();
                    if neighbours != told && link.outbox().try_send(neighbours.message()).is_ok() {
                        told = neighbours;
                    }
                }
                message = link.recv() => {
                    let message = message?;
                    if self.goes_up(child, &message)? {
                        self.pass_up(message).await;
                    }
                }
            }
        }
    }

    fn neighbours(&self) -> Neighbours {
        let state = self.state.lock();
        let address = |(name, link): (&ClusterName, &Option<Child>)| {
            Some((name.to_string(), link.as_ref()?.listen.as_ref()?.to_string()))
        };
        let childs = Neighbours::few(state.links.iter().filter_map(address));
        Neighbours { childs, neighbor: state.siblings.clone(), parent_neighbor: None }
    }

    /// Whether to pass a child's message up. A malformed one is an error here, or the parent would end this site's link.
    fn goes_up(&self, child: &ClusterName, message: &Message) -> Result<bool, Reason> {
        let mut state = self.state.lock();
        if let Command::SubTreeRoute | Command::ClusterRegist | Command::ClusterUnregist = message.head.command() {
            state.links.get_mut(child).into_iter().flatten().try_for_each(|link| link.subtree.handle(message))?;
            if state.clusters() > MAX_SUBTREE {
                return Err(Subtree::too_large(&self.own_name));
            }
        }
        let State { links, routes, .. } = &mut *state;
        let Some(Some(Child { subtree, .. })) = links.get(child) else { return Ok(false) };
        let about = match message.head.command() {
            Command::ClusterRegist | Command::ClusterUnregist => {
                let Registration { name, .. } = message.json()?;
                let valid = name.parse().ok().filter(|name| self.may_have(name) && name != child);
                let Some(valid) = valid else { return Ok(false) };
                if subtree.holds(&name) {
                    routes.entry(valid).or_insert_with(|| child.clone());
                }
                name
            }
            Command::ControlResp => translate::answer(message).map(|_| message.head.cluster.clone())?,
            Command::EdgeReport => edge_reports(message).map(|_| message.head.cluster.clone())?,
            Command::ControlReq | Command::ControlMultiReq => return Err(request_from_child()),
            Command::SubTreeRoute | Command::NeighborRoute | Command::Reserved => return Ok(false),
        };
        Ok(routes.get(about.as_str()) == Some(child))
    }
}
