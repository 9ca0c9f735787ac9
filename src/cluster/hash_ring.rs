//! Chooses, for each child, the sibling relays that its own children should fail over to if it dies.
//!
//! This is consistent hashing. Children have positions on a ring by the hash of their names, and each is given the next
//! few relays. So the load of a failover spreads evenly, and a relay that comes or goes affects only its neighbours.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    ops::Bound::{Excluded, Unbounded},
};

use crate::{
    channel::LinkId,
    message::{ClusterName, payload::Candidate},
    net::Address,
};

/// A cluster passes no more than this many siblings on to its children.
const CANDIDATES: usize = 4;

type Position = (u64, ClusterName);

fn position(name: &ClusterName) -> Position {
    (BuildHasherDefault::<DefaultHasher>::default().hash_one(name), name.clone())
}

#[derive(Default)]
pub struct HashRing {
    children: BTreeSet<(u64, LinkId)>,
    relays: BTreeMap<Position, Address>,
}

impl HashRing {
    pub fn add_child(&mut self, name: &ClusterName, link: LinkId) {
        self.children.insert((position(name).0, link));
    }

    pub fn remove_child(&mut self, name: &ClusterName, link: LinkId) {
        self.children.remove(&(position(name).0, link));
    }

    /// The other relays, in the order of the ring from just after `at`.
    fn others(&self, at: &Position) -> impl DoubleEndedIterator<Item = (&Position, &Address)> {
        self.relays.range((Excluded(at), Unbounded)).chain(self.relays.range(..at))
    }

    pub fn candidates(&self, child: &ClusterName) -> Vec<Candidate> {
        let candidate =
            |((_, name), address): (&Position, &Address)| Candidate { name: name.clone(), address: address.clone() };
        self.others(&position(child)).take(CANDIDATES).map(candidate).collect()
    }

    /// Gives a relay an address, or with `None` takes it off. Returns the links whose candidates may have changed.
    pub fn set_relay(&mut self, name: &ClusterName, address: Option<&Address>) -> Vec<LinkId> {
        let at = position(name);
        if self.relays.get(&at) == address {
            return Vec::new();
        }
        match address {
            Some(address) => self.relays.insert(at.clone(), address.clone()),
            None => self.relays.remove(&at),
        };
        let arc = |from, to| self.children.range((from, LinkId(0))..=(to, LinkId(u64::MAX))).map(|(_, link)| *link);
        match self.others(&at).nth_back(CANDIDATES - 1).map(|((farthest, _), _)| *farthest) {
            Some(farthest) if farthest < at.0 => arc(farthest, at.0).collect(),
            Some(farthest) => arc(farthest, u64::MAX).chain(arc(0, at.0)).collect(),
            None => arc(0, u64::MAX).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_relay_stands_in_for_four_and_a_change_reaches_just_those_whom_it_concerns() {
        let names: Vec<ClusterName> = (0..60).map(|number| format!("relay-{number}").parse().unwrap()).collect();
        let (mut ring, address, mut random) =
            (HashRing::default(), "a:1".parse().unwrap(), fastrand::Rng::with_seed(1));
        (0..).zip(&names).for_each(|(link, name)| ring.add_child(name, LinkId(link)));
        let mut told = vec![Vec::new(); names.len()];
        let mut set = |name, address| {
            let links = ring.set_relay(name, address);
            links.iter().for_each(|link| told[link.0 as usize] = ring.candidates(&names[link.0 as usize]));
            assert_eq!(told, Vec::from_iter(names.iter().map(|name| ring.candidates(name))));
            links.len()
        };
        for _ in 0..200 {
            set(&names[random.usize(..names.len())], random.bool().then_some(&address));
        }
        names.iter().for_each(|name| _ = set(name, Some(&address)));
        assert_eq!([None, Some(&address), Some(&address)].map(|address| set(&names[7], address)), [5, 5, 0]);
        for name in &names {
            assert_eq!(told.iter().flatten().filter(|candidate| candidate.name == *name).count(), CANDIDATES);
        }
    }
}
