//! Why a message or a stream was refused, and the count and log of those.

use std::{sync::Arc, time::Instant};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use crate::{
    channel::ClusterMessage,
    message::{ClusterName, Code, Reason},
    rate_limit::RateLimiter,
};

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("it was changed or cut short on the way, or is meant for another cluster")]
    Forged,
    #[error("it has come before")]
    Replayed,
    #[error("it is not sealed, though both ends seal")]
    Unsealed,
    #[error("it was held up on the way for too long")]
    Expired,
    #[error("it was sealed before a restart of the site or of the root")]
    OldKey,
}

impl Rejection {
    const ALL: [Self; 5] = [Self::Forged, Self::Replayed, Self::Unsealed, Self::Expired, Self::OldKey];

    pub fn label(self) -> &'static str {
        match self {
            Self::Forged => "forged",
            Self::Replayed => "replayed",
            Self::Unsealed => "unsealed",
            Self::Expired => "expired",
            Self::OldKey => "old_key",
        }
    }

    /// Honest relays pass on late messages too, after a restart or on a very slow link.
    fn is_suspect(self) -> bool {
        !matches!(self, Self::Expired | Self::OldKey)
    }
}

/// Counts and logs what this process refuses. Clones share the counts.
#[derive(Clone, Default)]
pub struct Rejections(Arc<Shared>);

#[derive(Default)]
struct Shared {
    counts: Family<[(&'static str, &'static str); 1], Counter>,
    log: Mutex<RateLimiter<60>>,
}

impl Rejections {
    pub fn register(registry: &mut Registry) -> Self {
        let rejections = Self::default();
        // A series that starts at 1 shows no increase, and so would raise no alert.
        Rejection::ALL.iter().for_each(|rejection| drop(rejections.counter(*rejection)));
        let help = "Messages and streams between the root and a site that failed their check";
        registry.register("seal_rejections", help, rejections.0.counts.clone());
        rejections
    }

    fn counter(&self, rejection: Rejection) -> Counter {
        self.0.counts.get_or_create(&[("reason", rejection.label())]).clone()
    }

    #[cfg(test)]
    pub fn count(&self, rejection: Rejection) -> u64 {
        self.counter(rejection).get()
    }

    /// At the root, drops a message from `site`, and records why.
    pub fn refuse(&self, rejection: Rejection, what: &str, site: &ClusterName, message: ClusterMessage) -> Reason {
        let reason = self.record(rejection, what, site, message.child.as_ref().unwrap_or(site));
        message.refuse(reason.clone());
        reason
    }

    /// Notes that `what`, to or from `site`, was refused, and words that for the user. `link` is the cluster at the
    /// other end of the link that brought it.
    pub(super) fn record(&self, rejection: Rejection, what: &str, site: &ClusterName, link: &ClusterName) -> Reason {
        self.log(rejection, what, site, link);
        self.count_and_explain(rejection, what, site)
    }

    pub(super) fn count_and_explain(&self, rejection: Rejection, what: &str, site: &ClusterName) -> Reason {
        self.counter(rejection).inc();
        let remedy = if rejection.is_suspect() { format!("check the relays above {site}") } else { "try again".into() };
        Reason::new(Code::SEAL, format!("{what} was refused, as {rejection}; {remedy}"))
    }

    pub(super) fn log(&self, rejection: Rejection, what: &str, site: &ClusterName, link: &ClusterName) {
        let (reason, may_log) = (rejection.label(), self.0.log.lock().take("refused messages", Instant::now()));
        match (may_log, rejection.is_suspect()) {
            (true, true) => tracing::warn!(%site, %link, what, reason, "refused what a relay may have tampered with"),
            (true, false) => tracing::info!(%site, %link, what, reason, "refused what came too late"),
            (false, _) => {}
        }
    }
}
