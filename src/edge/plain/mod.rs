//! A site that is not enrolled, with `--insecure`: to its parent and its children, an OTE-Stack cluster.
//!
//! It stores nothing, and takes only plain children, as it has no certificate to show.

mod children;

use std::{collections::BTreeSet, time::Duration};

use tokio::{sync::watch, time::Instant};

pub use self::children::Children;
use super::saved::{Identity, SAVE_RETRY};
use crate::{
    message::{ClusterName, Code, Reason},
    ote::{self, Command, Dialled, Link, Message, Neighbours, Pulse, selector::Selector},
    shim::{Responder, Shim},
    store::SiteStore,
    tunnel::carrier::{Dialer, ParentAddress},
};

/// As often as OTE-Stack sends it.
const TABLE_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Two followers may each take the other for the leader.
const MAX_REDIRECTS: usize = 3;

pub struct Site {
    pub shim: Shim,
    pub parents: Vec<ParentAddress>,
    pub failover: super::FailoverPolicy,
    pub heartbeat: Duration,
    /// What the parent is told as this site's listener.
    pub listen: String,
    pub dialer: Dialer,
    pub children: Children,
}

impl Site {
    /// Stays attached until it is dropped. `ready` says what it waits for.
    pub async fn run(self, ready: &watch::Sender<Result<(), String>>) {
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
                        let Err(reason) = self.serve(&mut link, &mut learned).await;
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
            match ote::dial(io, parent.address(), &path, &headers, Pulse::of(self.heartbeat)).await? {
                Dialled::Linked(link) => return Ok(link),
                Dialled::Redirect(leader) => parent = leader.into(),
            }
        }
        Err(Reason::new(Code::NOT_LEADER, "each root redirects to another"))
    }

    async fn serve(
        &self,
        link: &mut Link,
        learned: &mut Vec<ParentAddress>,
    ) -> Result<std::convert::Infallible, Reason> {
        let outbox = link.outbox().clone();
        let mut responder = Responder::new(self.shim.clone(), outbox.clone());
        let _attached = self.children.attach(outbox.clone());
        let tables = async {
            loop {
                // A link that has ended says why through `recv`.
                let _ = outbox.send(self.children.table()).await;
                tokio::time::sleep(TABLE_INTERVAL).await;
            }
        };
        let reports = async {
            let Some(remote) = self.shim.remote() else { return std::future::pending().await };
            loop {
                let _ = outbox.send(remote.next_report().await).await;
            }
        };
        let orders = async {
            loop {
                self.handle(link.recv().await?, &mut responder, learned)?;
            }
        };
        tokio::select! { ended = orders => ended, never = tables => never, never = reports => never }
    }

    fn handle(
        &self,
        message: Message,
        responder: &mut Responder,
        learned: &mut Vec<ParentAddress>,
    ) -> Result<(), Reason> {
        match message.head.command() {
            Command::NeighborRoute => {
                let Neighbours { childs, neighbor, .. } = message.json()?;
                if self.failover == super::FailoverPolicy::Any {
                    let uncles = Neighbours::few(neighbor.unwrap_or_default()).unwrap_or_default().into_values();
                    let is_dialable = |it: &ParentAddress| !matches!(it.host(), "0.0.0.0" | "::");
                    let addresses = uncles.filter_map(|it| it.parse::<crate::net::Address>().ok());
                    *learned = addresses.map(Into::into).filter(is_dialable).collect();
                }
                self.children.set_siblings(childs.unwrap_or_default());
            }
            Command::ControlReq | Command::ControlMultiReq => {
                let selector = Selector::parse(&message.head.selector)?;
                if selector.selects(self.shim.name()) {
                    responder.start(&message)?;
                }
                self.children.pass_down(&message, &selector)?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// The name of a site that has neither a certificate nor a token to take one from.
pub fn name(given: Option<ClusterName>) -> Result<ClusterName, super::OpenError> {
    let name = given.or_else(super::host_name).ok_or(super::OpenError::NoName)?;
    if name.is_root() { Err(super::OpenError::Root) } else { Ok(name) }
}

/// Returns once it is certain that this pod can have no identity. OTE-Stack's pods have no right to the Secret.
pub async fn no_identity(store: &SiteStore) {
    while !store.is_out_of_reach::<Identity>().await {
        tokio::time::sleep(SAVE_RETRY).await;
    }
}
