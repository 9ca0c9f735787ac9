//! The root's end: seals requests and notices, and opens reports.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;

use super::{
    Rejection, Rejections,
    answer::{AnswerKey, accept_stream, is_direct},
    cipher::{Cipher, CipherKey, Purpose},
    replay::ReplayWindow,
    session::{BodyDigest, Inner, KeyPair, SessionKeys, StreamMode, body_digest, down_purpose, wrap_aad},
    stream::Endpoint,
};
use crate::{
    channel::ClusterMessage,
    compression::{expand_payload, shrink_payload},
    identity::random,
    limits::MAX_DOWN_MESSAGE_BYTES,
    message::{
        ClusterName, Kind, Route, SealKey, codec,
        sealed::{ReportHead, WrappedKey, WrappedKeys},
    },
};

/// Far more than any release has. It bounds what a site can make the root remember.
const MAX_REPORT_KINDS: usize = 64;

/// A payload that is compressed and encrypted once, under a key of its own, for any number of sites and messages.
#[derive(Clone)]
pub struct SealedBody {
    pub ciphertext: Bytes,
    key: CipherKey,
    digest: BodyDigest,
    pub(super) is_compressed: bool,
}

impl SealedBody {
    pub fn new(payload: &[u8]) -> Self {
        let shrunk = shrink_payload(payload, MAX_DOWN_MESSAGE_BYTES);
        Self { is_compressed: shrunk.is_some(), ..Self::with_key(shrunk.as_deref().unwrap_or(payload), random()) }
    }

    pub(super) fn with_key(payload: &[u8], key: CipherKey) -> Self {
        let mut ciphertext = Vec::new();
        Cipher::new(&key).seal(Purpose::Body, 0, &[], payload, &[], &mut ciphertext);
        Self { digest: body_digest(&ciphertext), ciphertext: ciphertext.into(), key, is_compressed: false }
    }

    pub fn decrypt(&self) -> Bytes {
        let body = Cipher::new(&self.key).open(Purpose::Body, 0, &[], &self.ciphertext).expect("it was encrypted here");
        match self.is_compressed {
            true => expand_payload(&body, MAX_DOWN_MESSAGE_BYTES).expect("it was compressed here").into(),
            false => body.into(),
        }
    }
}

/// A site that seals, with the key from its route advertisement.
#[derive(Clone)]
pub struct Addressee {
    pub name: ClusterName,
    pub key: SealKey,
}

struct Session {
    site_key: SealKey,
    keys: SessionKeys,
    /// The numbers of its first message to the site, and of its next.
    first: u64,
    next: u64,
    reports: ReplayWindow,
    /// The number of the latest report of each kind.
    latest_reports: Vec<(Kind, u64)>,
}

impl Session {
    /// A site repeats a report that seems lost. A relay that kept the first copy must not undo later reports with it.
    fn is_latest_report(&mut self, kind: Kind, number: u64) -> bool {
        let has_room = self.latest_reports.len() < MAX_REPORT_KINDS;
        match self.latest_reports.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, latest)) => std::mem::replace(latest, number.max(*latest)) < number,
            None => has_room.then(|| self.latest_reports.push((kind, number))).is_some(),
        }
    }
}

pub struct RootSeal {
    pair: KeyPair,
    sessions: HashMap<ClusterName, Session>,
    /// A session's numbers start here, above all that were used. So they never repeat under a site's key, even if
    /// routing goes over to another process of the site and back.
    sealed: u64,
    rejections: Rejections,
}

impl RootSeal {
    /// For one term.
    pub fn new(rejections: Rejections) -> Self {
        Self::with_pair(KeyPair::generate(), rejections)
    }

    pub(super) fn with_pair(pair: KeyPair, rejections: Rejections) -> Self {
        Self { pair, sessions: HashMap::new(), sealed: 0, rejections }
    }

    /// What the root must sign with its time.
    pub fn public_key(&self) -> SealKey {
        self.pair.public
    }

    pub fn forget(&mut self, name: &ClusterName) {
        self.sessions.remove(name);
    }

    /// The keys for a site, and the number of the next message to it.
    fn next_number(&mut self, Addressee { name, key }: &Addressee) -> (SessionKeys, u64) {
        let first = self.sealed;
        self.sealed += 1;
        if let Some(session) = self.sessions.get_mut(name).filter(|session| session.site_key == *key) {
            session.next += 1;
            return (session.keys, session.next - 1);
        }
        let (keys, reports) = (SessionKeys::derive(&self.pair, self.pair.public, *key, name), ReplayWindow::default());
        self.sessions.insert(
            name.clone(),
            Session { site_key: *key, keys, first, next: first + 1, reports, latest_reports: Vec::new() },
        );
        (keys, first)
    }

    /// Puts `body` in `message`, with its key wrapped for each of `targets`.
    fn wrap(
        &mut self,
        message: &mut ClusterMessage,
        inner: Inner,
        body: &SealedBody,
        targets: &[Addressee],
        expires: Duration,
    ) -> Vec<AnswerKey> {
        let (purpose, expires) = (down_purpose(&message.head.route), expires.as_secs());
        let (aad, mut sealed) = (wrap_aad(message.head.id, expires, &body.digest), Vec::new());
        let inner = Inner { is_body_compressed: body.is_compressed, ..inner };
        let wrap = |target: &Addressee| {
            let (keys, number) = self.next_number(target);
            sealed.clear();
            keys.down().seal(purpose, number, &aad, &body.key, &inner.to_bytes(), &mut sealed);
            let (ciphertext, tag) = (
                std::array::from_fn(|at| sealed[at]),
                std::array::from_fn(|at| sealed[WrappedKey::CIPHERTEXT_BYTES + at]),
            );
            let wrapped = WrappedKey { name: target.name.clone(), site_key: target.key.id(), number, ciphertext, tag };
            (wrapped, AnswerKey { keys, number })
        };
        let (mut targets, answer_keys): (Vec<_>, _) = targets.iter().map(wrap).unzip();
        targets.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        message.keys = Some(Box::new(WrappedKeys { root_key: self.pair.public.id(), expires, targets }));
        (message.head.kind, message.payload) = (Kind::SEALED, body.ciphertext.clone());
        answer_keys
    }

    /// One request for all `targets`, and the key to each one's answer. `expires` is by the root's clock.
    pub fn seal_request(
        &mut self,
        kind: Kind,
        id: u64,
        body: &SealedBody,
        targets: &[Addressee],
        expires: Duration,
    ) -> (ClusterMessage, Vec<AnswerKey>) {
        let route = Route::Request(targets.iter().map(|target| target.name.clone()).collect());
        let mut request = ClusterMessage::raw(kind, id, route, Bytes::new());
        let inner = Inner::of(&request, false);
        let answer_keys = self.wrap(&mut request, inner, body, targets, expires);
        (request, answer_keys)
    }

    /// `body` takes the place of the notice's payload. `link` is the root's child that leads to the target.
    pub fn seal_notice(
        &mut self,
        mut notice: ClusterMessage,
        body: &SealedBody,
        target: &Addressee,
        link: &ClusterName,
        expires: Duration,
    ) -> ClusterMessage {
        let inner = Inner::of(&notice, *link == target.name);
        let AnswerKey { keys, number } = self.wrap(&mut notice, inner, body, std::slice::from_ref(target), expires)[0];
        inner.send_stream(&notice, || {
            let (site, link, rejections) = (target.name.clone(), link.clone(), self.rejections.clone());
            Endpoint { keys, is_root: true, site, link, rejections }.codec(Purpose::Notice, number)
        });
        // The site may move behind a relay before routing sees this.
        if inner.stream == StreamMode::Direct {
            notice.child = Some(target.name.clone());
        }
        notice
    }

    /// Checks a report from `site` that is no control message. `key` is the one that the site has advertised.
    pub fn open_report(
        &mut self,
        site: &ClusterName,
        key: Option<SealKey>,
        report: &mut ClusterMessage,
        now: Duration,
    ) -> Result<(), Rejection> {
        if report.head.kind != Kind::SEALED {
            return (key.is_none() || is_direct(site, report)).then_some(()).ok_or(Rejection::Unsealed);
        }
        let (head, used) = codec::decode_prefix::<ReportHead>(&report.payload).map_err(|_| Rejection::Forged)?;
        // A report from before the session's first message may have been taken in an earlier session with that key.
        let is_current = |session: &&mut Session| {
            (Some(session.site_key), head.site_key, head.root_key)
                == (key, session.site_key.id(), self.pair.public.id())
                && head.received > session.first
        };
        let session = self.sessions.get_mut(site).filter(is_current).ok_or(Rejection::OldKey)?;
        let inner = session.keys.open_up(Purpose::Report, head.number, used, report)?;
        session.reports.accept(head.number)?;
        if now.as_secs() > head.expires || !session.is_latest_report(inner.kind, head.number) {
            return Err(Rejection::Expired);
        }
        accept_stream(report, inner, session.keys, (Purpose::Report, head.number), site, &self.rejections)
    }
}
