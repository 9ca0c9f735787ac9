//! A site that is not enrolled, with `--insecure`: to its parent and its children, an OTE-Stack cluster.
//!
//! It stores nothing, and takes only plain children, as it has no certificate to show.

mod children;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{net::TcpListener, sync::watch, time::Instant};

use self::children::Children;
use super::{
    acceptor,
    bodies::Neighbours,
    budgets::Budgets,
    link::{self, Dialled, KeepAlive, Link},
    remote_shim::RemoteShim,
    responder::Responder,
    selector::Selector,
    wire::{Command, Message},
};
use crate::{
    edge::FailoverPolicy,
    message::{Code, Reason},
    shim::Shim,
    tunnel::transport::{Dialer, ParentAddress},
};

/// How often the table of routes goes to the parent, as in OTE-Stack.
const TABLE_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Ends a loop between two followers that each take the other for the leader.
const MAX_REDIRECTS: usize = 3;

pub struct Site {
    pub shim: Shim,
    pub remote_shim: Option<Arc<RemoteShim>>,
    pub parents: Vec<ParentAddress>,
    pub failover: FailoverPolicy,
    pub heartbeat: Duration,
    /// What the parent is told as this site's listener.
    pub listen: String,
    pub dialer: Dialer,
    pub budgets: Arc<Budgets>,
}

impl Site {
    /// Stays attached until it is dropped. `ready` says what it waits for.
    pub async fn run(self, listener: Option<TcpListener>, ready: &watch::Sender<Result<(), String>>) {
        let children = Children::new(self.shim.name().clone(), self.heartbeat, self.budgets.clone());
        let accepting = children.clone();
        let _listening = listener.map(|it| acceptor::listen(it, move |incoming, _| accepting.clone().accept(incoming)));
        let (mut learned, mut pause, mut logged) = (Vec::new(), SHORTEST_PAUSE, BTreeSet::new());
        loop {
            for parent in [self.parents.clone(), learned.clone()].concat() {
                let dialled = self.dial(parent.clone()).await;
                let was_linked = dialled.is_ok();
                let reason = match dialled {
                    Ok(mut link) => {
                        tracing::info!(address = %parent, "attached over a plain link");
                        ready.send_modify(|ready| *ready = Ok(()));
                        let since = Instant::now();
                        let Err(reason) = self.serve(&mut link, &children, &mut learned).await;
                        link.close(reason.clone());
                        logged.clear();
                        if since.elapsed() >= LONGEST_PAUSE {
                            pause = SHORTEST_PAUSE;
                        }
                        reason
                    }
                    Err(reason) => reason,
                };
                if logged.insert((parent.clone(), reason.code)) {
                    tracing::warn!(address = %parent, code = reason.code.label(), %reason, "no plain link up");
                }
                ready.send_modify(|ready| *ready = Err(format!("waiting for a plain link to {parent}: {reason}")));
                if was_linked {
                    break;
                }
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn dial(&self, mut parent: ParentAddress) -> Result<Link, Reason> {
        let name = self.shim.name().as_str();
        let (path, headers) = (format!("/access/{name}"), [("name", name), ("listen-addr", &self.listen)]);
        for _ in 0..=MAX_REDIRECTS {
            let io = Box::new(self.dialer.connect(&parent).await?.io);
            let (keep_alive, account) = (KeepAlive::of(self.heartbeat), self.budgets.of_peer("the parent"));
            match link::dial(io, parent.address(), &path, &headers, keep_alive, account).await? {
                Dialled::Linked(link) => return Ok(link),
                Dialled::Redirect(leader) => parent = leader.into(),
            }
        }
        Err(Reason::new(Code::NOT_LEADER, "each root redirects to another"))
    }

    async fn serve(
        &self,
        link: &mut Link,
        children: &Children,
        learned: &mut Vec<ParentAddress>,
    ) -> Result<std::convert::Infallible, Reason> {
        let outbox = link.outbox().clone();
        let mut responder = Responder::new(self.shim.clone(), outbox.clone());
        let _attached = children.attach(outbox.clone());
        let tables = async {
            loop {
                // A link that has ended says why through `recv`.
                let _ = outbox.send(children.table()).await;
                tokio::time::sleep(TABLE_INTERVAL).await;
            }
        };
        let reports = async {
            let Some(remote) = &self.remote_shim else { return std::future::pending().await };
            loop {
                let _ = outbox.send(remote.next_report().await).await;
            }
        };
        let requests = async {
            loop {
                self.handle(link.recv().await?, &mut responder, children, learned)?;
            }
        };
        tokio::select! { ended = requests => ended, never = tables => never, never = reports => never }
    }

    fn handle(
        &self,
        message: Message,
        responder: &mut Responder,
        children: &Children,
        learned: &mut Vec<ParentAddress>,
    ) -> Result<(), Reason> {
        match message.head.command() {
            Command::NeighborRoute => {
                let Neighbours { childs, neighbor, .. } = message.json()?;
                if self.failover == FailoverPolicy::Any {
                    let fallbacks = Neighbours::few(neighbor.unwrap_or_default()).unwrap_or_default().into_values();
                    let is_dialable = |it: &ParentAddress| !matches!(it.host(), "0.0.0.0" | "::");
                    let addresses = fallbacks.filter_map(|it| it.parse::<crate::net::Address>().ok());
                    *learned = addresses.map(Into::into).filter(is_dialable).collect();
                }
                children.set_siblings(childs.unwrap_or_default());
            }
            Command::ControlReq | Command::ControlMultiReq => {
                let selector = Selector::parse(&message.head.selector)?;
                if selector.selects(self.shim.name()) {
                    responder.start(&message)?;
                }
                children.pass_down(&message, &selector)?;
            }
            _ => {}
        }
        Ok(())
    }
}
