//! Users, and the sessions that end when their rights do.
//!
//! A user is their key: a certificate counts only with the key in the user's record, whichever of the fleet's CAs
//! signed it. So users outlive a rotation, and a stolen old CA cannot forge one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{
    Caller, Fleet, Refusal, Refused, Span, Timestamp,
    caller::ADMIN,
    keys::kubeconfig,
    table::Table,
    types::{CreatedUser, NewUser, Role, User},
};
use crate::{
    identity::{self, Key, Peer},
    message::KeyId,
    store::{Record, Store, StoreError},
};

const DEFAULT_TTL: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_NAME_BYTES: usize = 64;
const MAX_SELECTOR_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
pub struct Stored {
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

#[derive(Default)]
pub struct Users {
    pub records: Table<String, Stored>,
    /// One for each user's key, and for the built-in admin one for each CA.
    sessions: HashMap<KeyId, Session>,
}

impl Users {
    pub async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        Ok(Self { records: Table::load(store, |_| ()).await?, sessions: HashMap::new() })
    }

    pub fn end_sessions_if(&mut self, ends: impl Fn(&Caller) -> bool) {
        self.sessions.extract_if(|_, session| ends(&session.caller)).for_each(|(_, session)| session.ended.cancel());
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

impl Fleet {
    /// Who holds a genuine certificate, and a token that is cancelled when they lose a right or the term ends.
    pub fn authenticate(&self, peer: &Peer) -> Result<(Caller, CancellationToken), Refusal> {
        let Users { records, sessions } = &mut self.0.state.lock().users;
        let user = self.admit(records, peer)?;
        let id = if user.is_some() { peer.credential.key } else { peer.credential.issuer };
        if let Some(session) = sessions.get(&id) {
            return Ok((session.caller.clone(), session.ended.clone()));
        }
        let (caller, ended) = (user.map_or_else(|| Ok(Caller::admin()), caller)?, self.0.ended.child_token());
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
            None if name == ADMIN && self.0.config.keys.is_retired(peer.credential.issuer) => {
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

    pub(super) fn end_dead_sessions(&self) {
        let Users { records, sessions } = &mut self.0.state.lock().users;
        let dead = sessions.extract_if(|_, session| self.admit(records, &session.peer).is_err());
        dead.for_each(|(_, session)| session.ended.cancel());
    }

    /// The rights that a user has now, for work that they queued earlier.
    pub fn caller_named(&self, name: &str) -> Option<Caller> {
        if name == ADMIN {
            return Some(Caller::admin());
        }
        let state = self.0.state.lock();
        caller(&state.users.records.get(name).filter(|stored| Timestamp::now() < stored.user.expires)?.user).ok()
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
        let earlier = self.change(|state| {
            let records = &mut state.users.records;
            if !replace && records.get(&name).is_some_and(|stored| now < stored.user.expires) {
                let text = format!("the user {name} exists; give --replace for new credentials in place of the old");
                return Err(Refused::Conflict.because(text));
            }
            let earlier = records.remove(&name);
            records.insert(name.clone(), Stored { key: key.public().id(), user: user.clone() });
            Ok(earlier)
        })?;
        // The old sessions end at the next tick, which leaves time to reply to a user who renews their own credentials.
        if let Err(refusal) = self.commit().await {
            self.change(|state| {
                let records = &mut state.users.records;
                if records.get(&name).is_some_and(|stored| stored.key == key.public().id()) {
                    records.remove(&name);
                    earlier.into_iter().for_each(|earlier| records.insert(name.clone(), earlier));
                }
            });
            return Err(refusal);
        }
        let config = &self.0.config;
        Ok(CreatedUser {
            kubeconfig: kubeconfig(&config.keys.authority(), &config.api_advertise, &name, &key, ttl),
            user,
        })
    }

    pub fn users(&self) -> Vec<User> {
        self.0.state.lock().users.records.values().map(|stored| stored.user.clone()).collect()
    }

    pub async fn remove_user(&self, name: &str) -> Result<(), Refusal> {
        check_name(name)?;
        let unknown =
            || Refused::NotFound.because(format!("there is no user named {name}; see `clustercontroller user list`"));
        self.change(|state| state.users.records.remove(name)).ok_or_else(unknown)?;
        let saved = self.commit_applied().await;
        self.end_dead_sessions();
        saved
    }
}
