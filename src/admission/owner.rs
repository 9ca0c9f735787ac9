//! Whom a permit is counted against.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Admin(Arc<str>),
    User(Arc<str>),
    /// A cluster or a link, for work that is no user's or whose user is not known here.
    Peer(Arc<str>),
}

impl Owner {
    pub fn admin(name: &str) -> Self {
        Self::Admin(name.into())
    }

    pub fn user(name: &str) -> Self {
        Self::User(name.into())
    }

    pub fn peer(name: &str) -> Self {
        Self::Peer(name.into())
    }

    pub fn is_admin(&self) -> bool {
        matches!(self, Self::Admin(_))
    }
}
