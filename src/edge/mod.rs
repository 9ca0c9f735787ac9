//! The link up: enrol, dial, fail over, and answer what is asked of this cluster.

use std::{net::SocketAddr, time::Duration};

use tokio::sync::watch;

use crate::{
    identity::{Key, Member, Token, random},
    message::ClusterName,
    net::Address,
    store::{SiteStore, StoreError},
    tunnel::{
        self,
        transport::{Dialer, ParentAddress},
    },
};

pub mod assignment;
pub mod candidates;
mod check;
mod control;
pub mod core;
mod dial;
mod driver;
mod enrol;
mod enrolled;

pub mod failover;
mod renewal;
pub mod saved;
pub mod status;

use candidates::ParentCandidates;
pub use control::Control;
use control::Controlled;
use dial::Connector;
pub use driver::{Driver, SealMetrics};
pub use enrolled::enrolled;
use saved::{Identity, SavedState};
use status::Status;

pub use self::core::EdgeCore;

/// Where a site may turn when its parent dies.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum FailoverPolicy {
    /// Its -p addresses, then relays and ancestors that it has learned of
    Any,
    /// Only its -p addresses
    Configured,
}

pub struct Config {
    pub name: Option<ClusterName>,
    pub parents: Vec<ParentAddress>,
    pub token: Option<Token>,
    pub failover: FailoverPolicy,
    /// `None` takes the parent's.
    pub heartbeat: Option<Duration>,
    /// The tunnel's listener, as bound.
    pub listen: Option<SocketAddr>,
    pub advertise: Option<Address>,
    pub dialer: Dialer,
    pub metrics: tunnel::Metrics,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("a site needs a parent; give its address with -p")]
    NoParent,
    #[error(
        "this site is not enrolled, and has no token; make one on the root with `clustercontroller token create`, and \
         give it with --token or --token-file; or add --insecure to dial an OTE-Stack parent over a plain link"
    )]
    NoToken,
    #[error("the data folder belongs to the cluster {enrolled}, not {asked}; leave out -n, or use another --data-dir")]
    OtherName { enrolled: ClusterName, asked: ClusterName },
    #[error("the name root is for the top of the tree, which has no parent; give this site another with -n")]
    Root,
    #[error("this host's name cannot be a cluster's; give the site a name with -n")]
    NoName,
}

impl OpenError {
    /// Whether the flags are at fault.
    pub fn is_usage(&self) -> bool {
        !matches!(self, Self::Store(_))
    }
}

pub struct Edge {
    connector: Connector,
    candidates: ParentCandidates,
    status: Status,
    control: Control,
    controlled: Controlled,
    store: SiteStore,
    identity: Identity,
    saved: SavedState,
    member: Option<Member>,
    next_key: Option<Key>,
    token: Option<Token>,
    listen: Option<SocketAddr>,
    advertise: Option<Address>,
}

impl Edge {
    /// Reads what the site has stored, and writes nothing. It waits while its identity is out of reach in a Secret.
    pub async fn open(config: Config, store: SiteStore) -> Result<Self, OpenError> {
        let Config { name, parents, token, failover, heartbeat, listen, advertise, dialer, metrics } = config;
        let stored = saved::load_with_retry::<Identity>(&store).await?;
        let damaged = |fault| StoreError::damaged(store.path_of::<Identity>().display().to_string(), fault);
        let (member, next_key) = stored.as_ref().map(Identity::open).transpose().map_err(damaged)?.unwrap_or_default();
        let saved = store.load::<SavedState>().await?.unwrap_or_else(|| {
            let mut saved = SavedState::default();
            saved.parents.assignment.former = stored.as_ref().and_then(|identity| identity.parent.clone());
            saved
        });
        let name = match (&member, name, &token) {
            _ if parents.is_empty() => return Err(OpenError::NoParent),
            (Some(member), Some(asked), _) if asked != *member.name() => {
                return Err(OpenError::OtherName { enrolled: member.name().clone(), asked });
            }
            (Some(member), ..) => member.name().clone(),
            (None, _, None) => return Err(OpenError::NoToken),
            (None, name, Some(token)) => name.or(token.name.clone()).or_else(host_name).ok_or(OpenError::NoName)?,
        };
        if name.is_root() {
            return Err(OpenError::Root);
        }
        member.iter().for_each(|member| saved.install_bundle(member.trust()));
        let known = if member.is_some() { saved.parents.clone() } else { candidates::KnownParents::default() };
        let (control, controlled) = Control::pair();
        Ok(Self {
            control,
            controlled,
            status: Status::new(parents.clone(), metrics.clone()),
            candidates: ParentCandidates::new(parents, failover, known, u64::from_le_bytes(random())),
            connector: Connector { name, heartbeat, dialer, metrics },
            store,
            identity: stored.unwrap_or_default(),
            saved,
            member,
            next_key,
            token,
            listen,
            advertise,
        })
    }

    pub fn name(&self) -> &ClusterName {
        &self.connector.name
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// `Ok` while the site has a path to the root, and otherwise what it waits for.
    pub fn status(&self) -> watch::Receiver<Result<(), String>> {
        self.status.subscribe()
    }

    /// Where the site last attached, unless that is one of its `-p` addresses.
    pub fn other_parent(&self) -> watch::Receiver<Option<ParentAddress>> {
        self.status.other_parent()
    }
}

/// The name of a site that has neither a certificate nor a token to take one from.
pub fn unenrolled_name(given: Option<ClusterName>) -> Result<ClusterName, OpenError> {
    let name = given.or_else(host_name).ok_or(OpenError::NoName)?;
    if name.is_root() { Err(OpenError::Root) } else { Ok(name) }
}

/// Returns once it is certain that this pod can have no identity, because it may not read the Secret.
pub async fn no_identity(store: &SiteStore) {
    while !store.is_out_of_reach::<Identity>().await {
        tokio::time::sleep(saved::SAVE_RETRY).await;
    }
}

fn host_name() -> Option<ClusterName> {
    rustix::system::uname().nodename().to_str().ok()?.parse().ok()
}
