//! No files of the product import each other in a circle. A file may use the modules that it is inside of.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::support::*;

type Path = Vec<String>;

/// `a::{b, c::d}` gives `a::b` and `a::c::d`.
fn expand(tree: &str) -> Vec<Path> {
    let (mut paths, mut path, mut starts) = (Vec::new(), Path::new(), vec![0]);
    for token in Regex::new(r"\w+|[{},;]").unwrap().find_iter(tree).map(|token| token.as_str()) {
        match token {
            "{" => starts.push(path.len()),
            "," | "}" | ";" => {
                paths.extend((path.len() > *starts.last().unwrap()).then(|| path.clone()));
                starts.pop_if(|_| token == "}");
                path.truncate(*starts.last().unwrap());
            }
            word => path.push(word.to_owned()),
        }
    }
    paths
}

/// What each module imports from this crate, as paths from its top.
fn imports() -> BTreeMap<Path, Vec<Path>> {
    let statement = Regex::new(r"(?m)^(?:pub\S* )?use ((?:crate|super|self)::[^;]+;)|^pub use ([^;]+;)").unwrap();
    let files = files_below("src").into_iter().filter(|file| file.extension().is_some_and(|it| it == "rs"));
    let files = files.filter(|file| !file.starts_with(source("src/testing")));
    let read = |file: std::path::PathBuf| {
        let name = file.strip_prefix(source("src")).unwrap().with_extension("");
        let module =
            Path::from_iter(name.iter().map(|part| part.to_str().unwrap().into()).filter(|part| part != "mod"));
        let code = std::fs::read_to_string(file).unwrap();
        let paths = statement.captures_iter(&code).flat_map(|found| expand(found.extract::<1>().1[0]));
        let absolute = paths.map(|path| {
            path.into_iter().fold(module.clone(), |mut absolute, part| {
                match part.as_str() {
                    "crate" => absolute.clear(),
                    "super" => drop(absolute.pop()),
                    "self" => {}
                    _ => absolute.push(part),
                }
                absolute
            })
        });
        (module.clone(), absolute.collect())
    };
    files.map(read).collect()
}

/// The module that defines what `path` names, behind any re-exports.
fn definer<'a>(modules: &'a BTreeMap<Path, Vec<Path>>, path: &[String]) -> Option<&'a Path> {
    let (module, imported) = (0..=path.len()).rev().find_map(|length| modules.get_key_value(&path[..length]))?;
    let item = path.get(module.len());
    let reexport = imported.iter().find(|other| other.last() == item && other.starts_with(module) && *other != path);
    reexport.map_or(Some(module), |other| definer(modules, other))
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(
        expand("a::{b, c::{d, e},\n};"),
        [["a", "b"].to_vec(), ["a", "c", "d"].to_vec(), ["a", "c", "e"].to_vec()]
    );
    let modules = imports();
    let uses = |module: &Path| {
        let used = modules[module].iter().filter_map(|path| definer(&modules, path));
        BTreeSet::from_iter(used.filter(|other| !module.starts_with(other)))
    };
    let graph = BTreeMap::from_iter(modules.keys().map(|module| (module, uses(module))));
    assert!(graph.values().flatten().count() > 1000, "the imports were not understood");
    let leads_back = |from: &Path, to: &Path| {
        let (mut seen, mut unvisited) = (BTreeSet::new(), vec![from]);
        while let Some(module) = unvisited.pop() {
            unvisited.extend(graph[module].iter().filter(|used| seen.insert(**used)));
        }
        seen.contains(to)
    };
    let edges = graph.iter().flat_map(|(module, used)| used.iter().map(move |used| (*module, *used)));
    let circles = edges.filter(|(module, used)| leads_back(used, module));
    let circles = Vec::from_iter(circles.map(|(module, used)| format!("{} uses {}", module.join("/"), used.join("/"))));
    assert!(circles.is_empty(), "{circles:#?}");
}
