//! Runs an [`Elector`] against the API server, and publishes where this root stands.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use tokio::{sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use super::{
    LeaseGuard, Lock,
    elector::{Elector, Holder, LockReply, Role, Timings},
    lock::LOCK_NAME,
};
use crate::{
    net::Address,
    store::objects::{self, NAMESPACE},
    text,
};

/// A stop must not hang on a dead API server. An unreleased lock only costs the others its lease.
const RELEASE_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    Leading(LeaseGuard),
    /// The addresses are absent if the holder is not a root, or takes no children.
    Following {
        identity: String,
        address: Option<Address>,
        api_address: Option<Address>,
    },
    /// Nobody is known to lead, for this reason.
    Waiting(String),
}

impl Standing {
    pub fn is_leading(&self) -> bool {
        matches!(self, Self::Leading(_))
    }
}

/// Competes until it is released or dropped. Losing the lock never ends it.
pub struct Election {
    standing: watch::Receiver<Standing>,
    release: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Election {
    pub fn start(lock: Lock, me: Holder, timings: Timings) -> Self {
        let (sender, standing) = watch::channel(waiting(None));
        let release = CancellationToken::new();
        let elector = Elector::new(me, timings, fastrand::u64(..), Instant::now());
        // Half, so that one call that hangs still leaves time for another.
        let time_limit = timings.renew_deadline / 2;
        let driver = Driver { elector, time_limit, sender, term: None, fault: None, release: Some(release.clone()) };
        Self { standing, release, task: AbortOnDropHandle::new(tokio::spawn(driver.run(lock))) }
    }

    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.standing.clone()
    }

    /// Frees the lock if this root holds it, so that another need not wait out the lease.
    pub async fn release(self) {
        self.release.cancel();
        if timeout(RELEASE_DEADLINE, self.task).await.is_err() {
            warn!("could not release the leader lock; if this root held it, another takes over when the lease ends");
        }
    }
}

struct Driver {
    elector: Elector,
    time_limit: Duration,
    sender: watch::Sender<Standing>,
    term: Option<(u64, LeaseGuard)>,
    /// Why the last call failed.
    fault: Option<String>,
    release: Option<CancellationToken>,
}

impl Driver {
    async fn run(mut self, mut lock: Lock) {
        while !self.elector.is_released() {
            let Some(call) = self.elector.poll_call(Instant::now()) else {
                self.wait().await;
                continue;
            };
            let mut call = pin!(objects::within(self.time_limit, lock.call(call)));
            let reply = loop {
                tokio::select! {
                    reply = &mut call => break reply,
                    () = self.wait() => {}
                }
            };
            self.note(reply.as_ref().err().map(ToString::to_string));
            self.elector.handle_reply(reply.unwrap_or(LockReply::Failed), Instant::now());
            self.publish(Instant::now());
        }
    }

    /// Returns when the elector may have something new to say.
    async fn wait(&mut self) {
        let now = Instant::now();
        self.publish(now);
        let deadline = self.elector.poll_deadline(now).unwrap_or(now + self.time_limit);
        let release = self.release.clone().unwrap_or_default();
        if tokio::time::timeout_at(deadline.into(), release.cancelled()).await.is_ok() {
            self.release = None;
            self.elector.release(Instant::now());
        }
        self.publish(Instant::now());
    }

    fn note(&mut self, fault: Option<String>) {
        match (&self.fault, &fault) {
            (None, Some(cause)) => warn!(%cause, "cannot reach the leader lock {NAMESPACE}/{LOCK_NAME}"),
            (Some(_), None) => info!("reached the leader lock again"),
            _ => {}
        }
        self.fault = fault;
    }

    fn publish(&mut self, now: Instant) {
        let role = self.elector.role(now);
        let goes_on = |term: u64| matches!(role, Role::Leader { term: current, .. } if current == term);
        if let Some((_, lease_guard)) = self.term.take_if(|(term, _)| !goes_on(*term)) {
            lease_guard.move_to(now);
            let cause = match &role {
                _ if self.release.is_none() => None,
                Role::Follower(holder) => Some(format!("{} holds the lock", text::line(&holder.identity))),
                _ => Some(format!(
                    "the lock was not renewed in time: {}",
                    self.fault.as_deref().unwrap_or("the API server was slow, or this process was paused")
                )),
            };
            cause.inspect(|cause| warn!(%cause, "stepping down as leader"));
        }
        let standing = match role {
            Role::Leader { term, until } => {
                let (_, lease_guard) = self.term.get_or_insert_with(|| (term, LeaseGuard::until(until)));
                lease_guard.move_to(until);
                Standing::Leading(lease_guard.clone())
            }
            Role::Follower(holder) => following(&holder),
            Role::Candidate => waiting(self.fault.as_deref()),
        };
        if *self.sender.borrow() != standing {
            self.sender.send_replace(standing);
        }
    }
}

fn waiting(fault: Option<&str>) -> Standing {
    Standing::Waiting(match fault {
        Some(cause) => format!("cannot reach the leader lock {NAMESPACE}/{LOCK_NAME}: {cause}"),
        None => "no root leads yet".into(),
    })
}

fn following(holder: &Holder) -> Standing {
    let address = holder.identity.split_once('_').and_then(|(_, address)| address.parse().ok());
    // Another program leaves the annotations of the root before it in place.
    let is_root = address.is_some() || holder.identity.ends_with("_none");
    let api_address = holder.api_address.parse().ok().filter(|_| is_root);
    Standing::Following { identity: text::line(&holder.identity), address, api_address }
}

/// `HOSTNAME_ADDRESS`, which followers split at its first `_`.
pub fn identity(hostname: &str, address: Option<&Address>) -> String {
    format!("{}_{}", hostname.replace('_', "-"), address.map_or_else(|| "none".into(), ToString::to_string))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_root_is_followed_to_its_addresses() {
        let addresses = |identity: String| match following(&Holder {
            identity,
            instance: String::new(),
            api_address: "api:1".into(),
        }) {
            Standing::Following { address, api_address, .. } => (address, api_address),
            other => panic!("{other:?}"),
        };
        let (tunnel, api) = ("root_a.example:8287".parse().ok(), "api:1".parse().ok());
        assert_eq!(addresses(identity("host_1", tunnel.as_ref())), (tunnel, api.clone()));
        assert_eq!(addresses(identity("host", None)), (None, api));
        assert_eq!(addresses("host_5f0c1c2e-7a55-4c1b-9d0e-2f1b6f1a9c11".into()), (None, None));
    }
}
