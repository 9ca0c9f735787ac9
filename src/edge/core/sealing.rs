//! Applies the site's seal: to what comes for this cluster, and to its reports.
//!
//! A message may overtake the time that brings a new key of the root, and a root may really go back to an older release.
//! So one that does not fit what the site knows is held while the site asks the root, and only then judged.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::EdgeCore;
use crate::{
    channel::{ClusterMessage, LinkId},
    edge::renewal::RetryTimer,
    identity::Keyring,
    message::{Code, Kind, Reason, Route, payload::NoAnswer},
    seal::Responder,
};

/// Several tries at asking the root, over a satellite.
const MAX_HOLD: Duration = Duration::from_secs(20);

impl<K: Keyring> EdgeCore<K> {
    /// Call `reconcile` afterwards.
    pub(super) fn handle_time(&mut self, signed: Bytes, nonce: Option<u64>, now: Instant) {
        let Some(news) = self.keyring.install_time(signed, nonce) else { return };
        let was_unsealed = self.seal.is_unsealed();
        // After a new key, a parent could still hold an older root's answer to the nonce, which would unseal the site.
        if self.seal.handle_root_key(news.seal_key, news.is_confirmed) || news.is_confirmed {
            self.timers.time = RetryTimer::default();
        }
        if news.is_confirmed {
            self.failover.handle_root_reply(now);
        }
        match (was_unsealed, self.seal.is_unsealed()) {
            (false, true) => {
                tracing::warn!(
                    "the root is too old to seal, so relays can read and command this site; upgrade the root"
                )
            }
            (true, false) => tracing::info!("the root seals now"),
            _ => {}
        }
        self.release_held(news.is_confirmed, now);
    }

    fn needs_root(&self, link: LinkId, message: &ClusterMessage) -> bool {
        self.parents.get(&link).is_some_and(|parent| self.seal.needs_root(message, &parent.name, self.keyring.time()))
    }

    pub(super) fn deliver_or_hold(&mut self, link: LinkId, message: ClusterMessage, now: Instant) {
        if !self.needs_root(link, &message) || self.check_sender(link, now).is_err() {
            return self.deliver(link, message, now);
        }
        self.held.push_back((link, message, now + MAX_HOLD));
        if self.held.len() == 1 {
            self.reconcile(now);
        }
    }

    /// Delivers the held messages that can be judged now, which with `is_final` are all.
    pub(super) fn release_held(&mut self, is_final: bool, now: Instant) {
        for (link, message, until) in std::mem::take(&mut self.held) {
            if is_final || until <= now || !self.needs_root(link, &message) {
                self.deliver(link, message, now);
            } else {
                self.held.push_back((link, message, until));
            }
        }
    }

    pub(super) fn open(&mut self, link: LinkId, message: &mut ClusterMessage) -> Result<Responder, NoAnswer> {
        let parent = self.parents.get(&link).ok_or_else(|| NoAnswer::not_run(self.failover.moved_away()))?;
        self.seal.open(message, &parent.name, self.keyring.time())
    }

    /// Leaves any other message as it is.
    pub(super) fn seal_own_report(
        &mut self,
        link: LinkId,
        message: &mut ClusterMessage,
        now: Instant,
    ) -> Result<(), Reason> {
        if message.head.kind.is_control()
            || message.head.kind == Kind::CONTENT
            || !matches!(&message.head.route, Route::Report(it) if it == self.failover.name())
        {
            return Ok(());
        }
        // A relay may be hiding that the root has been upgraded.
        self.check_fresh(now)?;
        let parent = self.parents.get(&link).ok_or_else(|| Reason::new(Code::NO_PATH, "the link up has ended"))?;
        self.seal.seal_report(message, &parent.name, self.keyring.time())
    }
}
