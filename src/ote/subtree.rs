//! The clusters that one plain child reports below itself, and which of them a request can reach alone.
//!
//! The child sends a table every second, which gives each name's branch: the grandchild that leads to it. Only a
//! registration gives a cluster's parent, and none is repeated when the child reconnects. So a cluster whose parent is
//! unknown is shown directly below the top of its branch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    bodies::Registration,
    selector::also_selects,
    wire::{Command, Message, bad},
};
use crate::{
    limits::{MAX_NAME_BYTES, MIB},
    message::{ClusterName, Code, Reason},
    net::Address,
    text,
};

pub const MAX_SUBTREE: usize = 10_000;
/// Fits a table of [`MAX_SUBTREE`] names of the greatest length.
const MAX_ROUTES_BYTES: usize = 6 * MIB;

struct Node {
    /// The child's own child that leads here.
    branch: String,
    parent: Option<String>,
    listen: Option<Address>,
}

pub struct Subtree {
    child: ClusterName,
    /// Includes names that are not valid for us, because a selector may still match them.
    nodes: BTreeMap<String, Node>,
}

impl Subtree {
    pub fn new(child: ClusterName) -> Self {
        Self { child, nodes: BTreeMap::new() }
    }

    /// Takes a `ClusterRegist`, a `ClusterUnregist` or a `SubTreeRoute`. An error ends the link.
    pub fn handle(&mut self, message: &Message) -> Result<(), Reason> {
        let child = self.child.clone();
        let too_large = || Err(Self::too_large(&child));
        if message.body.len() > MAX_ROUTES_BYTES {
            return too_large();
        }
        match message.head.command() {
            Command::ClusterRegist => self.register(message.json()?)?,
            Command::ClusterUnregist => {
                let Registration { name, .. } = message.json()?;
                if self.nodes.remove(&name).is_some_and(|node| node.branch == name) {
                    self.nodes.retain(|_, node| node.branch != name);
                }
            }
            _ => self.replace(message.json::<Option<_>>()?.unwrap_or_default())?,
        }
        if self.nodes.len() > MAX_SUBTREE { too_large() } else { Ok(()) }
    }

    pub fn too_large(relay: &ClusterName) -> Reason {
        let text = format!("{relay} has over {MAX_SUBTREE} clusters below it; spread them over more relays");
        Reason::new(Code::TOO_LARGE, text)
    }

    fn register(&mut self, Registration { name, listen, parent_name, .. }: Registration) -> Result<(), Reason> {
        check_length(&name)?;
        let branch = match self.nodes.get(&parent_name) {
            _ if name == self.child.as_str() => return Ok(()),
            _ if parent_name == self.child.as_str() => name.clone(),
            Some(parent) => parent.branch.clone(),
            // If it is below this child at all, the next table will say so.
            None => return Ok(()),
        };
        self.nodes.insert(name, Node { branch, parent: Some(parent_name), listen: listen.parse().ok() });
        Ok(())
    }

    fn replace(&mut self, mut table: BTreeMap<String, String>) -> Result<(), Reason> {
        table.remove(self.child.as_str());
        table.iter().try_for_each(|(name, branch)| check_length(name).and(check_length(branch)))?;
        self.nodes.retain(|name, node| table.get(name) == Some(&node.branch));
        for (name, branch) in table {
            self.nodes.entry(name).or_insert(Node { branch, parent: None, listen: None });
        }
        Ok(())
    }

    /// The names below the child, as it wrote them.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.nodes.keys().map(String::as_str)
    }

    pub fn holds(&self, name: &str) -> bool {
        name == self.child.as_str() || self.nodes.contains_key(name)
    }

    /// Calls `take` for each cluster below the child, parents first, with its nearest ancestor that `take` accepted.
    pub fn walk(&self, mut take: impl FnMut(&str, &ClusterName, Option<&Address>) -> Option<ClusterName>) {
        let mut below = BTreeMap::<&str, Vec<&str>>::new();
        for (name, node) in &self.nodes {
            let known = node.parent.iter().chain([&node.branch]).find(|up| *up != name && self.holds(up));
            below.entry(known.map_or(self.child.as_str(), String::as_str)).or_default().push(name);
        }
        let mut queue = VecDeque::from([(self.child.as_str(), self.child.clone())]);
        // Clusters that name each other as parents in a cycle are never reached, and so are left out.
        while let Some((parent, above)) = queue.pop_front() {
            for name in below.remove(parent).unwrap_or_default() {
                let taken = take(name, &above, self.nodes[name].listen.as_ref());
                queue.push_back((name, taken.unwrap_or_else(|| above.clone())));
            }
        }
    }

    /// The clusters that a request for `name` also runs on.
    pub fn also_run(&self, name: &ClusterName) -> impl Iterator<Item = ClusterName> {
        self.in_branch_of(name, also_selects)
    }

    /// As [`Subtree::also_run`], and also the clusters whose requests also run on `name`.
    pub fn overlapping(&self, name: &ClusterName) -> impl Iterator<Item = ClusterName> {
        self.in_branch_of(name, |name, other| also_selects(name, other) || also_selects(other, name))
    }

    fn in_branch_of(&self, name: &ClusterName, is_wanted: fn(&str, &str) -> bool) -> impl Iterator<Item = ClusterName> {
        let (name, branch) = (name.as_str(), self.nodes.get(name.as_str()).map(|node| &node.branch));
        let others = self.nodes.iter().filter(move |(other, node)| Some(&node.branch) == branch && *other != name);
        others.filter(move |(other, _)| is_wanted(name, other)).filter_map(|(other, _)| other.parse().ok())
    }

    /// Of the clusters that one request is for, those that must be left out, each with the reason.
    ///
    /// The child honours anchors, but passes bare names to each branch, where they match as substrings. Matching is
    /// transitive, so leaving one cluster out never causes a new clash, and one pass is enough.
    pub fn clashes(&self, wanted: &BTreeSet<ClusterName>) -> BTreeMap<ClusterName, Reason> {
        let mut bystanders = BTreeMap::<&str, Vec<&str>>::new();
        for (name, node) in self.nodes.iter().filter(|(name, _)| !wanted.contains(name.as_str())) {
            bystanders.entry(&node.branch).or_default().push(name);
        }
        let clash = |name: &ClusterName| {
            let branch = bystanders.get(self.nodes.get(name.as_str())?.branch.as_str())?;
            let other = text::line(branch.iter().find(|other| also_selects(name.as_str(), other))?);
            let text = format!(
                "the plain relay {} would also run a request for {name} on {other}; ask both at once, rename one, or \
                 enrol the relay",
                self.child
            );
            Some((name.clone(), Reason::new(Code::UNSUPPORTED, text)))
        };
        wanted.iter().filter_map(clash).collect()
    }
}

fn check_length(name: &str) -> Result<(), Reason> {
    if name.len() > MAX_NAME_BYTES { Err(bad("routes", "a name is over 253 characters")) } else { Ok(()) }
}
