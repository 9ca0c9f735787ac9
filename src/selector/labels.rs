//! Labels and label selectors, with the syntax and meaning that they have in Kubernetes.

use std::{collections::BTreeMap, str::FromStr};

use crate::{limits::KIB, text};

/// Each term is tried on every cluster, and takes twenty times its text in memory.
const MAX_SELECTOR_BYTES: usize = 64 * KIB;

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LabelError {
    #[error(
        "\"{0}\" is not a label key; use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each \
         end, after an optional prefix such as example.com/"
    )]
    Key(String),
    #[error(
        "\"{0}\" is not a label value; use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at \
         each end"
    )]
    Value(String),
    #[error("\"{0}\" is not a label selector; write terms such as a=b, a!=b, a, !a or a in (b,c), with commas between")]
    Selector(String),
    #[error("a label selector has at most {} KiB; use fewer terms", MAX_SELECTOR_BYTES / KIB)]
    TooLong,
}

fn is_word(word: &str) -> bool {
    word.len() <= 63
        && word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.ends_with(|c: char| c.is_ascii_alphanumeric())
        && word.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

fn key(key: &str) -> Result<String, LabelError> {
    let is_prefix = |prefix: &str| {
        prefix.len() <= 253
            && prefix.split('.').all(is_word)
            && !prefix.contains(|c: char| c == '_' || c.is_uppercase())
    };
    match key.split_once('/') {
        Some((prefix, name)) if is_prefix(prefix) && is_word(name) => Ok(key.to_owned()),
        None if is_word(key) => Ok(key.to_owned()),
        _ => Err(LabelError::Key(text::line(key))),
    }
}

fn value(value: &str) -> Result<String, LabelError> {
    if value.is_empty() || is_word(value) { Ok(value.to_owned()) } else { Err(LabelError::Value(text::line(value))) }
}

pub fn check_label(label_key: &str, label_value: &str) -> Result<(), LabelError> {
    key(label_key).and(value(label_value)).map(drop)
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Present,
    Absent,
    Above(i64),
    Below(i64),
}

/// Terms that must all hold. Never empty: an unset shell variable must not select the whole fleet.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelSelector(Vec<(String, Test)>);

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, test)| {
            let found = labels.get(key);
            let number = || found.and_then(|found| found.parse::<i64>().ok());
            match test {
                Test::In(values) => found.is_some_and(|found| values.contains(found)),
                Test::NotIn(values) => !found.is_some_and(|found| values.contains(found)),
                Test::Present => found.is_some(),
                Test::Absent => found.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

fn term(term: &str, whole: &str) -> Result<(String, Test), LabelError> {
    let malformed = || LabelError::Selector(text::line(whole));
    if let Some(absent) = term.strip_prefix('!') {
        return Ok((key(absent.trim())?, Test::Absent));
    }
    let (name, rest) =
        term.split_at(term.find(|c: char| c.is_whitespace() || "=!<>(".contains(c)).unwrap_or(term.len()));
    if name.is_empty() {
        return Err(malformed());
    }
    let set = |list: &str| {
        let list = list.trim().strip_prefix('(').and_then(|list| list.strip_suffix(')')).ok_or_else(malformed)?;
        list.split(',').map(|item| value(item.trim())).collect::<Result<Vec<_>, _>>()
    };
    let rest = rest.trim();
    let test = if rest.is_empty() {
        Test::Present
    } else if let Some(one) = rest.strip_prefix("!=") {
        Test::NotIn(vec![value(one.trim())?])
    } else if let Some(one) = rest.strip_prefix("==").or_else(|| rest.strip_prefix('=')) {
        Test::In(vec![value(one.trim())?])
    } else if let Some(bound) = rest.strip_prefix('>') {
        Test::Above(bound.trim().parse().map_err(|_| malformed())?)
    } else if let Some(bound) = rest.strip_prefix('<') {
        Test::Below(bound.trim().parse().map_err(|_| malformed())?)
    } else if let Some(list) = rest.strip_prefix("notin") {
        Test::NotIn(set(list)?)
    } else {
        Test::In(set(rest.strip_prefix("in").ok_or_else(malformed)?)?)
    };
    Ok((key(name)?, test))
}

impl FromStr for LabelSelector {
    type Err = LabelError;

    fn from_str(selector: &str) -> Result<Self, LabelError> {
        if selector.len() > MAX_SELECTOR_BYTES {
            return Err(LabelError::TooLong);
        }
        let mut in_set = false;
        let between_terms = |c: char| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        selector.split(between_terms).map(|part| term(part.trim(), selector)).collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_do_in_kubernetes() {
        let labels: Labels =
            [("env", "prod"), ("example.com/tills", "4"), ("blank", "")].map(|(k, v)| (k.into(), v.into())).into();
        for (selector, matches) in [
            ("env=prod", true),
            ("env == prod , blank=", true),
            ("env!=prod", false),
            ("region!=eu", true),
            ("env in (dev, prod),!region", true),
            ("env notin (prod)", false),
            ("region notin (eu,us)", true),
            ("region", false),
            ("example.com/tills>3", true),
            ("example.com/tills<4", false),
            ("env>3", false),
        ] {
            assert_eq!(selector.parse::<LabelSelector>().unwrap().matches(&labels), matches, "{selector}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for selector in ["", " ", "a=b,", "=b", "a=b c", "a in b", "a in (b", "a>x", "a b", "!", "A.com/b=c", "a===b"] {
            assert!(selector.parse::<LabelSelector>().is_err(), "{selector:?}");
        }
    }
}
