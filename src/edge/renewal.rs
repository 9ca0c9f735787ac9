//! When a site asks the root for the time, and for a new certificate. A request or its reply may be lost, so each is
//! repeated with backoff until it is no longer due.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{
    channel::ClusterMessage,
    identity::Keyring,
    message::{ClusterName, Kind, Route, RouteVerifier},
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LAST_RETRY: Duration = Duration::from_secs(60);
/// The time is asked for a little early, so that a root whose clock was set back causes no gap in service.
const ASK_AHEAD: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub struct RetryTimer {
    /// The request's nonce. It is the same for each repeat, so that a reply which is slower than the repeats counts.
    id: Option<u64>,
    /// When the request was last sent, and how long until the next.
    sent: Option<(Instant, Duration)>,
}

impl RetryTimer {
    pub fn id(&self) -> Option<u64> {
        self.id
    }

    pub fn finish(&mut self) {
        self.id = None;
        self.sent = self.sent.map(|(at, _)| (at, FIRST_RETRY / 2));
    }

    fn next(&self, due: Instant) -> Instant {
        self.sent.map_or(due, |(at, wait)| due.max(at + wait))
    }

    /// Records an attempt, and returns the id to send it with.
    fn attempt(&mut self, verifier: &impl RouteVerifier, now: Instant) -> u64 {
        let wait = self.sent.map_or(FIRST_RETRY, |(_, wait)| (wait * 2).min(LAST_RETRY));
        self.sent = Some((now, wait));
        // The nonce changes after a while, so that a parent cannot hold a reply back and pass it off as current.
        self.id.take_if(|_| wait == LAST_RETRY);
        *self.id.get_or_insert_with(|| verifier.nonce())
    }
}

#[derive(Default)]
pub struct RenewalTimers {
    pub time: RetryTimer,
    pub certificate: RetryTimer,
}

impl RenewalTimers {
    /// The reports that are due, and when to call again. Call it only while the cluster has a path to the root. With
    /// `needs_time`, the time is due at once.
    pub fn poll(
        &mut self,
        name: &ClusterName,
        keyring: &impl Keyring,
        needs_time: bool,
        now: Instant,
    ) -> (Vec<ClusterMessage>, Instant) {
        let mut reports = Vec::new();
        let mut report = |timer: &mut RetryTimer, kind, payload| {
            let id = timer.attempt(keyring.verifier(), now);
            reports.push(ClusterMessage::raw(kind, id, Route::Report(name.clone()), payload));
        };
        let freshness = keyring.freshness();
        let time_due =
            freshness.until.checked_sub(ASK_AHEAD).filter(|_| freshness.confirmed && !needs_time).unwrap_or(now);
        if time_due > now {
            // An old nonce would let a parent answer with an old time.
            self.time = RetryTimer::default();
        }
        if self.time.next(time_due) <= now {
            report(&mut self.time, Kind::ASK_TIME, Bytes::new());
        }
        let renewal_due = keyring.renewal_due(now);
        if renewal_due.is_some_and(|due| self.certificate.next(due) <= now) {
            report(&mut self.certificate, Kind::CERTIFICATE_REQUEST, keyring.sign_renewal_request());
        }
        let next_renewal = renewal_due.map(|due| self.certificate.next(due));
        (reports, next_renewal.into_iter().fold(self.time.next(time_due), Instant::min))
    }
}
