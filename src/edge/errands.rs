//! What a site asks of the root by itself: the time, and a new certificate. Either may be lost, so each is repeated
//! until it is no longer due.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{
    channel::ClusterMessage,
    identity::{CertificateRequest, Member},
    message::{Kind, Route, RouteVerifier},
};

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LAST_RETRY: Duration = Duration::from_secs(60);
/// The time is asked for a little early, so that a root whose clock was set back causes no gap in service.
const ASK_AHEAD: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub struct Errand {
    /// The same for each repeat, so that a reply which is slower than the repeats still counts.
    id: Option<u64>,
    /// When it was last sent, and how long until the next.
    sent: Option<(Instant, Duration)>,
}

impl Errand {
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

    fn send(&mut self, member: &Member, kind: Kind, payload: Bytes, now: Instant) -> ClusterMessage {
        self.sent = Some((now, self.sent.map_or(FIRST_RETRY, |(_, wait)| (wait * 2).min(LAST_RETRY))));
        // A reply that a parent has kept back for long must no longer count as current.
        self.id.take_if(|_| self.sent.is_some_and(|(_, wait)| wait == LAST_RETRY));
        let id = *self.id.get_or_insert_with(|| member.trust().nonce());
        ClusterMessage::raw(kind, id, Route::Report(member.name().clone()), payload)
    }
}

#[derive(Default)]
pub struct Errands {
    pub time: Errand,
    pub renewal: Errand,
}

impl Errands {
    /// The reports that are due, and when to call again. Call only while the cluster has a path to the root.
    pub fn poll(&mut self, member: &Member, now: Instant) -> (Vec<ClusterMessage>, Instant) {
        let mut reports = Vec::new();
        let freshness = member.trust().freshness();
        let time_due = freshness.until.checked_sub(ASK_AHEAD).filter(|_| freshness.confirmed).unwrap_or(now);
        if time_due > now {
            // An old nonce would let a parent answer with an old time.
            self.time = Errand::default();
        }
        if self.time.next(time_due) <= now {
            reports.push(self.time.send(member, Kind::ASK_TIME, Bytes::new(), now));
        }
        let renewal_due = renewal_due(member, now);
        if renewal_due.is_some_and(|due| self.renewal.next(due) <= now) {
            let cert_request = CertificateRequest::sign(member.name(), member.key(), None);
            reports.push(self.renewal.send(member, Kind::CERTIFICATE_REQUEST, cert_request, now));
        }
        let next =
            renewal_due.map(|due| self.renewal.next(due)).into_iter().fold(self.time.next(time_due), Instant::min);
        (reports, next)
    }
}

/// At half of the certificate's life by the root's clock, or at once if its CA has a successor.
fn renewal_due(member: &Member, now: Instant) -> Option<Instant> {
    let (trust, certificate) = (member.trust(), member.certificate());
    let issuer = trust.identify_certificate(&certificate, &[]).ok().map(|peer| peer.credential.issuer);
    if issuer != trust.current_authority() {
        return Some(now);
    }
    let half = Duration::from_millis(certificate.issued.saturating_add(certificate.expires).saturating_mul(500));
    now.checked_add(half.saturating_sub(trust.time()?))
}
