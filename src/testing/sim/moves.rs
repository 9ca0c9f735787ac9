//! An operator gives sites other parents and heartbeats, with no regard for loops.

use std::collections::BTreeMap;

use super::{
    SECOND, Sim,
    world::{Input, Machine, World},
};
use crate::{message::ClusterName, services::settings::ParentOrder};

fn home_of(site: &Machine) -> ClusterName {
    site.disk.saved.parents.assignment.kept.as_ref().map_or(&site.home, |kept| &kept.name).clone()
}

impl World {
    /// The parent that each site should end at.
    pub fn homes(&self) -> BTreeMap<ClusterName, ClusterName> {
        self.sites().map(|site| (site.name.clone(), home_of(site))).collect()
    }

    /// How many sites have kept an assigned parent, and how many have refused one.
    pub fn trial_counts(&self) -> (usize, usize) {
        let assignments = || self.sites().map(|site| &site.disk.saved.parents.assignment);
        (assignments().filter(|it| it.kept.is_some()).count(), assignments().filter(|it| it.refusal.is_some()).count())
    }
}

impl Sim {
    /// Half the time, the parent is given the site as its own parent at the same moment.
    pub(super) fn assign_parent(&mut self, site: usize) {
        let parent = self.world.rng.usize(..self.world.machines.len());
        let is_mutual = self.world.rng.bool();
        for (site, parent) in [(site, parent), (parent, site)].into_iter().take(1 + usize::from(is_mutual)) {
            let (id, kind, world) = (self.world.unique(), self.world.rng.u8(..7), &self.world);
            let Machine { name, address, .. } = &world.machines[parent];
            let order =
                ParentOrder { id, name: (kind < 3).then(|| name.clone()), address: Some(address.clone().into()) };
            self.reconfigure(site, Input::AssignParent((kind < 6).then_some(order)));
        }
    }

    pub(super) fn change_heartbeat(&mut self, site: usize) {
        let heartbeat = self.world.up_to(60 * SECOND);
        self.reconfigure(site, Input::SetHeartbeat(Some(heartbeat)));
    }

    /// Kept parents and `-p` addresses together may form a circle, in which one site has to stay away from its home.
    /// The operator then unsets every parent.
    pub(super) fn undo_circular_homes(&mut self) {
        let homes = self.world.homes();
        let is_circular = |site| std::iter::successors(Some(site), |it| homes.get(*it)).nth(homes.len() + 1).is_some();
        if homes.keys().any(is_circular) {
            (0..self.world.machines.len()).for_each(|site| self.reconfigure(site, Input::AssignParent(None)));
        }
    }

    fn reconfigure(&mut self, site: usize, input: Input) {
        let machine = &self.world.machines[site];
        if let Some(pid) = machine.process.filter(|_| !machine.name.is_root()) {
            self.deliver(pid, input);
        }
    }
}
