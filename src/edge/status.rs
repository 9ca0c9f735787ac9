//! Says what a site waits for, in `/readyz` and the log, without repeating itself at each retry.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::{
    message::{ClusterName, Code, Reason},
    tunnel::{self, Side, transport::ParentAddress},
};

/// More than a site has addresses at any one time.
const MAX_FAILURES: usize = 32;

pub struct Status {
    ready: watch::Sender<Result<(), String>>,
    other_parent: watch::Sender<Option<ParentAddress>>,
    failures: BTreeMap<ParentAddress, Reason>,
    configured: Vec<ParentAddress>,
    metrics: tunnel::Metrics,
}

impl Status {
    pub fn new(configured: Vec<ParentAddress>, metrics: tunnel::Metrics) -> Self {
        let (ready, other_parent) = (watch::Sender::new(Ok(())), watch::Sender::new(None));
        let status = Self { ready, other_parent, failures: BTreeMap::new(), configured, metrics };
        status.set_detached();
        status
    }

    pub fn subscribe(&self) -> watch::Receiver<Result<(), String>> {
        self.ready.subscribe()
    }

    pub fn other_parent(&self) -> watch::Receiver<Option<ParentAddress>> {
        self.other_parent.subscribe()
    }

    pub fn set(&self, ready: Result<(), String>) {
        self.ready.send_if_modified(|current| std::mem::replace(current, ready.clone()) != ready);
    }

    pub fn set_detached(&self) {
        let describe = |address: &ParentAddress| match self.failures.get(address) {
            Some(reason) => format!("{address} ({}): {reason}", reason.code.label()),
            None => address.to_string(),
        };
        // With the configured parent gone, only a learned one can say that the site has been removed.
        let learned = self.failures.keys().filter(|address| !self.configured.contains(address));
        let parents: Vec<_> = self.configured.iter().chain(learned).map(describe).collect();
        self.set(Err(format!("waiting for a parent at {}", parents.join("; or at "))));
    }

    /// Records the latest failure at `address`, and returns whether its code differs from the one before.
    fn record(&mut self, address: &ParentAddress, reason: &Reason) -> bool {
        if self.failures.len() >= MAX_FAILURES {
            self.failures.retain(|address, _| self.configured.contains(address));
        }
        self.failures.insert(address.clone(), reason.clone()).is_none_or(|last| last.code != reason.code)
    }

    pub fn dial_failed(&mut self, address: &ParentAddress, reason: &Reason) {
        self.metrics.handshake_failed(Side::Child, reason.code);
        let code = reason.code.label();
        match (self.record(address, reason), reason.code) {
            (false, _) => tracing::debug!(parent = %address, code, %reason, "cannot join; trying again"),
            (true, Code::NOT_LEADER) => tracing::info!(parent = %address, code, %reason, "looking for the leader"),
            (true, _) => tracing::warn!(parent = %address, code, %reason, "cannot join; trying again"),
        }
    }

    pub fn link_ended(&mut self, parent: &ClusterName, address: &ParentAddress, reason: &Reason) {
        let code = reason.code.label();
        if reason.code == Code::MOVED || !self.record(address, reason) {
            tracing::debug!(%parent, code, %reason, "a link up ended");
        } else if matches!(reason.code, Code::SHUTDOWN | Code::NOT_LEADER | Code::NO_PATH) {
            tracing::info!(%parent, code, %reason, "a link up ended");
        } else {
            tracing::warn!(%parent, code, %reason, "a link up ended");
        }
    }

    pub fn redirected(&mut self, follower: &ParentAddress, leader: &crate::net::Address) {
        self.dial_failed(follower, &Reason::new(Code::NOT_LEADER, format!("this root follows the leader at {leader}")));
    }

    /// Failures at learned addresses are forgotten too, as the next outage may have other candidates.
    pub fn succeeded(&mut self, address: &ParentAddress) {
        self.other_parent.send_replace((!self.configured.contains(address)).then(|| address.clone()));
        self.failures.retain(|failed, _| failed != address && self.configured.contains(failed));
    }
}
