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
    #[error("it is not sealed")]
    Unsealed,
    #[error("it was held up on the way for too long")]
    Expired,
    #[error("it was sealed before a restart of the site or of the root")]
    OldKey,
    #[error("its compressed body is damaged, or expands past the limit of a message")]
    BadCompression,
}

impl Rejection {
    const ALL: [Self; 6] =
        [Self::Forged, Self::Replayed, Self::Unsealed, Self::Expired, Self::OldKey, Self::BadCompression];

    pub fn label(self) -> &'static str {
        match self {
            Self::Forged => "forged",
            Self::Replayed => "replayed",
            Self::Unsealed => "unsealed",
            Self::Expired => "expired",
            Self::OldKey => "old_key",
            Self::BadCompression => "bad_compression",
        }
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
        let remedy = match rejection {
            Rejection::Forged | Rejection::Replayed => format!("check the relays above {site}"),
            Rejection::Unsealed => {
                format!("unless {site} or the root has just changed its release, check the relays between them")
            }
            Rejection::Expired | Rejection::OldKey => "try again".to_owned(),
            Rejection::BadCompression => format!("no relay can cause that, so check {site} and the root"),
        };
        Reason::new(Code::SEAL, format!("{what} was refused, as {rejection}; {remedy}"))
    }

    pub(super) fn log(&self, rejection: Rejection, what: &str, site: &ClusterName, link: &ClusterName) {
        if !self.0.log.lock().take("refused messages", Instant::now()) {
            return;
        }
        let reason = rejection.label();
        match rejection {
            Rejection::Forged | Rejection::Replayed => {
                tracing::warn!(%site, %link, what, reason, "refused what a relay may have tampered with");
            }
            Rejection::Unsealed => {
                tracing::warn!(%site, %link, what, reason, "refused what is not sealed; a relay forged it, or an end has just changed its release");
            }
            Rejection::BadCompression => {
                tracing::warn!(%site, what, reason, "refused what the other end sealed but did not compress properly");
            }
            // Honest relays pass these on too, after a restart or on a very slow link.
            Rejection::Expired | Rejection::OldKey => {
                tracing::info!(%site, %link, what, reason, "refused what came too late")
            }
        }
    }
}
