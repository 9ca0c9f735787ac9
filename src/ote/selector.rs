//! OTE-Stack's selectors: regular expressions with commas between, none of them anchored.
//!
//! There `c1` also runs on `c10`, and an empty item on every cluster. What we send is anchored, and in what we read a
//! bare name means that cluster alone.

use std::collections::BTreeSet;

use super::wire::bad;
use crate::{
    limits::MIB,
    message::{ClusterName, Reason},
    selector::{self, Labels, NameList},
    text,
};

const SYNTAX: &str = r"\^$*+?()[]{}|";

/// Selects these clusters and no other. There must be at least one, as an empty selector means all.
pub fn anchored<'a>(names: impl IntoIterator<Item = &'a ClusterName>) -> String {
    let items: Vec<_> = names.into_iter().map(|name| format!("^{}$", name.as_str().replace('.', r"\."))).collect();
    items.join(",")
}

/// Whether a relay that rewrites a selector into the bare `name` also selects `other`. A dot matches any character.
pub(super) fn also_selects(name: &str, other: &str) -> bool {
    if !name.contains('.') {
        return other.contains(name);
    }
    let other: Vec<_> = other.chars().collect();
    other.windows(name.len()).any(|part| part.iter().zip(name.chars()).all(|(c, own)| own == '.' || *c == own))
}

fn items(selector: &str) -> impl Iterator<Item = &str> {
    selector.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The items that are names without anchors.
pub fn bare_names(selector: &str) -> impl Iterator<Item = ClusterName> {
    items(selector).filter_map(|item| item.parse().ok())
}

/// Each item is a cluster's name if `name_in` says so, and else a regular expression.
fn read(selector: &str, name_in: fn(&str) -> Option<ClusterName>) -> Result<selector::Selector, String> {
    let (mut names, mut patterns) = (BTreeSet::new(), Vec::new());
    for item in items(selector) {
        match name_in(item) {
            Some(name) => drop(names.insert(name)),
            None => patterns.push(item),
        }
    }
    if patterns.iter().map(|pattern| pattern.len()).sum::<usize>() > MIB / 16 {
        return Err("its expressions are over 64 KiB".into());
    }
    let names = NameList::new(names, &patterns).map_err(|error| error.to_string())?;
    Ok(selector::Selector { names: (!selector.trim().is_empty()).then_some(names), labels: None })
}

/// A `ClusterController`'s `clusterSelector`. A person wrote it, so what looks like a typing error is refused.
pub fn written(selector: &str) -> Result<selector::Selector, String> {
    for item in items(selector).filter(|item| item.parse::<ClusterName>().is_err()) {
        let fault = if item.contains('/') {
            "has a slash; write an expression bare, as ^shop-"
        } else if !item.contains(|c| SYNTAX.contains(c)) {
            "is not a cluster name; for a prefix, write ^shop-"
        } else if read(item, |_| None).is_err() {
            "is not a regular expression; write one as ^shop-"
        } else {
            continue;
        };
        return Err(format!("\"{}\" in clusterSelector {fault}", text::line(item)));
    }
    if items(selector).next().is_none() && selector.contains(',') {
        return Err("clusterSelector has only commas; name clusters, or leave it empty for all".into());
    }
    read(selector, |item| item.parse().ok()).map_err(|fault| format!("clusterSelector: {fault}"))
}

/// A selector that came in a message, where a name may also be [`anchored`].
pub struct Selector(selector::Selector);

impl Selector {
    pub fn parse(selector: &str) -> Result<Self, Reason> {
        let name_in = |item: &str| {
            let inner = item.strip_prefix('^').and_then(|rest| rest.strip_suffix('$'));
            let literal = inner.filter(|inner| !inner.replace(r"\.", "").contains('.'));
            literal.map_or_else(|| item.parse(), |inner| inner.replace(r"\.", ".").parse()).ok()
        };
        read(selector, name_in).map(Self).map_err(|fault| bad("selector", fault))
    }

    pub fn selects(&self, name: &ClusterName) -> bool {
        self.0.matches(name, &Labels::new())
    }

    /// The clusters that it names exactly.
    pub fn names(&self) -> impl Iterator<Item = &ClusterName> {
        self.0.names.iter().flat_map(NameList::exact)
    }

    /// The names, if it holds nothing else, so that a caller need not try a whole fleet.
    pub fn only_names(&self) -> Option<&BTreeSet<ClusterName>> {
        self.0.names.as_ref().filter(|list| !list.has_patterns()).map(NameList::exact)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_name_is_exact_and_an_expression_is_unanchored() {
        let fleet = ["root", "c1", "c10", "c1.eu", "c1xeu", "old-shop-1"];
        for (selector, expected) in [
            ("c1", "c1"),
            ("c1.eu", "c1.eu"),
            (" c1 ,\r\n c10,", "c1 c10"),
            ("shop-[0-9]", "old-shop-1"),
            ("^c1.eu$", "c1.eu c1xeu"),
            ("c10|root", "c10"),
            ("root", "root"),
            (".*", "c1 c10 c1.eu c1xeu old-shop-1"),
            (" ", "c1 c10 c1.eu c1xeu old-shop-1"),
        ] {
            let parsed = written(selector).unwrap();
            let chosen = fleet.into_iter().filter(|name| parsed.matches(&name.parse().unwrap(), &Labels::new()));
            assert_eq!(chosen.collect::<Vec<_>>().join(" "), expected, "{selector:?}");
        }
    }

    #[test]
    fn each_fault_is_named() {
        for (selector, fault) in [
            ("c1,(", "regular expression"),
            ("*", "regular expression"),
            ("shop-", "prefix"),
            ("/c/", "slash"),
            (",", "commas"),
        ] {
            assert!(written(selector).unwrap_err().contains(fault), "{selector}");
        }
    }
}
