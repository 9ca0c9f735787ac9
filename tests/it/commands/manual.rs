//! The README and the manual: their walk-throughs as they are written, and their links.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use regex::Regex;

use super::words;
use crate::support::*;

/// Runs the page's bash blocks in one shell. Namespaces of its own free the ports that they name, and end their
/// processes with it.
fn pasted(page: &str) -> Command {
    let page = fs::read_to_string(source(page)).unwrap();
    let blocks = page.split("```bash\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let script = format!("ip link set lo up\nPATH=$0:$PATH\n{}", blocks.collect::<String>());
    let mut shell = tool("unshare");
    shell.args(words("--net --pid --fork --kill-child --mount-proc bash -ec")).arg(script);
    shell.arg(Path::new(BINARY).parent().unwrap());
    shell
}

#[test]
fn the_walk_through_reaches_a_real_api_server_two_hops_away() {
    let (temporary, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut shell = pasted("README.md");
    let kube_lab = Command::new(source("tests/kube-lab")).arg("bin").output().unwrap();
    shell.current_dir(source("")).env("KUBE_LAB_BIN", String::from_utf8(kube_lab.stdout).unwrap().trim());
    let shown = run(shell.env("TMPDIR", temporary.path()).env("HOME", home.path())).ok();

    assert!(shown.contains("\"gitVersion\"") && shown.contains("\n   └─ shop-1  online"), "{shown}");
    assert!(shown.lines().any(|line| words(line).starts_with(&["hello", "Active"])), "{shown}");
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn getting_started_works_as_it_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let shown = run(pasted("docs/getting-started.md").current_dir(&folder)).ok();
    for text in ["└─ shop-1  online", "\"uptimeSeconds\"", "Mounted on", "pending", "https://127.0.0.1:8289/"] {
        assert!(shown.contains(text), "no {text:?} in {shown}");
    }
    assert!(folder.path().join("fleet.backup").exists());
}

/// What GitHub makes of each heading.
fn anchors(page: &str) -> Vec<String> {
    let prose = page.split("```").step_by(2).flat_map(str::lines);
    let headings = prose.filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    let kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
    headings.map(|heading| heading.to_lowercase().replace(' ', "-").chars().filter(kept).collect()).collect()
}

#[test]
fn the_readme_lists_every_page_and_every_link_resolves() {
    let read = |file: &Path| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    let readme = read(&source("README.md"));
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let mention = Regex::new(r"\b(docs/[a-z-]+\.[a-z]+)(?:#([a-z0-9-]+))?").unwrap();
    let files = ["docs", "config", "src", "tests", "benches"].into_iter().flat_map(files_below);
    let mut faults = Vec::new();
    for file in files.chain([source("README.md")]) {
        let name = file.strip_prefix(source("")).unwrap().display().to_string();
        let is_page = name.ends_with(".md");
        if is_page && name.starts_with("docs/") && !readme.contains(&format!("({name})")) {
            faults.push(format!("the README does not list {name}"));
        }
        let (pattern, folder) = if is_page { (&link, file.parent().unwrap().into()) } else { (&mention, source("")) };
        for found in pattern.captures_iter(&read(&file)) {
            let target: PathBuf = if found[1].is_empty() { file.clone() } else { folder.join(&found[1]) };
            // Of two headings with one anchor, a link would reach the first, whichever it means.
            let is_unique = |anchor: &str| anchors(&read(&target)).iter().filter(|known| *known == anchor).count() == 1;
            if !target.exists() || found.get(2).is_some_and(|anchor| !is_unique(anchor.as_str())) {
                faults.push(format!("{name}: {} is missing or ambiguous", &found[0]));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
