//! Sign-in links, and the sessions that they become. Both live only in the memory of the root that made them.
//!
//! Secrets are kept as digests, so the time that a lookup takes tells nothing about them.

use std::{collections::HashMap, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::identity::{Peer, random_text};

/// Long enough to read a browser's warning about the certificate.
pub const LINK_TTL: Duration = Duration::from_secs(5 * 60);
pub const SESSION_TTL: Duration = Duration::from_secs(12 * 3600);
/// The most links, and the most sessions, that one user may have. Adding one more ends the user's oldest.
const PER_USER: usize = 32;

/// A browser's session, or the sign-in link that it starts from.
#[derive(Clone)]
pub struct BrowserSession {
    pub peer: Peer,
    expires: Instant,
    signed_out: CancellationToken,
}

impl BrowserSession {
    pub fn sign_out(&self) {
        self.signed_out.cancel();
    }

    /// Waits until the session expires or is signed out. The user's own access may be revoked sooner.
    pub async fn ended(self) {
        let _ = tokio::time::timeout_at(self.expires, self.signed_out.cancelled()).await;
    }

    fn is_live(&self) -> bool {
        Instant::now() < self.expires && !self.signed_out.is_cancelled()
    }
}

#[derive(Default)]
struct SessionTable(HashMap<Vec<u8>, BrowserSession>);

fn digest_of(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().to_vec()
}

impl SessionTable {
    fn add(&mut self, secret: &str, mut peer: Peer, ttl: Duration) {
        // A person's session outlasts the certificate that began it, while the identity provider agrees.
        peer.credential.expires = u64::MAX;
        self.0.retain(|_, session| session.is_live());
        let own: Vec<_> = self.0.values().filter(|session| session.peer.name == peer.name).collect();
        if own.len() >= PER_USER {
            own.into_iter().min_by_key(|session| session.expires).into_iter().for_each(BrowserSession::sign_out);
        }
        self.0.insert(
            digest_of(secret),
            BrowserSession { peer, expires: Instant::now() + ttl, signed_out: CancellationToken::new() },
        );
    }
}

/// The two halves of a session's secret; neither is of use alone.
///
/// No script can read the cookie, but a browser sends it to every port of the host, where `forward` may be serving a
/// site's pages. The key is in the page's storage, which only its own origin can read, and is never sent automatically.
pub struct SessionSecret {
    pub cookie: String,
    pub key: String,
}

impl SessionSecret {
    fn joined(&self) -> String {
        format!("{}.{}", self.cookie, self.key)
    }
}

#[derive(Default)]
pub struct Sessions {
    links: Mutex<SessionTable>,
    sessions: Mutex<SessionTable>,
}

impl Sessions {
    /// Returns the code of a new sign-in link.
    pub fn create_link(&self, peer: Peer) -> String {
        let code = random_text::<24>();
        self.links.lock().add(&code, peer, LINK_TTL);
        code
    }

    /// A link can be redeemed only once.
    pub fn redeem(&self, code: &str) -> Option<BrowserSession> {
        self.links.lock().0.remove(&digest_of(code)).filter(BrowserSession::is_live)
    }

    pub fn begin(&self, peer: Peer) -> SessionSecret {
        let secret = SessionSecret { cookie: random_text::<24>(), key: random_text::<24>() };
        self.sessions.lock().add(&secret.joined(), peer, SESSION_TTL);
        secret
    }

    pub fn find(&self, secret: &SessionSecret) -> Option<BrowserSession> {
        self.sessions.lock().0.get(&digest_of(&secret.joined())).filter(|session| session.is_live()).cloned()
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
        let (used, late) = (sessions.create_link(ada.clone()), sessions.create_link(ada.clone()));
        let secret = sessions.begin(ada);
        advance(LINK_TTL - Duration::from_secs(1)).await;
        assert!(sessions.redeem(&used).is_some() && sessions.redeem(&used).is_none());
        advance(Duration::from_secs(1)).await;
        assert!(sessions.redeem(&late).is_none());

        let since = Instant::now();
        sessions.find(&secret).unwrap().ended().await;
        assert_eq!(since.elapsed(), SESSION_TTL - LINK_TTL);
        assert!(sessions.find(&secret).is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_user_with_too_many_sessions_loses_only_their_own_oldest() {
        let (sessions, ada) = (Sessions::default(), user("ada"));
        let mut begun = vec![sessions.begin(user("otto"))];
        for _ in 0..=PER_USER {
            advance(Duration::from_secs(1)).await;
            begun.push(sessions.begin(ada.clone()));
        }
        let ended = begun.iter().enumerate().filter(|(_, secret)| sessions.find(secret).is_none());
        assert_eq!(Vec::from_iter(ended.map(|(index, _)| index)), [1]);
    }
}
