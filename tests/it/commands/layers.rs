//! A module uses only those in the rows below its own, in the table of `docs/architecture.md#modules`.

use std::{collections::BTreeMap, fs};

use regex::Regex;

use crate::support::*;

/// The modules that follow `crate::`, alone or in braces.
fn modules_used(code: &str) -> Vec<&str> {
    let first_word = |path| str::trim_start(path).split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let mut used = Vec::new();
    for path in code.split("crate::").skip(1) {
        if !path.starts_with('{') {
            used.push(first_word(path));
            continue;
        }
        let mut depth = 0;
        for (at, mark) in path.match_indices(['{', '}', ',']) {
            depth += i32::from(mark == "{") - i32::from(mark == "}");
            match depth {
                0 => break,
                1 if mark != "}" => used.push(first_word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    used.retain(|module| !module.is_empty());
    used
}

#[test]
fn modules_use_only_the_layers_below_them() {
    assert_eq!(modules_used("use crate::{a::{b, c}, d,\n e::f,\n}; g(h, crate::i::j)"), ["a", "d", "e", "i"]);
    let page = fs::read_to_string(source("docs/architecture.md")).unwrap();
    let cells = page.split("## Modules").nth(1).unwrap().lines().filter(|line| line.starts_with("| `"));
    let cells = cells.map(|line| line.split('|').nth(1).unwrap()).enumerate();
    let rows: BTreeMap<_, _> =
        cells.flat_map(|(row, cell)| cell.split('`').skip(1).step_by(2).map(move |name| (name, row))).collect();

    // A module with an attribute is only for tests, benchmarks or fuzzing, and may use any.
    let lib = fs::read_to_string(source("src/lib.rs")).unwrap();
    let declared = Regex::new(r"(?m)^(#\[.*\n)*(?:pub )?mod (\w+);").unwrap();
    let product = declared.captures_iter(&lib).filter(|found| found.get(1).is_none());
    let product: Vec<_> = product.map(|found| found[2].to_owned()).collect();
    assert_eq!(product, rows.keys().copied().collect::<Vec<_>>(), "src/lib.rs and the table differ");

    let mut faults = Vec::new();
    for (module, row) in &rows {
        let single = source(&format!("src/{module}.rs"));
        for file in if single.exists() { vec![single] } else { files_below(&format!("src/{module}")) } {
            let code = fs::read_to_string(&file).unwrap();
            let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let is_test = file.iter().rev().take(2).any(|part| part == "tests" || part == "tests.rs");
            let is_above = |used: &&str| used != module && rows.get(used).is_some_and(|other| other <= row);
            let above = modules_used(code).into_iter().filter(is_above).filter(|_| !is_test);
            faults.extend(above.map(|used| format!("{} uses {used}", file.display())));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
