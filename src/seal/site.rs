//! A site's end: opens requests and notices, and seals answers and reports.
//!
//! It stores nothing. Each process starts by taking nothing unsealed from a relay, and only a time that a root without
//! a key has signed for this process's own nonce changes that. So nothing that an older root once signed can unseal it.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Rejection, Rejections,
    cipher::{Cipher, CipherKey, Purpose},
    replay::ReplayWindow,
    session::{Inner, KeyPair, SessionKeys, body_digest, down_purpose, wrap_aad},
    stream::Endpoint,
};
use crate::{
    channel::ClusterMessage,
    limits::MAX_DOWN_MESSAGE_BYTES,
    message::{
        ClusterName, Code, Kind, Reason, SealKey, codec,
        payload::NoAnswer,
        sealed::{ReportHead, SealKeyId},
    },
};

/// A site's idea of the root's time may be this far behind before it stops working anyway.
const REPORT_LIFETIME: Duration = Duration::from_secs(30 * 60);

struct Session {
    root_key: SealKey,
    keys: SessionKeys,
    window: ReplayWindow,
}

/// What the site knows of the root.
enum Root {
    Unknown,
    /// It has answered this process's nonce without a key.
    Older,
    Sealing(Session),
}

pub struct SiteSeal {
    name: ClusterName,
    pair: KeyPair,
    root: Root,
    /// A time without a key has come unasked, which is a replay or a root that went back to an older release.
    is_in_doubt: bool,
    /// For each earlier key of the root, a number above all its messages. A relay can bring such a key back if the
    /// root's clock was set back, and must not be able to replay them then.
    retired: BTreeMap<SealKeyId, u64>,
    reports: u64,
    rejections: Rejections,
}

/// Seals the answer to one request. The request's number is its nonce, so it is used up by that.
pub struct Responder(Option<(Endpoint, u64)>);

impl Responder {
    pub fn seal(self, mut answer: ClusterMessage) -> ClusterMessage {
        if let Some((endpoint, number)) = self.0 {
            seal_up(endpoint, Purpose::Answer, number, &[], &mut answer);
        }
        answer
    }
}

impl std::fmt::Debug for Responder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.0.is_some() { "sealed" } else { "unsealed" })
    }
}

fn seal_up(endpoint: Endpoint, purpose: Purpose, number: u64, prefix: &[u8], message: &mut ClusterMessage) {
    let inner = Inner::of(message, endpoint.link.is_root());
    endpoint.keys.seal_up(purpose, number, prefix, inner, message);
    inner.send_stream(message, || endpoint.codec(purpose, number));
}

/// In all methods, `parent` is the cluster at the other end of the link, as its TLS certificate proves, and `time` is
/// the root's.
impl SiteSeal {
    /// For one process.
    pub fn new(name: ClusterName, rejections: Rejections) -> Self {
        Self::with_pair(name, KeyPair::generate(), rejections)
    }

    pub(super) fn with_pair(name: ClusterName, pair: KeyPair, rejections: Rejections) -> Self {
        Self { name, pair, root: Root::Unknown, is_in_doubt: false, retired: BTreeMap::new(), reports: 0, rejections }
    }

    /// What the site must sign in its route advertisement.
    pub fn public_key(&self) -> SealKey {
        self.pair.public
    }

    /// Whether the site takes unsealed messages from relays.
    pub fn is_unsealed(&self) -> bool {
        matches!(self.root, Root::Older)
    }

    /// Whether to ask the root for its time.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// Takes the key, if any, of a genuine time that was news. Returns whether the root's key has changed.
    pub fn handle_root_key(&mut self, key: Option<SealKey>, answers_nonce: bool) -> bool {
        self.is_in_doubt = key.is_none() && !answers_nonce && !self.is_unsealed();
        let next = match (key, &self.root) {
            (Some(key), Root::Sealing(session)) if session.root_key == key => return false,
            (Some(root_key), _) => Root::Sealing(Session {
                root_key,
                keys: SessionKeys::derive(&self.pair, root_key, self.pair.public, &self.name),
                window: ReplayWindow::starting_at(self.retired.get(&root_key.id()).copied().unwrap_or(0)),
            }),
            (None, Root::Unknown | Root::Sealing(_)) if answers_nonce => Root::Older,
            (None, _) => return false,
        };
        if let Root::Sealing(Session { root_key, window, .. }) = std::mem::replace(&mut self.root, next) {
            self.retired.extend((window.next() > 0).then(|| (root_key.id(), window.next())));
        }
        true
    }

    /// Whether the message would be refused for what the site knows of the root, which may be out of date.
    pub fn needs_root(&self, message: &ClusterMessage, parent: &ClusterName, time: Option<Duration>) -> bool {
        self.check_root(message, parent, time).is_err()
    }

    fn check_root(
        &self,
        message: &ClusterMessage,
        parent: &ClusterName,
        time: Option<Duration>,
    ) -> Result<(), Rejection> {
        match (&message.keys, &self.root) {
            (None, _) if message.head.kind == Kind::SEALED || parent.is_root() || self.is_unsealed() => Ok(()),
            (None, _) => Err(Rejection::Unsealed),
            (Some(keys), Root::Sealing(session)) if keys.root_key == session.root_key.id() => {
                time.filter(|time| time.as_secs() <= keys.expires).map(drop).ok_or(Rejection::Expired)
            }
            (Some(_), _) => Err(Rejection::OldKey),
        }
    }

    /// Checks a request or a notice for this site, and turns it into what the root sent. A refusal is not sealed, so the
    /// root takes it as a relay's word.
    pub fn open(
        &mut self,
        message: &mut ClusterMessage,
        parent: &ClusterName,
        time: Option<Duration>,
    ) -> Result<Responder, NoAnswer> {
        let opened = self.check_root(message, parent, time).and_then(|()| match message.head.kind {
            Kind::SEALED => self.decrypt(message, parent).map(Some),
            _ => Ok(None),
        });
        opened.map(Responder).map_err(|rejection| {
            let reason = self.rejections.record(rejection, "the request", &self.name, parent);
            if rejection == Rejection::Replayed { NoAnswer::maybe_run(reason) } else { NoAnswer::not_run(reason) }
        })
    }

    /// The body's key, what the message says of itself, and its number.
    pub(super) fn unwrap_key(&self, message: &ClusterMessage) -> Result<(CipherKey, Inner, u64), Rejection> {
        let (Some(keys), Root::Sealing(session)) = (&message.keys, &self.root) else { return Err(Rejection::Forged) };
        let wrapped = keys.get(&self.name).ok_or(Rejection::Forged)?;
        if wrapped.site_key != self.pair.public.id() {
            return Err(Rejection::OldKey);
        }
        let aad = wrap_aad(message.head.id, keys.expires, &body_digest(&message.payload));
        let (purpose, sealed) = (down_purpose(&message.head.route), [&wrapped.ciphertext[..], &wrapped.tag].concat());
        let mut key = session.keys.down().open(purpose, wrapped.number, &aad, &sealed)?;
        let inner = Inner::take_from(&mut key)?;
        Ok((key.try_into().map_err(|_| Rejection::Forged)?, inner, wrapped.number))
    }

    fn decrypt(&mut self, message: &mut ClusterMessage, parent: &ClusterName) -> Result<(Endpoint, u64), Rejection> {
        let (body_key, inner, number) = self.unwrap_key(message)?;
        let Root::Sealing(session) = &mut self.root else { return Err(Rejection::OldKey) };
        session.window.accept(number)?;
        inner.check_stream(message, parent.is_root())?;
        let body = Cipher::new(&body_key).open(Purpose::Body, 0, &[], &message.payload)?;
        let payload = inner.expand(body, MAX_DOWN_MESSAGE_BYTES)?;
        (message.head.kind, message.keys, message.payload) = (inner.kind, None, payload.into());

        let keys = session.keys;
        let endpoint = self.endpoint(keys, parent);
        inner.receive_stream(message, || endpoint.clone().codec(down_purpose(&message.head.route), number));
        Ok((endpoint, number))
    }

    fn endpoint(&self, keys: SessionKeys, parent: &ClusterName) -> Endpoint {
        Endpoint {
            keys,
            is_root: false,
            site: self.name.clone(),
            link: parent.clone(),
            rejections: self.rejections.clone(),
        }
    }

    /// Fails until this term of the root has sent the site something, which it does when the site attaches. Reports are
    /// repeated until they have had their effect.
    pub fn seal_report(
        &mut self,
        report: &mut ClusterMessage,
        parent: &ClusterName,
        time: Option<Duration>,
    ) -> Result<(), Reason> {
        match &self.root {
            Root::Sealing(Session { root_key, keys, window }) if window.next() > 0 => {
                let (root_key, site_key) = (root_key.id(), self.pair.public.id());
                let expires = time.unwrap_or_default().saturating_add(REPORT_LIFETIME).as_secs();
                let head = ReportHead { root_key, site_key, received: window.next(), number: self.reports, expires };
                self.reports += 1;
                seal_up(self.endpoint(*keys, parent), Purpose::Report, head.number, &codec::encode(&head), report);
                Ok(())
            }
            Root::Older => Ok(()),
            _ => Err(Reason::new(Code::NO_PATH, format!("{} has yet to hear from the root", self.name))),
        }
    }
}
