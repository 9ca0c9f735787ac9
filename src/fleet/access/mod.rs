//! Users, and the sessions that end when their rights do.
//!
//! A user is their key: a certificate counts only with the key in the user's record, whichever of the fleet's CAs
//! signed it. So users outlive a rotation, and a stolen old CA cannot forge one.

mod caller;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub(super) use self::caller::ADMIN;
pub use self::caller::{Caller, StreamPurpose};
use super::{
    Config, Keys, Refusal, Refused, Span, Term, Timestamp, Writer,
    keys::kubeconfig,
    types::{CreatedUser, NewUser, Role, User},
    writer::{Changes, Persistent, Table},
};
use crate::{
    identity::{self, Key, Peer},
    message::KeyId,
    net::Address,
    store::{Record, StoreError},
};

const DEFAULT_TTL: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_NAME_BYTES: usize = 64;
const MAX_SELECTOR_BYTES: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    key: KeyId,
    user: User,
}

impl Record for Stored {
    const TABLE: &str = "users";
    const VERSION: u32 = 1;
}

fn caller(user: &User) -> Result<Caller, Refusal> {
    let scope = user.labels.as_deref().map(str::parse).transpose().map_err(Refusal::invalid)?;
    Ok(Caller { name: user.name.clone(), role: user.role, scope: scope.map(Arc::new) })
}

struct Session {
    peer: Peer,
    caller: Caller,
    ended: CancellationToken,
}

struct Users {
    records: Table<String, Stored>,
    /// One for each user's key, and for the built-in admin one for each CA.
    sessions: HashMap<KeyId, Session>,
}

#[derive(Clone)]
pub struct Access {
    users: Arc<Mutex<Users>>,
    keys: Keys,
    term: Term,
    writer: Writer,
    api_address: Address,
}

impl Persistent for Access {
    fn take_changes(&self, changes: &mut Changes) {
        self.users.lock().records.take_changes(changes);
    }
}

fn check_name(name: &str) -> Result<(), Refusal> {
    let fits = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.@".contains(&b));
    if !fits {
        return Err(Refusal::invalid(format!(
            "\"{name}\" is not a user name; use up to {MAX_NAME_BYTES} letters, digits, '-', '_', '.' and '@', \
             starting with a letter or digit"
        )));
    }
    if name == ADMIN {
        return Err(Refusal::invalid(
            "admin is the built-in user of admin.kubeconfig, whose credentials only `ca rotate` revokes; \
             choose another name",
        ));
    }
    Ok(())
}

impl Access {
    pub(super) async fn load(config: &Config, term: Term, writer: Writer) -> Result<Self, StoreError> {
        let users =
            Arc::new(Mutex::new(Users { records: Table::load(&*config.store).await?, sessions: HashMap::new() }));
        Ok(Self { users, keys: config.keys.clone(), term, writer, api_address: config.api_advertise.clone() })
    }

    pub(super) fn end_sessions_if(&self, ends: impl Fn(&Caller) -> bool) {
        let sessions = &mut self.users.lock().sessions;
        sessions.extract_if(|_, session| ends(&session.caller)).for_each(|(_, session)| session.ended.cancel());
    }

    /// Who holds a genuine certificate, and a token that is cancelled when they lose a right or the term ends.
    pub fn authenticate(&self, peer: &Peer) -> Result<(Caller, CancellationToken), Refusal> {
        let Users { records, sessions } = &mut *self.users.lock();
        let user = self.admit(records, peer)?;
        let id = if user.is_some() { peer.credential.key } else { peer.credential.issuer };
        if let Some(session) = sessions.get(&id) {
            return Ok((session.caller.clone(), session.ended.clone()));
        }
        let (caller, ended) = (user.map_or_else(|| Ok(Caller::admin()), caller)?, self.term.token().child_token());
        sessions.insert(id, Session { peer: peer.clone(), caller: caller.clone(), ended: ended.clone() });
        Ok((caller, ended))
    }

    /// The user, or `None` for the built-in admin.
    fn admit<'a>(&self, records: &'a Table<String, Stored>, peer: &Peer) -> Result<Option<&'a User>, Refusal> {
        let name = &peer.name;
        let stored = records.get(name).filter(|stored| stored.key == peer.credential.key);
        let fault = match stored.map(|stored| &stored.user) {
            _ if peer.role != identity::Role::User => {
                "the certificate is not a user's; use credentials from `clustercontroller user add`".to_owned()
            }
            None if name == ADMIN && self.keys.is_retired(peer.credential.issuer) => {
                "these admin credentials come from a CA that `ca rotate` retired; copy admin.kubeconfig from the \
                 root's data folder again, or run `clustercontroller admin-credentials` there, and then \
                 `clustercontroller kubeconfig` for kubectl"
                    .to_owned()
            }
            None if name == ADMIN => return Ok(None),
            None => format!("the user {name} was removed or given new credentials; ask an admin for current ones"),
            Some(user) if Timestamp::now() >= user.expires => {
                format!("the credentials of {name} expired at {}; ask an admin for new ones", user.expires)
            }
            Some(user) => return Ok(Some(user)),
        };
        Err(Refused::Unauthenticated.because(fault))
    }

    pub(super) fn end_invalid_sessions(&self) {
        let Users { records, sessions } = &mut *self.users.lock();
        let dead = sessions.extract_if(|_, session| self.admit(records, &session.peer).is_err());
        dead.for_each(|(_, session)| session.ended.cancel());
    }

    /// The rights that a user has now, for work that they queued earlier.
    pub fn caller_named(&self, name: &str) -> Option<Caller> {
        if name == ADMIN {
            return Some(Caller::admin());
        }
        caller(&self.user(name)?).ok()
    }

    /// Unless their credentials have expired.
    pub(super) fn user(&self, name: &str) -> Option<User> {
        self.users.lock().records.get(name).map(|stored| stored.user.clone()).filter(|it| Timestamp::now() < it.expires)
    }

    pub async fn add_user(&self, asked: NewUser) -> Result<CreatedUser, Refusal> {
        let NewUser { name, role, labels, ttl, replace } = asked;
        check_name(&name)?;
        let (Span(ttl), now) = (ttl.unwrap_or(Span(DEFAULT_TTL)), Timestamp::now());
        if ttl.is_zero() {
            return Err(Refusal::invalid("credentials with a ttl of 0 could never be used; give one such as 30d"));
        }
        if role == Role::Admin && labels.is_some() {
            return Err(Refusal::invalid("labels cannot hold an admin, who may change them; use the operator role"));
        }
        if labels.as_ref().is_some_and(|labels| labels.len() > MAX_SELECTOR_BYTES) {
            return Err(Refusal::invalid(format!(
                "a user's labels take at most {MAX_SELECTOR_BYTES} bytes; use fewer"
            )));
        }
        let user = User { name: name.clone(), role, labels, created: now, expires: now.plus(ttl) };
        caller(&user)?;

        let key = Key::generate();
        let earlier = {
            let records = &mut self.users.lock().records;
            if !replace && records.get(&name).is_some_and(|stored| now < stored.user.expires) {
                let text = format!("the user {name} exists; give --replace for new credentials in place of the old");
                return Err(Refused::Conflict.because(text));
            }
            let earlier = records.remove(&name);
            records.insert(name.clone(), Stored { key: key.public().id(), user: user.clone() });
            earlier
        };
        // The old sessions end at the next tick, which leaves time to reply to a user who renews their own credentials.
        if let Err(refusal) = self.writer.commit().await {
            {
                let records = &mut self.users.lock().records;
                if records.get(&name).is_some_and(|stored| stored.key == key.public().id()) {
                    records.remove(&name);
                    earlier.into_iter().for_each(|earlier| records.insert(name.clone(), earlier));
                }
            }
            return Err(refusal);
        }

        Ok(CreatedUser { kubeconfig: kubeconfig(&self.keys.authority(), &self.api_address, &name, &key, ttl), user })
    }

    pub fn users(&self) -> Vec<User> {
        self.users.lock().records.values().map(|stored| stored.user.clone()).collect()
    }

    pub async fn remove_user(&self, name: &str) -> Result<(), Refusal> {
        check_name(name)?;
        let unknown =
            || Refused::NotFound.because(format!("there is no user named {name}; see `clustercontroller user list`"));
        self.users.lock().records.remove(name).ok_or_else(unknown)?;
        let saved = self.writer.commit_applied().await;
        self.end_invalid_sessions();
        saved
    }
}
