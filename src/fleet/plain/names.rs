//! Which names a plain link may have, and their place in the registry.

use std::sync::Arc;

use super::link::Line;
use crate::{
    fleet::{Timestamp, registry::Enrolled, reports::may_log_move, state::State},
    limits::MAX_DEPTH,
    message::{Claim, ClusterName, Code, KeyId, ProcessId, Reason},
    net::Address,
};

/// Anyone may make up names, and each is stored.
const MAX_ADDED: usize = 100_000;

impl State {
    pub(super) fn holder(&self, name: &ClusterName) -> Option<&Arc<Line>> {
        let counts = self.registry.get(name).is_some_and(|record| record.plain && record.offline.is_none());
        self.plain.holders.get(name).filter(|_| counts)
    }

    pub(super) fn is_held_by(&self, name: &ClusterName, line: &Arc<Line>) -> bool {
        self.holder(name).is_some_and(|holder| Arc::ptr_eq(holder, line))
    }

    /// Puts `name` online below `parent`, for `line`. It writes nothing if that is how things stand.
    pub(super) fn grant(
        &mut self,
        line: &Arc<Line>,
        name: &ClusterName,
        parent: &ClusterName,
        address: Option<&Address>,
    ) -> Result<(), Reason> {
        let refuse = |code, text: String| Err(Reason::new(code, text));
        let record = self.registry.get(name);
        if name.is_root() || record.is_some_and(|record| !record.plain) {
            let remedy = "give the plain cluster another name";
            return refuse(Code::NAME_TAKEN, format!("the name {name} belongs to an enrolled cluster; {remedy}"));
        }
        if self.is_held_by(name, line) {
            if record.is_some_and(|it| it.parent.as_ref() == Some(parent) && it.address.as_ref() == address) {
                return Ok(());
            }
        } else if self.holder(name).is_some() {
            return refuse(Code::NAME_TAKEN, format!("the name {name} is in use on another plain link"));
        }
        if !self.registry.is_online(parent) {
            return refuse(Code::NO_PATH, format!("{parent}, above {name}, is not online"));
        }
        if !(1..=MAX_DEPTH).contains(&self.registry.path(parent).len()) {
            return refuse(Code::TOO_DEEP, format!("{name} would be over {MAX_DEPTH} links below the root"));
        }
        let now = Timestamp::now();
        if record.is_none() {
            if self.plain.added >= MAX_ADDED {
                return refuse(
                    Code::OVERLOADED,
                    format!("this root has taken {MAX_ADDED} new plain names since it began"),
                );
            }
            self.plain.added += 1;
            self.registry.insert(name, Enrolled { plain: true, ..Enrolled::new(KeyId([0; 16]), now, now) });
        }
        let (process, version, address) = (ProcessId(line.id), String::new(), address.cloned());
        let claim = Claim { name: name.clone(), parent: parent.clone(), process, epoch: 0, version, address };
        if self.registry.attach(claim, Timestamp::default(), now) && may_log_move(self) {
            tracing::info!(cluster = %name, %parent, "a plain cluster attached");
        }
        // OTE-Stack does not say its release.
        self.registry.edit_lazily(name).into_iter().for_each(|record| record.version = None);
        self.plain.holders.insert(name.clone(), line.clone());
        Ok(())
    }

    /// Takes `name` offline, with all below it, if `line` still has it.
    pub(super) fn release(&mut self, line: &Arc<Line>, name: &ClusterName, reason: &Reason) {
        if self.is_held_by(name, line)
            && let Some(below) = self.registry.detach(name, reason.clone(), Timestamp::now())
            && may_log_move(self)
        {
            tracing::warn!(cluster = %name, code = reason.code.label(), %reason, below, "a plain cluster went offline");
        }
        if self.plain.holders.get(name).is_some_and(|holder| Arc::ptr_eq(holder, line)) {
            self.plain.holders.remove(name);
        }
    }
}
