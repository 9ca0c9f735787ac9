//! Passes the root's trust bundle and time on to the children, and says when. It has no socket, task or clock.
//!
//! A change costs every cluster below some work, so after one, those that follow within a pause travel together. The
//! pause grows with the subtree, which holds a run of removals to a fixed share of each process's time.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{
    channel::ClusterMessage,
    identity::{BundleDelta, Trust},
    message::{KeyId, Kind, Route, codec},
};

/// For each whole thousand of clusters below, and on top for each thousand links that the news is written to.
const PAUSE: Duration = Duration::from_millis(50);
const LINKS_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Broadcaster {
    /// The serial and trust bundle that were last sent to all, and the CA of that time.
    sent: Option<(u64, Bytes)>,
    authority: Option<KeyId>,
    /// From the trust bundle of this serial to `sent`.
    bundle_delta: Option<(u64, Bytes)>,
    paused_until: Option<Instant>,
    due: Option<Instant>,
}

/// What one child has been sent.
pub struct Reader {
    serial: u64,
    was_amended: bool,
}

impl Reader {
    /// `serial` is that of the trust bundle which the child says it has.
    pub fn new(serial: u64) -> Self {
        Self { serial, was_amended: false }
    }

    pub fn is_behind(&self, trust: &Trust) -> bool {
        self.serial < trust.serial()
    }

    /// Says whether the child is now owed the whole trust bundle. That may be long, so only a bundle delta earns it.
    pub fn handle_misfit(&mut self) -> bool {
        let is_owed = self.was_amended;
        if is_owed {
            *self = Self::new(0);
        }
        is_owed
    }
}

impl Broadcaster {
    pub fn new(trust: &Trust, now: Instant) -> Self {
        let mut broadcaster = Self::default();
        broadcaster.issue(trust, 0, 0, now);
        broadcaster
    }

    pub fn handle_change(&mut self, trust: &Trust, now: Instant) {
        // A relay that did not know a new CA would take the next advertisement from it for a forgery.
        self.due = self.paused_until.filter(|_| trust.current_authority() == self.authority).or(Some(now));
    }

    /// When to call [`Broadcaster::issue`].
    pub fn poll_deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Call before each child is sent its [`news`](Broadcaster::news).
    pub fn issue(&mut self, trust: &Trust, clusters: usize, links: usize, now: Instant) {
        let new = trust.numbered_bundle();
        if new != self.sent {
            let amend = |((base, old), (_, new)): ((u64, Bytes), &(u64, Bytes))| {
                Some((base, codec::encode(&BundleDelta::between(&old, new)?)))
            };
            self.bundle_delta = self.sent.take().zip(new.as_ref()).and_then(amend);
            self.sent = new;
        }
        (self.authority, self.due) = (trust.current_authority(), None);
        self.paused_until = Some(now + PAUSE * (clusters / 1000) as u32 + LINKS_PAUSE * (links / 1000) as u32);
    }

    /// What `reader` lacks of the trust bundle, and then the root's time.
    pub fn news(&self, trust: &Trust, reader: &mut Reader) -> impl Iterator<Item = ClusterMessage> + use<> {
        let Reader { serial, was_amended } = reader;
        let bundle = trust.numbered_bundle().filter(|(newest, _)| *serial < *newest).map(|(newest, whole)| {
            let had = std::mem::replace(serial, newest);
            match (&self.bundle_delta, &self.sent) {
                (Some((base, bundle_delta)), Some((sent, _))) if (*base, *sent) == (had, newest) => {
                    *was_amended = true;
                    (Kind::BUNDLE_DELTA, bundle_delta.clone())
                }
                _ => (Kind::TRUST_BUNDLE, whole),
            }
        });
        let time = trust.signed_time().map(|signed| (Kind::TIME, signed));
        bundle.into_iter().chain(time).map(|(kind, payload)| ClusterMessage::raw(kind, 0, Route::Hop, payload))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::{Authority, testing::bundle};

    #[test]
    fn a_run_of_changes_travels_as_one_bundle_delta_and_a_new_ca_at_once_and_whole() {
        let (first, start) = (Authority::generate(), Instant::now());
        let trust = Trust::new(first.lineage().to_vec());
        let mut broadcaster = Broadcaster::new(&trust, start);
        let change = |broadcaster: &mut Broadcaster, authority: &Authority, serial| {
            trust.install_bundle(authority.sign_bundle(&bundle(authority, serial))).unwrap();
            broadcaster.handle_change(&trust, start);
            broadcaster.poll_deadline().unwrap() - start
        };
        let tell = |broadcaster: &Broadcaster, reader: &mut Reader| {
            Vec::from_iter(broadcaster.news(&trust, reader).map(|it| it.head.kind))
        };
        let kinds = |broadcaster: &Broadcaster, serial| tell(broadcaster, &mut Reader::new(serial));

        assert_eq!(change(&mut broadcaster, &first, 1), Duration::ZERO);
        broadcaster.issue(&trust, 100_000, 100, start);
        assert_eq!([2, 3].map(|serial| change(&mut broadcaster, &first, serial)), [Duration::from_secs(5); 2]);
        broadcaster.issue(&trust, 100_000, 100, start);
        assert_eq!(broadcaster.poll_deadline(), None);
        assert_eq!(
            [0, 1, 3].map(|serial| kinds(&broadcaster, serial)),
            [vec![Kind::TRUST_BUNDLE], vec![Kind::BUNDLE_DELTA], vec![]]
        );

        let mut reader = Reader::new(1);
        assert!(!reader.handle_misfit());
        assert_eq!(tell(&broadcaster, &mut reader), [Kind::BUNDLE_DELTA]);
        assert!(reader.handle_misfit());
        assert_eq!(tell(&broadcaster, &mut reader), [Kind::TRUST_BUNDLE]);
        assert!(!reader.handle_misfit());

        assert_eq!(change(&mut broadcaster, &first.rotate(), 4), Duration::ZERO);
        assert_eq!(kinds(&broadcaster, 1), [Kind::TRUST_BUNDLE]);
        broadcaster.issue(&trust, 100_000, 100, start);
        assert_eq!(kinds(&broadcaster, 3), [Kind::TRUST_BUNDLE]);
    }
}
