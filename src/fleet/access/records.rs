//! What is stored of users, groups and sign-ins, and the rights that follow from it.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    caller::{ADMIN, Caller, Scope},
    types::{Group, Role, User},
};
use crate::{
    fleet::{
        Refusal, Refused, Timestamp,
        writer::{Changes, Table},
    },
    identity::PublicKey,
    message::KeyId,
    selector::LabelSelector,
    store::{Record, Store, StoreError},
};

/// How long a user's credentials last unless told, and a person's tasks and apps after their last sign-in or renewal.
pub const USUAL_TTL: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_SELECTOR_BYTES: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredUser {
    pub key: KeyId,
    pub user: User,
}

impl Record for StoredUser {
    const TABLE: &str = "users";
    const VERSION: u32 = 1;
}

impl Record for Group {
    const TABLE: &str = "groups";
    const VERSION: u32 = 1;
}

/// Someone whom the identity provider has vouched for, as it last described them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    pub subject: String,
    /// Also those without rights, which `group add` may yet give some.
    pub groups: Vec<String>,
    pub created: Timestamp,
    pub expires: Timestamp,
}

impl Record for Person {
    const TABLE: &str = "people";
    const VERSION: u32 = 1;
}

/// One sign-in of a person, by the id of its key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub user: String,
    pub key: PublicKey,
    /// The SHA-256 of the secret that renews it.
    pub secret_digest: String,
    pub refresh_token: Option<String>,
    /// Without a refresh token, this is as long as the provider agrees.
    pub token_expires: Timestamp,
    /// Until when it is good without the provider being asked again.
    pub confirmed: Timestamp,
}

impl Record for Login {
    const TABLE: &str = "logins";
    const VERSION: u32 = 1;
}

pub struct Records {
    pub users: Table<String, StoredUser>,
    pub groups: Table<String, Group>,
    pub people: Table<String, Person>,
    pub logins: Table<String, Login>,
    /// Grows with each change that may alter somebody's rights.
    pub edition: u64,
}

pub fn no_rights(name: &str) -> Refusal {
    Refused::Forbidden.because(format!("{name} is in no group that has rights here; ask an admin for `group add`"))
}

pub fn check_rights(role: Role, labels: Option<&str>) -> Result<(), Refusal> {
    let Some(labels) = labels else { return Ok(()) };
    if role == Role::Admin {
        return Err(Refusal::invalid("labels cannot hold an admin, who may change them; use the operator role"));
    }
    if labels.len() > MAX_SELECTOR_BYTES {
        return Err(Refusal::invalid(format!("a user's labels take at most {MAX_SELECTOR_BYTES} bytes; use fewer")));
    }
    labels.parse::<LabelSelector>().map(drop).map_err(Refusal::invalid)
}

/// The labels of all these groups together. `None` is every cluster.
fn joined_labels<'a>(groups: impl Iterator<Item = &'a Group>) -> Option<String> {
    let each: Option<Vec<_>> = groups.map(|group| group.labels.as_deref()).collect();
    each.map(|each| each.join(Scope::SEPARATOR))
}

impl Records {
    pub async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        let (users, groups) = (Table::load(store).await?, Table::load(store).await?);
        Ok(Self { users, groups, people: Table::load(store).await?, logins: Table::load(store).await?, edition: 0 })
    }

    pub fn take_changes(&mut self, changes: &mut Changes) {
        self.users.take_changes(changes);
        self.groups.take_changes(changes);
        self.people.take_changes(changes);
        self.logins.take_changes(changes);
    }

    pub fn known<'a>(&'a self, groups: &'a [String]) -> impl Iterator<Item = &'a Group> + Clone {
        groups.iter().filter_map(|name| self.groups.get(name))
    }

    /// With their highest role, and the labels within which that holds.
    pub fn person_as_user(&self, name: &str) -> Option<User> {
        let Person { groups, created, expires, .. } = self.people.get(name)?;
        let (known, role) = (self.known(groups), self.known(groups).map(|group| group.role).max()?);
        Some(User {
            name: name.to_owned(),
            role,
            labels: joined_labels(known.clone().filter(|group| group.role == role)),
            allow: Vec::new(),
            groups: known.map(|group| group.name.clone()).collect(),
            created: *created,
            expires: *expires,
        })
    }

    /// Unless their rights have ended.
    pub fn user(&self, name: &str) -> Option<User> {
        let user = self.users.get(name).map(|stored| stored.user.clone()).or_else(|| self.person_as_user(name));
        user.filter(|user| Timestamp::now() < user.expires)
    }

    pub fn caller(&self, name: &str) -> Option<Caller> {
        if name == ADMIN {
            return Some(Caller::admin());
        }
        let User { name, role, labels, allow, groups, .. } = self.user(name)?;
        let parse = |labels: Option<String>| labels.map(|labels| labels.parse().map(Arc::new)).transpose().ok();
        let seen = if groups.is_empty() { labels.clone() } else { joined_labels(self.known(&groups)) };
        let role_scope = if seen == labels { None } else { parse(labels)? };
        Some(Caller { scope: parse(seen)?, role_scope, allowed: allow.into(), ..Caller::new(&name, role) })
    }
}
