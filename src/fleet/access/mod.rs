//! Who may call the root, and the sessions that end when their rights do.
//!
//! A certificate counts only with a key that is on record, whichever of the fleet's CAs signed it. So users outlive a
//! rotation, and a stolen old CA cannot forge one.

mod caller;
mod groups;
mod logins;
mod records;
pub mod types;
mod users;
mod viewer;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(super) use self::caller::{ADMIN, Scope};
pub use self::caller::{Caller, StreamPurpose};
use self::{logins::SingleSignOn, records::Records, types::User};
use super::{
    Config, Keys, Refusal, Refused, Term, Timestamp, Writer,
    writer::{Changes, Persistent},
};
use crate::{
    identity::{self, Peer},
    message::KeyId,
    net::Address,
    oidc,
    store::StoreError,
};

struct Session {
    peer: Peer,
    caller: Caller,
    /// The edition of the records that `caller` was last compared with.
    edition: u64,
    ended: CancellationToken,
}

impl Session {
    fn is_current(&mut self, records: &Records) -> bool {
        if self.edition != records.edition && records.caller(&self.peer.name).as_ref() == Some(&self.caller) {
            self.edition = records.edition;
        }
        self.edition == records.edition
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

struct State {
    records: Records,
    /// One for each key of a user or a login, and for the built-in admin one for each CA.
    sessions: HashMap<KeyId, Session>,
}

#[derive(Clone)]
pub struct Access {
    state: Arc<Mutex<State>>,
    /// Held while new credentials are being saved, so that a failure goes back to ones that somebody has.
    issuing: Arc<tokio::sync::Mutex<()>>,
    sso: Option<Arc<SingleSignOn>>,
    keys: Keys,
    term: Term,
    writer: Writer,
    api_address: Address,
}

impl Persistent for Access {
    fn take_changes(&self, changes: &mut Changes) {
        self.state.lock().records.take_changes(changes);
    }
}

impl Access {
    pub(super) async fn load(config: &Config, term: Term, writer: Writer) -> Result<Self, StoreError> {
        let records = Records::load(&*config.store).await?;
        Ok(Self {
            state: Arc::new(Mutex::new(State { records, sessions: HashMap::new() })),
            issuing: Arc::default(),
            sso: config.oidc.clone().map(|settings| Arc::new(SingleSignOn::new(settings))),
            keys: config.keys.clone(),
            term,
            writer,
            api_address: config.api_advertise.clone(),
        })
    }

    pub fn api_address(&self) -> &Address {
        &self.api_address
    }

    /// For a change that may alter somebody's rights. Their next call has the new ones, and their open streams end at
    /// the next tick, which leaves time to reply to someone who changes their own.
    fn edit<T>(&self, change: impl FnOnce(&mut Records) -> T) -> T {
        let records = &mut self.state.lock().records;
        records.edition += 1;
        change(records)
    }

    pub(super) fn end_sessions_if(&self, ends: impl Fn(&Caller) -> bool) {
        self.state.lock().sessions.retain(|_, session| !ends(&session.caller));
    }

    /// Who holds a genuine certificate, and a token that is cancelled when their rights change or the term ends.
    pub fn authenticate(&self, peer: &Peer) -> Result<(Caller, CancellationToken), Refusal> {
        let (State { records, sessions }, name) = (&mut *self.state.lock(), &peer.name);
        // Only here, and not for a session that has begun: a stream lasts as long as the provider agrees.
        if oidc::is_signed_in(name) && Timestamp::now().unix().as_secs() > peer.credential.expires {
            let text = format!("the certificate of {name} has expired; `clustercontroller credential` gives a new one");
            return Err(Refused::Unauthenticated.because(text));
        }
        self.admit(records, peer)?;
        let id = if name == ADMIN { peer.credential.issuer } else { peer.credential.key };
        if let Some(session) = sessions.get_mut(&id)
            && session.is_current(records)
        {
            return Ok((session.caller.clone(), session.ended.clone()));
        }
        let caller = records.caller(name).ok_or_else(|| records::no_rights(name))?;
        let (ended, edition) = (self.term.token().child_token(), records.edition);
        sessions.insert(id, Session { peer: peer.clone(), caller: caller.clone(), edition, ended: ended.clone() });
        Ok((caller, ended))
    }

    /// Checks that the certificate's key is on record, and still good.
    fn admit(&self, records: &Records, peer: &Peer) -> Result<(), Refusal> {
        let (name, key, now) = (&peer.name, peer.credential.key, Timestamp::now());
        let fault = if peer.role != identity::Role::User {
            "the certificate is not a user's; use credentials from `clustercontroller user add`".to_owned()
        } else if name == ADMIN {
            if !self.keys.is_retired(peer.credential.issuer) {
                return Ok(());
            }
            "these admin credentials come from a CA that `ca rotate` retired; copy admin.kubeconfig from the root's \
             data folder again, or run `clustercontroller admin-credentials` there, and then `clustercontroller \
             kubeconfig` for kubectl"
                .to_owned()
        } else if oidc::is_signed_in(name) {
            if records.logins.get(&key.to_hex()).is_some_and(|login| login.user == *name && now < login.confirmed) {
                return Ok(());
            }
            format!("the sign-in of {name} has ended; sign in again")
        } else {
            match records.users.get(name).filter(|stored| stored.key == key).map(|stored| stored.user.expires) {
                Some(expires) if now < expires => return Ok(()),
                Some(expires) => format!("the credentials of {name} expired at {expires}; ask an admin for new ones"),
                None => format!("the user {name} was removed or given new credentials; ask an admin for current ones"),
            }
        };
        Err(Refused::Unauthenticated.because(fault))
    }

    pub(super) fn end_invalid_sessions(&self) {
        let State { records, sessions } = &mut *self.state.lock();
        sessions.retain(|_, session| self.admit(records, &session.peer).is_ok() && session.is_current(records));
    }

    /// The rights that a user has now, for work that they queued earlier.
    pub fn caller_named(&self, name: &str) -> Option<Caller> {
        self.state.lock().records.caller(name)
    }

    /// Unless their rights have ended.
    pub(super) fn user(&self, name: &str) -> Option<User> {
        self.state.lock().records.user(name)
    }
}
