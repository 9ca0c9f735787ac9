//! Sign-in links, and the sessions that they become. Both live only in the memory of the root that made them.
//!
//! Secrets are kept as digests, so the time that a lookup takes tells nothing about them.

use std::{collections::HashMap, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::identity::{Peer, random};

/// Long enough to read a browser's warning about the certificate.
pub const LINK_TTL: Duration = Duration::from_secs(5 * 60);
pub const SESSION_TTL: Duration = Duration::from_secs(12 * 3600);
/// Of links, and again of sessions. One more ends the user's oldest.
const PER_USER: usize = 32;

/// Whoever holds a link or a session.
#[derive(Clone)]
pub struct Guest {
    pub peer: Peer,
    expires: Instant,
    left: CancellationToken,
}

impl Guest {
    pub fn sign_out(&self) {
        self.left.cancel();
    }

    /// Waits until the session has run out or was ended. The user's own rights may end sooner.
    pub async fn gone(self) {
        let _ = tokio::time::timeout_at(self.expires, self.left.cancelled()).await;
    }

    fn is_live(&self) -> bool {
        Instant::now() < self.expires && !self.left.is_cancelled()
    }
}

#[derive(Default)]
struct Book(HashMap<Vec<u8>, Guest>);

fn digest_of(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().to_vec()
}

fn secret() -> String {
    URL_SAFE_NO_PAD.encode(random::<24>())
}

impl Book {
    fn add(&mut self, secret: &str, peer: Peer, ttl: Duration) {
        self.0.retain(|_, guest| guest.is_live());
        let own: Vec<_> = self.0.values().filter(|guest| guest.peer.name == peer.name).collect();
        if own.len() >= PER_USER {
            own.into_iter().min_by_key(|guest| guest.expires).into_iter().for_each(Guest::sign_out);
        }
        self.0.insert(digest_of(secret), Guest { peer, expires: Instant::now() + ttl, left: CancellationToken::new() });
    }
}

/// The two halves of a session's secret; neither is of use alone.
///
/// No script can read the cookie, but a browser sends it to every port of the host, where `forward` may be serving a
/// site's pages. The key is kept by the page, which only its own origin can read, and is never sent unasked.
pub struct Halves {
    pub cookie: String,
    pub key: String,
}

impl Halves {
    fn whole(&self) -> String {
        format!("{}.{}", self.cookie, self.key)
    }
}

#[derive(Default)]
pub struct Sessions {
    links: Mutex<Book>,
    sessions: Mutex<Book>,
}

impl Sessions {
    /// The code of a new link.
    pub fn invite(&self, peer: Peer) -> String {
        let code = secret();
        self.links.lock().add(&code, peer, LINK_TTL);
        code
    }

    /// Uses the link up.
    pub fn redeem(&self, code: &str) -> Option<Guest> {
        self.links.lock().0.remove(&digest_of(code)).filter(Guest::is_live)
    }

    pub fn begin(&self, peer: Peer) -> Halves {
        let halves = Halves { cookie: secret(), key: secret() };
        self.sessions.lock().add(&halves.whole(), peer, SESSION_TTL);
        halves
    }

    pub fn find(&self, halves: &Halves) -> Option<Guest> {
        self.sessions.lock().0.get(&digest_of(&halves.whole())).filter(|guest| guest.is_live()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::identity::{Authority, Key, Trust, unix_now};

    fn user(name: &str) -> Peer {
        let authority = Authority::generate();
        let certificate = authority.issue_user(name, &Key::generate().public(), unix_now(), SESSION_TTL);
        Trust::new(authority.lineage().to_vec()).identify_certificate(&certificate, &[]).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_link_works_once_and_both_links_and_sessions_run_out() {
        let (sessions, ada) = (Sessions::default(), user("ada"));
        let (used, late) = (sessions.invite(ada.clone()), sessions.invite(ada.clone()));
        let halves = sessions.begin(ada);
        advance(LINK_TTL - Duration::from_secs(1)).await;
        assert!(sessions.redeem(&used).is_some() && sessions.redeem(&used).is_none());
        advance(Duration::from_secs(1)).await;
        assert!(sessions.redeem(&late).is_none());

        let since = Instant::now();
        sessions.find(&halves).unwrap().gone().await;
        assert_eq!(since.elapsed(), SESSION_TTL - LINK_TTL);
        assert!(sessions.find(&halves).is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_user_with_too_many_sessions_loses_only_their_own_oldest() {
        let (sessions, ada) = (Sessions::default(), user("ada"));
        let mut begun = vec![sessions.begin(user("otto"))];
        for _ in 0..=PER_USER {
            advance(Duration::from_secs(1)).await;
            begun.push(sessions.begin(ada.clone()));
        }
        let ended = begun.iter().enumerate().filter(|(_, halves)| sessions.find(halves).is_none());
        assert_eq!(Vec::from_iter(ended.map(|(index, _)| index)), [1]);
    }
}
