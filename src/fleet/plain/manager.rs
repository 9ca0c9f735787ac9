//! OTE-Stack's controller manager: registrations and edge reports flow to it, and its requests go out as an admin's.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use tokio::sync::{Semaphore, oneshot};

use super::not_connected;
use crate::{
    fleet::{Fleet, Pace, check_request},
    limits::{KIB, MIB},
    message::{
        ClusterName, Code, Kind, Reason, codec,
        payload::{Answer, NoAnswer},
    },
    ote::{
        Command, Head, Link, Message, Outbox, Registration, Task,
        selector::{self, Selector},
        translate,
    },
    text,
};

/// The requests that run at once, where a small one counts as a 64th. The rest wait unread in the socket.
const RUNNING_KIB: usize = 64 * MIB / KIB;

/// Those that are connected, oldest first, each with the way to close it.
#[derive(Default)]
pub struct Managers(Vec<(Outbox, oneshot::Sender<Reason>)>);

impl Managers {
    /// One of them gets each report, as they all write to one API server. One that cannot keep up is closed.
    pub fn tell(&mut self, message: Message) {
        while let Some(Err(reason)) = self.0.first().map(|(outbox, _)| outbox.try_send(message.clone())) {
            let _ = self.0.remove(0).1.send(reason);
        }
    }
}

impl Fleet {
    /// Serves a controller manager until its link or the term ends.
    pub fn serve_manager(&self, mut link: Link, from: SocketAddr) {
        let ((close, closed), outbox, fleet) = (oneshot::channel(), link.outbox().clone(), self.clone());
        {
            let managers = &mut self.0.state.lock().plain.managers.0;
            managers.retain(|(_, close)| !close.is_closed());
            managers.push((outbox.clone(), close));
        }
        tracing::info!(%from, "a controller manager connected");
        self.spawn(async move {
            let reason = tokio::select! {
                Err(reason) = fleet.register_all(&outbox) => reason,
                Err(reason) = fleet.take_orders(&mut link) => reason,
                Ok(reason) = closed => reason,
            };
            tracing::warn!(%from, code = reason.code.label(), %reason, "lost a controller manager");
            link.close(reason);
        });
    }

    /// Tells of every cluster that is online, and then of each that comes, moves or goes.
    async fn register_all(&self, outbox: &Outbox) -> Result<(), Reason> {
        let (mut changes, mut told) = (self.subscribe(), BTreeMap::<ClusterName, Registration>::new());
        let mut names: Vec<_> = self.0.state.lock().registry.online().cloned().collect();
        loop {
            for name in names {
                let now = self.0.state.lock().registry.get(&name).filter(|it| it.offline.is_none()).map(|record| {
                    let listen = record.address.as_ref().map(ToString::to_string).unwrap_or_default();
                    Registration::new(name.as_str(), listen, record.parent.as_ref().map_or("", ClusterName::as_str))
                });
                match (told.remove(&name), &now) {
                    (Some(old), Some(now)) if (&old.parent_name, &old.listen) == (&now.parent_name, &now.listen) => {}
                    (_, Some(now)) => outbox.send(now.message(true)).await?,
                    (Some(old), None) => {
                        outbox.send(Registration::new(&old.name, old.listen, &old.parent_name).message(false)).await?;
                    }
                    (None, None) => {}
                }
                told.extend(now.map(|now| (name, now)));
            }
            names = changes.next().await;
        }
    }

    async fn take_orders(&self, link: &mut Link) -> Result<(), Reason> {
        let running = Arc::new(Semaphore::new(RUNNING_KIB));
        loop {
            let message = link.recv().await?;
            if !matches!(message.head.command(), Command::ControlReq | Command::ControlMultiReq) {
                continue;
            }
            let (task, selector) = (message.task()?, Selector::parse(&message.head.selector)?);
            let weight = (message.body.len() / KIB).max(RUNNING_KIB / 64) as u32;
            let turn = running.clone().acquire_many_owned(weight).await;
            let (fleet, outbox, names) = (self.clone(), link.outbox().clone(), self.chosen(&message.head, &selector));
            let head = Head { parent: "root".into(), ..message.head };
            self.spawn(async move {
                fleet.carry_out(&head, task, names, &outbox).await;
                drop(turn);
            });
        }
    }

    /// Like OTE-Stack, a pattern selects only clusters that are online. One that is named is answered for.
    fn chosen(&self, head: &Head, selector: &Selector) -> BTreeSet<ClusterName> {
        let (state, mut names) = (self.0.state.lock(), BTreeSet::from_iter(selector.names().cloned()));
        if selector.only_names().is_none() {
            names.extend(state.registry.online().filter(|name| selector.selects(name)).cloned());
        }
        // With -r, the root's `api` is the shim's cluster, which the manager takes for one of the fleet.
        if head.selector.trim().is_empty() && self.0.config.local.shim().remote().is_some() {
            names.insert(ClusterName::root());
        }
        // The manager sends a new cluster its namespaces in a multi-request, and would never hear of a refusal. To the
        // manager `g1` selects `g10` too, so where a plain relay cannot part the two, both get it.
        for name in selector::bare_names(&head.selector).filter(|_| head.command() == Command::ControlMultiReq) {
            if let Some(line) = state.holder(&name) {
                names.extend(line.subtree.lock().also_run(&name).filter(|other| state.is_held_by(other, line)));
            }
        }
        names
    }

    async fn carry_out(&self, head: &Head, task: Task, names: BTreeSet<ClusterName>, outbox: &Outbox) {
        let is_known = |name: &ClusterName| name.is_root() || self.0.state.lock().registry.get(name).is_some();
        let (names, unknown): (Vec<_>, Vec<_>) = names.into_iter().partition(is_known);
        let path = text::line(task.uri.split('?').next().unwrap_or_default());
        let (method, destination) = (text::line(&task.method), text::line(&task.destination));
        tracing::info!(%method, %destination, %path, clusters = names.len(), "a controller manager sent a request");
        let tell = async |name: &ClusterName, result: Result<_, NoAnswer>| match result {
            _ if head.command() == Command::ControlReq => {
                drop(outbox.send(translate::response(head, name.as_str(), result)).await);
            }
            // Nobody else will hear of it.
            Err(why) => tracing::warn!(cluster = %name, %path, reason = %why.reason, "a multi-request got no answer"),
            Ok(_) => {}
        };
        for name in &unknown {
            tell(name, Ok(Answer::text(404, not_connected(name)))).await;
        }
        for request in translate::requests(task) {
            let checked = check_request(&request).map_err(|it| NoAnswer::not_sent(Code::UNSUPPORTED, it.text));
            if let Err(why) = checked.and_then(|()| translate::check(&request)) {
                for name in &names {
                    tell(name, Err(why.clone())).await;
                }
                continue;
            }
            let mut outcomes = self.fan_out(Kind::REQUEST, codec::encode(&request), names.clone(), Pace::default());
            while let Some(outcome) = outcomes.next().await {
                tell(&outcome.cluster, outcome.result).await;
            }
        }
    }
}
