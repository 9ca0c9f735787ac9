//! The payload of each [`Kind`](crate::message::Kind) of message, except those that `identity` signs.
//!
//! Fields are never added, removed or reordered. A payload grows by a new kind, or by tagged extensions after its
//! last field, which older releases skip.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    message::{ClusterName, Code, ProcessId, Reason},
    net::Address,
};

/// A change in the subtree of the sender. A cluster's parent always comes before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Delta {
    /// A signed route advertisement, new or in place of this link's earlier one for the name.
    Attached(Bytes),
    /// Withdraws this link's copy of the name, and of everything below it.
    Gone(ClusterName, Reason),
}

/// A cluster that a child may turn to when its parent dies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub name: ClusterName,
    pub address: Address,
}

/// Where a cluster stands, as it tells its children.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Path {
    /// From the top down to the sender. Only a path that starts at `root` reaches it; any other is withdrawn, and
    /// still travels so that a loop shows.
    pub names: Vec<ClusterName>,
    /// The sender's `--advertise`.
    pub address: Option<Address>,
    /// Children of the sender that hold the relay role.
    pub relays: Vec<Candidate>,
    /// Siblings of the sender that hold the relay role.
    pub siblings: Vec<Candidate>,
    /// Ancestors of the sender, nearest first.
    pub ancestors: Vec<Candidate>,
}

impl Path {
    pub fn reaches_root(&self) -> bool {
        self.names.first().is_some_and(ClusterName::is_root)
    }
}

/// Asks one process of a cluster to prove that it lives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub process: ProcessId,
    /// Another process holds the name, so this one must detach once it has answered.
    pub refused: bool,
}

/// Tells a process that started from an old disk which epoch its name has already reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatchUp {
    pub process: ProcessId,
    pub epoch: u64,
}

/// A second living process showed up with the identity of `name`, below `parent`, and was refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    pub name: ClusterName,
    pub parent: ClusterName,
}

/// Who a request acts as at the site's Kubernetes API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Impersonation {
    pub user: String,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub destination: String,
    pub method: String,
    pub uri: String,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
    /// `None` acts with the site's own credentials.
    pub user: Option<Impersonation>,
}

impl Request {
    pub fn get(destination: &str, uri: &str, user: Option<Impersonation>) -> Self {
        let (destination, method, uri) = (destination.to_owned(), "GET".to_owned(), uri.to_owned());
        Self { destination, method, uri, headers: Vec::new(), body: Bytes::new(), user }
    }
}

/// When its message carries a stream, the body is `body` and then the stream up to its clean end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub code: u16,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl Answer {
    /// An answer in the controller's own words.
    pub fn text(code: u16, text: impl Into<String>) -> Self {
        let headers = vec![("content-type".into(), "text/plain; charset=utf-8".into())];
        Self { code, headers, body: text.into().into() }
    }
}

/// Why there is no answer, and whether the request may have run all the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NoAnswer {
    pub may_have_run: bool,
    pub reason: Reason,
    /// At the root, the relay on whose word alone this rests.
    #[serde(skip)]
    pub relay: Option<ClusterName>,
}

impl NoAnswer {
    pub fn not_run(reason: impl Into<Reason>) -> Self {
        Self { may_have_run: false, reason: reason.into(), relay: None }
    }

    pub fn maybe_run(reason: impl Into<Reason>) -> Self {
        Self { may_have_run: true, reason: reason.into(), relay: None }
    }

    pub fn not_sent(code: Code, text: impl AsRef<str>) -> Self {
        Self::not_run(Reason::new(code, text))
    }

    pub fn unknown(code: Code, text: impl AsRef<str>) -> Self {
        Self::maybe_run(Reason::new(code, text))
    }

    /// Whether the request did not run, by the word of the site or the root. A relay could have passed it on all the same.
    pub fn is_proven_not_run(&self) -> bool {
        !self.may_have_run && self.relay.is_none()
    }

    /// The HTTP status that stands for it.
    pub fn status(&self) -> u16 {
        match self.reason.code {
            Code::TIMEOUT => 504,
            Code::DESTINATION | Code::TOO_LARGE | Code::PROTOCOL => 502,
            Code::FORBIDDEN => 403,
            Code::UNSUPPORTED => 501,
            _ => 503,
        }
    }
}
