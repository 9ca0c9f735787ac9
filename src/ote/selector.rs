//! OTE-Stack's selectors: regular expressions with commas between, none of them anchored.
//!
//! What we send is anchored, and in what we receive a bare name means that cluster alone.

use std::collections::BTreeSet;

use regex::{RegexSet, RegexSetBuilder};

use super::wire::bad;
use crate::message::{ClusterName, Reason, limits::MIB};

/// Selects these clusters and no other. There must be at least one, as an empty selector means all.
pub fn anchored<'a>(names: impl IntoIterator<Item = &'a ClusterName>) -> String {
    let items: Vec<_> = names.into_iter().map(|name| format!("^{}$", name.as_str().replace('.', r"\."))).collect();
    items.join(",")
}

/// Whether a relay that rewrites a selector into the bare `name` also selects `other`. A dot matches any character.
pub(super) fn also_selects(name: &ClusterName, other: &str) -> bool {
    let name = name.as_str();
    if !name.contains('.') {
        return other.contains(name);
    }
    let other: Vec<_> = other.chars().collect();
    other.windows(name.len()).any(|part| part.iter().zip(name.chars()).all(|(c, own)| own == '.' || *c == own))
}

pub struct Selector {
    is_all: bool,
    names: BTreeSet<ClusterName>,
    patterns: RegexSet,
}

impl Selector {
    pub fn parse(selector: &str) -> Result<Self, Reason> {
        let (mut names, mut patterns) = (BTreeSet::new(), Vec::new());
        for item in selector.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let inner = item.strip_prefix('^').and_then(|rest| rest.strip_suffix('$'));
            let literal = inner.filter(|inner| !inner.replace(r"\.", "").contains('.'));
            match literal.map_or_else(|| item.parse(), |inner| inner.replace(r"\.", ".").parse()) {
                Ok(name) => drop(names.insert(name)),
                Err(_) => patterns.push(item),
            }
        }
        if patterns.iter().map(|pattern| pattern.len()).sum::<usize>() > MIB / 16 {
            return Err(bad("selector", "its expressions are over 64 KiB"));
        }
        let patterns = RegexSetBuilder::new(patterns).size_limit(4 * MIB).build();
        Ok(Self { is_all: selector.trim().is_empty(), names, patterns: patterns.map_err(|it| bad("selector", it))? })
    }

    /// Only its exact name selects the root.
    pub fn selects(&self, name: &ClusterName) -> bool {
        self.names.contains(name) || (!name.is_root() && (self.is_all || self.patterns.is_match(name.as_str())))
    }

    /// The names, if it holds nothing else, so that a caller need not try a whole fleet.
    pub fn only_names(&self) -> Option<&BTreeSet<ClusterName>> {
        (!self.is_all && self.patterns.is_empty()).then_some(&self.names)
    }
}
