//! Which clusters an operator means: by name, glob, regular expression and label.

mod labels;

use std::{collections::BTreeSet, str::FromStr};

use regex::bytes::{RegexSet, RegexSetBuilder};

pub use self::labels::{LabelSelector, Labels, check_label};
use crate::{
    limits::{KIB, MIB},
    message::{ClusterName, NameError},
    text,
};

/// Bounds the memory of the compiled patterns; matching takes linear time whatever they are.
const MAX_COMPILED_BYTES: usize = 8 * MIB;
/// Parsing comes before that limit, and takes up to 3 KiB for each byte.
const MAX_PATTERN_BYTES: usize = 16 * KIB;
const MAX_NAMES: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum SelectorError {
    #[error("the list of clusters is empty; give names, globs such as 'shop-*', or /regular expressions/")]
    Empty,
    #[error("{0}; a glob has * or ?, and a regular expression goes between slashes")]
    Name(#[from] NameError),
    #[error("the regular expression in \"{0}\" has no closing slash; write it as /^shop-[0-9]+$/")]
    Unclosed(String),
    #[error("\"{0}\" is not a glob; use the characters of a name, with *, ? and [a-z]")]
    Glob(String),
    #[error("a pattern in the list of clusters is wrong: {0}; correct it, or use a name or a glob")]
    Pattern(String),
    #[error("a list has at most {MAX_NAMES} names, and {} KiB of patterns; select by label", MAX_PATTERN_BYTES / KIB)]
    TooLong,
}

/// The items of `-c`. A name and a glob match a whole name; a regular expression matches anywhere unless anchored.
#[derive(Clone, Debug)]
pub struct NameList {
    exact: BTreeSet<ClusterName>,
    /// `None` in place of an empty set, which takes longer to compile than a request takes to route.
    patterns: Option<RegexSet>,
}

impl NameList {
    pub fn new(exact: BTreeSet<ClusterName>, patterns: &[impl AsRef<str>]) -> Result<Self, SelectorError> {
        let build = |unicode| RegexSetBuilder::new(patterns).unicode(unicode).size_limit(MAX_COMPILED_BYTES).build();
        // Names are ASCII, and for all of Unicode one `\w` compiles to 50 KiB. Only classes such as `\pL` need that.
        let compile = || match build(false) {
            Err(regex::Error::Syntax(_)) => build(true),
            built => built,
        };
        let patterns = (!patterns.is_empty()).then(compile).transpose().map_err(|error| {
            // The crate draws the pattern over several lines, and names the fault on the last.
            let error = error.to_string();
            SelectorError::Pattern(text::line(error.lines().last().unwrap_or_default().trim_start_matches("error: ")))
        })?;
        Ok(Self { exact, patterns })
    }

    pub fn exact(&self) -> &BTreeSet<ClusterName> {
        &self.exact
    }

    /// With no patterns, the exact names can be looked up instead of trying the whole fleet.
    pub fn has_patterns(&self) -> bool {
        self.patterns.is_some()
    }
}

fn glob_to_regex(glob: &str) -> Result<String, SelectorError> {
    let mut regex = String::from("^");
    for c in glob.chars() {
        match c {
            '*' => regex.push_str(".*"),
            '?' => regex.push('.'),
            '.' => regex.push_str("\\."),
            '!' | '^' if regex.ends_with('[') => regex.push('^'),
            c if c.is_ascii_alphanumeric() || "-_[]".contains(c) => regex.push(c),
            _ => return Err(SelectorError::Glob(text::line(glob))),
        }
    }
    Ok(regex + "$")
}

impl FromStr for NameList {
    type Err = SelectorError;

    fn from_str(list: &str) -> Result<Self, SelectorError> {
        let (mut exact, mut patterns) = (BTreeSet::new(), Vec::new());
        let (mut rest, mut pattern_bytes) = (list, 0);
        loop {
            if pattern_bytes > MAX_PATTERN_BYTES || exact.len() > MAX_NAMES {
                return Err(SelectorError::TooLong);
            }
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if rest.is_empty() {
                break;
            }
            // Names hold no slash, so the next one closes the expression, whatever commas it has.
            if let Some(opened) = rest.strip_prefix('/') {
                let (regex, after) = opened.split_once('/').ok_or_else(|| SelectorError::Unclosed(text::line(rest)))?;
                if regex.is_empty() || !(after.trim().is_empty() || after.trim_start().starts_with(',')) {
                    return Err(SelectorError::Pattern(format!("\"{}\" is not one /expression/", text::line(rest))));
                }
                pattern_bytes += regex.len();
                patterns.push(regex.to_owned());
                rest = after;
                continue;
            }
            let (item, after) = rest.split_once([',', '\n']).unwrap_or((rest, ""));
            if item.contains(['*', '?', '[']) {
                pattern_bytes += item.len();
                patterns.push(glob_to_regex(item.trim())?);
            } else {
                exact.insert(item.trim().parse()?);
            }
            rest = after;
        }
        if exact.is_empty() && patterns.is_empty() {
            return Err(SelectorError::Empty);
        }
        Self::new(exact, &patterns)
    }
}

/// Both parts must match; with neither, every cluster but the root does.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    pub names: Option<NameList>,
    pub labels: Option<LabelSelector>,
}

impl Selector {
    /// The root's own cluster holds the fleet's keys, so only its exact name selects it.
    pub fn matches(&self, name: &ClusterName, labels: &Labels) -> bool {
        let named = match &self.names {
            Some(list) => {
                list.exact.contains(name)
                    || (!name.is_root()
                        && list.patterns.as_ref().is_some_and(|set| set.is_match(name.as_str().as_bytes())))
            }
            None => !name.is_root(),
        };
        named && self.labels.as_ref().is_none_or(|selector| selector.matches(labels))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(list: &str) -> String {
        let selector = Selector { names: Some(list.parse().unwrap()), labels: None };
        let fleet = ["root", "c1", "c10", "c1.eu", "c1xeu", "shop-1", "shop-22"];
        let chosen = fleet.into_iter().filter(|name| selector.matches(&name.parse().unwrap(), &Labels::new()));
        chosen.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_name_is_exact_and_a_pattern_never_takes_the_root() {
        assert_eq!(select("c1"), "c1");
        assert_eq!(select("c1.eu"), "c1.eu");
        assert_eq!(select("c1.*"), "c1.eu");
        assert_eq!(select("shop-?, c1,"), "c1 shop-1");
        assert_eq!(select("shop-[!1]*"), "shop-22");
        assert_eq!(select(r"/^shop-\d{2,3}$/,c10"), "c10 shop-22");
        assert_eq!(select("/o/"), "shop-1 shop-22");
        assert_eq!(select("r*"), "");
        assert_eq!(select("root,c1"), "root c1");
    }

    #[test]
    fn names_and_labels_must_both_match() {
        let selector = Selector { names: Some("c*".parse().unwrap()), labels: Some("env=prod".parse().unwrap()) };
        let prod = Labels::from([("env".into(), "prod".into())]);
        assert!(selector.matches(&"c1".parse().unwrap(), &prod));
        assert!(!selector.matches(&"c1".parse().unwrap(), &Labels::new()));
        assert!(!selector.matches(&"d1".parse().unwrap(), &prod));
        assert!(!Selector::default().matches(&ClusterName::root(), &prod));
    }

    #[test]
    fn each_fault_is_named() {
        for (list, fault) in [
            (" , ", "empty"),
            ("/shop", "closing slash"),
            ("/(/", "unclosed group"),
            ("//", "not one"),
            ("/a/b", "not one"),
            ("^c1$", "between slashes"),
            ("shop-(*", "not a glob"),
            ("/(a{1000}){1000}/", "size limit"),
        ] {
            let error = list.parse::<NameList>().unwrap_err().to_string();
            assert!(error.contains(fault), "{list}: {error}");
        }
    }
}
