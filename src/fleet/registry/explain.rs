//! Words a failure for a user who may not learn the names of clusters outside their labels.
//!
//! A relay's sentence about a link names the clusters at its ends. Such a user gets a sentence made from the failure's
//! code instead, unless they see every cluster that the original could name.

use std::collections::BTreeSet;

use super::{
    ClusterRecord, Registry,
    tree::{Tree, cut_off},
};
use crate::{
    fleet::Caller,
    message::{ClusterName, Code, Reason},
};

/// A sentence for this code that names no cluster. `None` if the original names only the cluster that it is about.
fn summary(code: &str) -> Option<&'static str> {
    Some(match code {
        "destination" | "forbidden" | "seal" | "timeout" | "storage" | "stale" | "not_leader" | "cancelled"
        | "too_large" => {
            return None;
        }
        "unsupported" => {
            "OTE-Stack's plain protocol cannot carry this, or not to this cluster alone; enrol the cluster"
        }
        "shutdown" => "the cluster, or a relay above it, was stopped",
        "heartbeat_timeout" => "a link on the way to the cluster fell silent",
        "moved" => "the cluster, or a relay above it, moved to another parent",
        "cut_off" => "the cluster is cut off behind a relay that went offline",
        "offline" => "the cluster is not attached to the tree",
        "overloaded" => "a limit was reached on the way to the cluster; end some of your calls, or try again later",
        "removed" => "the cluster, or a relay above it, was removed or replaced",
        "conflict" => "two processes have the cluster's identity, or that of a relay above it",
        "version" => "the cluster, or a relay above it, runs a release that cannot do this; upgrade it",
        _ => "a link on the way to the cluster ended",
    })
}

impl Caller {
    /// For a failure that was stored, since when the tree may have changed in any way.
    pub(in crate::fleet) fn explain_past(&self, code: &str, text: &str) -> String {
        summary(code).filter(|_| !self.sees_all()).unwrap_or(text).to_owned()
    }
}

impl Tree {
    /// Whether the caller sees every cluster that is above `name`, or lately was.
    fn shows_ancestors(&self, caller: &Caller, name: &ClusterName) -> bool {
        let (mut seen, mut unvisited) = (BTreeSet::new(), vec![name.as_str()]);
        while let Some(name) = unvisited.pop() {
            let history = self.find(name).into_iter().flat_map(|record| &record.history);
            unvisited.extend(history.filter_map(|change| change.parent.as_deref()).filter(|it| seen.insert(*it)));
        }
        seen.into_iter().all(|name| self.mask(caller, name) == name)
    }

    pub(super) fn explain(&self, caller: &Caller, name: &ClusterName, reason: &Reason) -> String {
        // Below a plain relay, a refusal may also name a sibling whose name is alike.
        if caller.sees_all() || (reason.code != Code::UNSUPPORTED && self.shows_ancestors(caller, name)) {
            return reason.to_string();
        }
        if let Some(ClusterRecord { offline: Some(cause), since, .. }) = self.get(name)
            && reason.code == Code::OFFLINE
            && reason != cause
        {
            return format!("{name} is offline since {since}: {}", self.explain(caller, name, cause));
        }
        let relay = self.get(name).filter(|it| it.is_cut_off()).and_then(|it| self.offline_above(it));
        match relay.filter(|_| reason.code == Code::CUT_OFF) {
            Some(relay) => cut_off(self.mask(caller, relay.as_str())).to_string(),
            None => caller.explain_past(reason.code.label(), &reason.to_string()),
        }
    }
}

impl Registry {
    /// The name, if the caller sees that cluster.
    pub fn masked(&self, caller: &Caller, name: &ClusterName) -> String {
        self.read().mask(caller, name.as_str()).to_owned()
    }

    /// For a failure at `name`, or on the way there, that has just happened.
    pub fn explain(&self, caller: &Caller, name: &ClusterName, reason: &Reason) -> String {
        self.read().explain(caller, name, reason)
    }
}
