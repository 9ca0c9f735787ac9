//! Whom a permit is counted against.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Admin(Arc<str>),
    User(Arc<str>),
    /// A cluster or a link, for work that is no user's or whose user is not known here.
    Peer(Arc<str>),
    /// An owner as links know it, by its [`Owner::tag`] alone.
    Tagged(u32),
}

const ADMIN_BIT: u32 = 1 << (Owner::TAG_BITS - 1);

impl Owner {
    pub const TAG_BITS: u32 = 24;
    /// Work that is no user's, such as routes and inventory pulls.
    pub const FLEET: Self = Self::Tagged(0);
    /// Transfers of content, which yield to all other work.
    pub const CONTENT: Self = Self::Tagged(ADMIN_BIT - 1);
    /// What sites ask of the root. It may wait long for a registry, and must not hold up the fleet's own work.
    pub const QUERIES: Self = Self::Tagged(ADMIN_BIT - 2);
    /// What a link must send in order to stay up. It may use the room that is kept for admins.
    pub const LINK: Self = Self::Tagged(ADMIN_BIT);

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
        matches!(self, Self::Admin(_) | Self::Tagged(ADMIN_BIT..))
    }

    /// A short form for the wire: an admin bit, and a hash of the name. Two users whose hashes are equal, which is one
    /// pair in eight million, only share their budgets. Every peer has the tag of [`Owner::FLEET`].
    pub fn tag(&self) -> u32 {
        let hash = |name: &str| {
            let mut hasher = DefaultHasher::new();
            name.hash(&mut hasher);
            (hasher.finish() as u32 % ADMIN_BIT).clamp(1, ADMIN_BIT - 3)
        };
        match self {
            Self::Admin(name) => ADMIN_BIT | hash(name),
            Self::User(name) => hash(name),
            Self::Peer(_) => 0,
            Self::Tagged(tag) => *tag,
        }
    }
}
