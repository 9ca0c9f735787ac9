//! OTE-Stack's controller manager: registrations and edge reports flow to it, and its requests go out as an admin's.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use tokio::{
    net::TcpListener,
    sync::{oneshot, watch},
};
use tokio_util::task::AbortOnDropHandle;

use super::Root;
use crate::{
    fleet::{Caller, Pace, dispatch::check_request},
    message::{
        ClusterName, Code, Reason, codec,
        payload::{Answer, NoAnswer},
    },
    net::Address,
    ote::{
        acceptor,
        bodies::Registration,
        budgets::Account,
        link::{KeepAlive, Link, Outbox},
        selector::{self, Selector},
        translate::{self, MAX_ANSWER_BYTES},
        wire::{Command, Head, Message, Task},
    },
    services::SendRequest,
    text,
};

/// Which root a controller manager should talk to.
#[derive(Clone, Default)]
pub enum Leadership {
    #[default]
    Unknown,
    Leader(Root),
    /// With the leader's tunnel address.
    Follower(Address),
}

/// Serves `/controller`. A follower redirects to the same port on the leader's host.
pub fn serve_managers(
    listener: TcpListener,
    leadership: watch::Receiver<Leadership>,
) -> std::io::Result<AbortOnDropHandle<()>> {
    let port = listener.local_addr()?.port();
    Ok(acceptor::listen(listener, move |incoming, from| {
        let leadership = leadership.borrow().clone();
        async move {
            let own_ip = incoming.local_address().map(|own| own.ip().to_canonical().to_string());
            let elsewhere = |leader: &Address| {
                let host = leader.to_string().rsplit_once(':')?.0.to_owned();
                Address::with_default_port(&host, port).ok().filter(|_| own_ip.as_deref() != Some(leader.host()))
            };
            let refusal = match leadership {
                _ if incoming.path() != "/controller" => Reason::new(Code::HELLO, "this port serves only /controller"),
                Leadership::Leader(root) => {
                    let link = incoming.accept(KeepAlive::PATIENT, root.budgets.of_peer(&from.to_string())).await;
                    return link.map(|link| root.serve_manager(link, from));
                }
                Leadership::Follower(leader) if let Some(leader) = elsewhere(&leader) => {
                    incoming.redirect(&leader).await;
                    return Ok(());
                }
                _ => Reason::new(Code::NOT_LEADER, "this root does not lead"),
            };
            Err(incoming.refuse(refusal).await)
        }
    }))
}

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

impl Root {
    /// Serves a controller manager until its link or the term ends.
    fn serve_manager(&self, mut link: Link, from: SocketAddr) {
        let ((close, closed), outbox, root) = (oneshot::channel(), link.outbox().clone(), self.clone());
        {
            let managers = &mut self.managers.lock().0;
            managers.retain(|(_, close)| !close.is_closed());
            managers.push((outbox.clone(), close));
        }
        tracing::info!(%from, "a controller manager connected");
        self.fleet.term.spawn(async move {
            let reason = tokio::select! {
                Err(reason) = root.register_all(&outbox) => reason,
                Err(reason) = root.take_requests(&mut link) => reason,
                Ok(reason) = closed => reason,
            };
            tracing::warn!(%from, code = reason.code.label(), %reason, "lost a controller manager");
            link.close(reason);
        });
    }

    /// Tells of every cluster that is online, and then of each that comes, moves or goes.
    async fn register_all(&self, outbox: &Outbox) -> Result<(), Reason> {
        let (mut changes, mut told) = (self.fleet.subscribe(), BTreeMap::<ClusterName, Registration>::new());
        let mut names: Vec<_> = self.fleet.registry.read().online().cloned().collect();
        loop {
            for name in names {
                let now = self.fleet.registry.read().get(&name).filter(|it| it.offline.is_none()).map(|record| {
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

    async fn take_requests(&self, link: &mut Link) -> Result<(), Reason> {
        loop {
            let message = link.recv().await?;
            if !matches!(message.head.command(), Command::ControlReq | Command::ControlMultiReq) {
                continue;
            }
            let (task, selector) = (message.task()?, Selector::parse(&message.head.selector)?);
            // The rest wait unread in the socket.
            let Account { budgets, owner } = link.outbox().account();
            let permit = budgets.manager_requests.acquire(owner, 1).await;
            let (root, outbox, names) = (self.clone(), link.outbox().clone(), self.chosen(&message.head, &selector));
            let head = Head { parent: "root".into(), ..message.head };
            self.fleet.term.spawn(async move {
                root.carry_out(&head, task, names, &outbox).await;
                drop(permit);
            });
        }
    }

    /// Like OTE-Stack, a pattern selects only clusters that are online. One that is named is answered for.
    fn chosen(&self, head: &Head, selector: &Selector) -> BTreeSet<ClusterName> {
        let mut names = BTreeSet::from_iter(selector.names().cloned());
        if selector.only_names().is_none() {
            names.extend(self.fleet.registry.read().online().filter(|name| selector.selects(name)).cloned());
        }
        // With -r, the root's `api` is the shim's cluster, which the manager takes for one of the fleet.
        if head.selector.trim().is_empty() && self.has_remote_shim {
            names.insert(ClusterName::root());
        }
        // The manager sends a new cluster its namespaces in a multi-request, and would never hear of a refusal. To the
        // manager `g1` selects `g10` too, so where a plain relay cannot part the two, both get it.
        for name in selector::bare_names(&head.selector).filter(|_| head.command() == Command::ControlMultiReq) {
            if let Some(link) = self.link_of(&name) {
                let others = Vec::from_iter(link.subtree.lock().also_run(&name));
                names.extend(others.into_iter().filter(|other| self.is_held_by(other, &link)));
            }
        }
        names
    }

    async fn carry_out(&self, head: &Head, task: Task, names: BTreeSet<ClusterName>, outbox: &Outbox) {
        let is_known = |name: &ClusterName| self.fleet.registry.backend(name).is_some();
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
            tell(name, Ok(Answer::text(404, translate::not_connected(name)))).await;
        }
        for request in translate::requests(task) {
            let checked = check_request(&request).map_err(|it| NoAnswer::not_sent(Code::UNSUPPORTED, it.text));
            if let Err(why) = checked.and_then(|()| translate::check(&request)) {
                for name in &names {
                    tell(name, Err(why.clone())).await;
                }
                continue;
            }
            let (owner, payload) = (Caller::admin().owner(), codec::encode(&request).into());
            let mut outcomes =
                self.fleet.dispatch.fan_out::<SendRequest>(owner, payload, names.clone(), Pace::default());
            while let Some(outcome) = outcomes.next().await {
                let whole = async {
                    let answer = outcome.result?;
                    let body = answer.body.into_bytes(MAX_ANSWER_BYTES).await;
                    let body = body.map_err(NoAnswer::maybe_run)?;
                    Ok(Answer { code: answer.code, headers: Vec::new(), body })
                };
                tell(&outcome.cluster, whole.await).await;
            }
        }
    }
}
