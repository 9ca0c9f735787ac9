//! A `ClusterController`'s `clusterSelector`.
//!
//! OTE-Stack takes every item as an unanchored regular expression, so that `c1` also runs on `c10`, and an empty item
//! on every cluster. Here an item is an expression only if it looks like one.

use crate::message::{ClusterName, Selector, text};

const SYNTAX: &str = r"\^$*+?()[]{}|";

pub fn parse(selector: &str) -> Result<Selector, String> {
    if selector.trim().is_empty() {
        return Ok(Selector::default());
    }
    let mut items = Vec::new();
    for item in selector.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let shown = text::line(item);
        if item.contains('/') {
            return Err(format!("\"{shown}\" in clusterSelector has a slash; write an expression bare, as ^shop-"));
        } else if item.contains(|c| SYNTAX.contains(c)) {
            let expression = format!("/{item}/");
            if expression.parse::<crate::message::NameList>().is_err() {
                return Err(format!("\"{shown}\" in clusterSelector is not a regular expression; write one as ^shop-"));
            }
            items.push(expression);
        } else if item.parse::<ClusterName>().is_ok() {
            items.push(item.to_owned());
        } else {
            return Err(format!("\"{shown}\" in clusterSelector is not a cluster name; for a prefix, write ^shop-"));
        }
    }
    if items.is_empty() {
        return Err("clusterSelector has only commas; name clusters, or leave it empty for all".into());
    }
    let names = items.join(",").parse().map_err(|error| format!("clusterSelector: {error}"))?;
    Ok(Selector { names: Some(names), labels: None })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Labels;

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
            let parsed = parse(selector).unwrap();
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
            assert!(parse(selector).unwrap_err().contains(fault), "{selector}");
        }
    }
}
