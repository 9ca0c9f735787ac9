//! Users with a certificate of their own, which an admin hands out.

use super::{
    ADMIN, Access,
    records::{StoredUser, USUAL_TTL, check_rights},
    types::{CreatedUser, NewUser, Role, User, UserPatch},
};
use crate::{
    fleet::{Refusal, Refused, Span, Timestamp, keys::kubeconfig},
    identity::Key,
    oidc,
    shim::check_exposed_name,
};

const MAX_NAME_BYTES: usize = 64;
const MAX_ALLOWED: usize = 64;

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
             choose another user's name",
        ));
    }
    Ok(())
}

fn check_user(user: &User) -> Result<(), Refusal> {
    check_rights(user.role, user.labels.as_deref())?;
    if user.role != Role::Viewer && !user.allow.is_empty() {
        return Err(Refusal::invalid(format!("an {} reaches every exposed service; leave out --allow", user.role)));
    }
    if user.allow.len() > MAX_ALLOWED {
        return Err(Refusal::invalid(format!("a viewer may be allowed {MAX_ALLOWED} services at most; name fewer")));
    }
    user.allow.iter().try_for_each(|name| check_exposed_name(name)).map_err(Refusal::invalid)
}

fn unknown(name: &str) -> Refusal {
    Refused::NotFound.because(format!("there is no user named {name}; see `clustercontroller user list`"))
}

impl Access {
    pub async fn add_user(&self, asked: NewUser) -> Result<CreatedUser, Refusal> {
        let NewUser { name, role, labels, allow, ttl, replace } = asked;
        check_name(&name)?;
        let (Span(ttl), now) = (ttl.unwrap_or(Span(USUAL_TTL)), Timestamp::now());
        if ttl.is_zero() {
            return Err(Refusal::invalid("credentials with a ttl of 0 could never be used; give one such as 30d"));
        }
        let user = User { name, role, labels, allow, groups: Vec::new(), created: now, expires: now.plus(ttl) };
        check_user(&user)?;

        let (key, name, _turn) = (Key::generate(), &user.name, self.issuing.lock().await);
        let earlier = self.edit(|records| {
            if !replace && records.user(name).is_some() {
                let text = format!("the user {name} exists; give --replace for new credentials in place of the old");
                return Err(Refused::Conflict.because(text));
            }
            let earlier = records.users.remove(name);
            records.users.insert(name.clone(), StoredUser { key: key.public().id(), user: user.clone() });
            Ok(earlier)
        })?;
        if let Err(refusal) = self.writer.commit().await {
            self.edit(|records| {
                // The user may have been removed meanwhile.
                if let (Some(_), Some(earlier)) = (records.users.remove(name), earlier) {
                    records.users.insert(name.clone(), earlier);
                }
            });
            return Err(refusal);
        }
        Ok(CreatedUser { kubeconfig: kubeconfig(&self.keys.authority(), &self.api_address, name, &key, ttl), user })
    }

    /// Those with a certificate of their own, and then those who have signed in.
    pub fn users(&self) -> Vec<User> {
        let records = &self.state.lock().records;
        let people = records.people.keys().filter_map(|name| records.person_as_user(name));
        records.users.values().map(|stored| stored.user.clone()).chain(people).collect()
    }

    /// In force on return, and not yet saved.
    pub fn change_user(&self, name: &String, UserPatch { role, labels, allow }: UserPatch) -> Result<User, Refusal> {
        if oidc::is_signed_in(name) {
            let text = format!("{name} has the rights of their groups; change those with `group add --replace`");
            return Err(Refusal::invalid(text));
        }
        check_name(name)?;
        self.edit(|records| {
            let stored = records.users.edit(name).ok_or_else(|| unknown(name))?;
            let (mut user, role) = (stored.user.clone(), role.unwrap_or(stored.user.role));
            // Were they dropped in silence, the user would have every cluster once they are an operator again.
            if let Some(kept) = user.labels.as_ref().filter(|_| role == Role::Admin && labels.is_none()) {
                return Err(Refusal::invalid(format!(
                    "{name} is kept to {kept}, and an admin cannot be; add --unset labels"
                )));
            }
            user.labels = labels.or(user.labels).filter(|labels| !labels.is_empty());
            user.allow = allow.unwrap_or(if role == Role::Viewer { user.allow } else { Vec::new() });
            user.role = role;
            check_user(&user)?;
            stored.user = user.clone();
            Ok(user)
        })
    }

    /// In force on return, and not yet saved. A person loses every login, and may sign in again.
    pub fn remove_user(&self, name: &str) -> Result<(), Refusal> {
        if !oidc::is_signed_in(name) {
            check_name(name)?;
        }
        self.edit(|records| {
            records.logins.remove_if(|login| login.user == name);
            let was_known = records.users.remove(name).is_some() || records.people.remove(name).is_some();
            if was_known { Ok(()) } else { Err(unknown(name)) }
        })
    }
}
