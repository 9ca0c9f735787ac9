//! Plain OTE-Stack clusters, whose links all end here, and OTE-Stack's controller manager.
//!
//! A plain link gets only names that no enrolled cluster has, online or not, and that no other link holds. It is heard
//! only on those names, and only in answers and reports: nothing that it sends starts a request.

mod ask;
mod link;
mod manager;
mod names;
mod reports;
mod together;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use self::link::Line;
use super::Fleet;
use crate::{message::ClusterName, net::Address};

#[derive(Default)]
pub struct Plain {
    /// The link that has each name. It counts only while the registry shows the name plain and online.
    holders: HashMap<ClusterName, Arc<Line>>,
    /// The plain children of each enrolled cluster that has any.
    children: HashMap<ClusterName, BTreeMap<ClusterName, Option<Address>>>,
    /// How many links come through each child of the root.
    through: HashMap<ClusterName, usize>,
    /// Plain clusters that this term has added to the registry.
    added: usize,
    managers: manager::Managers,
    groups: together::Groups,
}

/// Why nothing was sent to a name that an object or the controller manager gave, and that the root does not know.
pub(super) fn not_connected(name: &ClusterName) -> String {
    format!("{name} has not connected to this root, or was removed; check the name, and ask again once it is online")
}

impl Fleet {
    pub fn is_plain(&self, name: &ClusterName) -> bool {
        self.0.state.lock().registry.get(name).is_some_and(|record| record.plain)
    }
}
