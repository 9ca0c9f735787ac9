//! One rollout after another, through the product's [`Rollout`] and [`Installation`], and the rules that they must keep.
//!
//! A revision is a number. Some never become healthy anywhere, and some not at one site.
//!
//! [`Rollout`]: crate::rollout::Rollout
//! [`Installation`]: crate::rollout::Installation

mod leader;
mod site;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::{
    leader::{Leader, Stored},
    site::Installer,
};
use super::{
    Sim,
    process::Part,
    rules::{Broken, Ledger, Rule},
};
use crate::{
    message::ClusterName,
    rollout::{Order, Status, Target},
};

pub type Reply = Status<Target<u32>>;

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The term, and a number within it.
    sequence: (u64, u64),
    order: Option<Order<Target<u32>, ()>>,
}

fn number_of(site: &ClusterName) -> u32 {
    site.as_str()[1..].parse().unwrap()
}

fn is_broken_everywhere(revision: u32) -> bool {
    revision % 4 == 3
}

fn works_at(revision: u32, site: &ClusterName) -> bool {
    !is_broken_everywhere(revision) && (revision % 4 != 2 || !(revision + number_of(site)).is_multiple_of(5))
}

fn targets(revision: u32, site: &ClusterName) -> bool {
    !(revision / 4 + number_of(site)).is_multiple_of(7)
}

/// What really happened.
#[derive(Default)]
pub struct Truth {
    last_revision: u32,
    /// What each site would answer now, which stands for its news.
    statuses: BTreeMap<ClusterName, Reply>,
    /// The revisions that have passed their soak somewhere.
    proven: BTreeSet<u32>,
    completed: BTreeSet<u32>,
    /// The revisions that an operator has pushed past a wave.
    forced: BTreeSet<u32>,
    /// Sites may leave the revisions up to this one for earlier ones.
    rolled_back_from: u32,
    /// Whether a site has been given back a disk from an earlier time.
    pub has_older_disk: bool,
    pub starts: usize,
    pub returns: usize,
}

impl Ledger {
    fn note_start(&mut self, site: &ClusterName, from: Option<u32>, to: u32) {
        self.rollouts.starts += 1;
        let is_allowed =
            from.is_none_or(|from| from <= to || from <= self.rollouts.rolled_back_from) || self.was_restored;
        self.require(is_allowed, Rule::NoDowngrade, || format!("{site} went from {from:?} to {to} without a rollback"));
    }
}

impl Sim {
    /// The rollout has ended, and each site runs what it should.
    pub(super) fn compare_rollout(&self) -> Result<(), Broken> {
        let Some(Part::Root(root)) = self.leader().map(|leader| &leader.part) else { return Ok(()) };
        let Some(leader) = root.term.as_ref().and_then(|term| term.rollouts.as_ref()) else { return Ok(()) };
        let sites = self.processes.values().filter_map(|process| match &process.part {
            Part::Site(site) => Some((&process.name, site.installer.as_ref()?.status())),
            Part::Root(_) => None,
        });
        leader
            .compare(sites.collect(), self.world.ledger.was_restored || self.world.ledger.rollouts.has_older_disk)
            .map_err(|what| Broken(Rule::Settles, what))
    }
}
