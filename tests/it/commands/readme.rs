//! The README's walk-through, as it is written.

use std::{fs, path::Path};

use super::words;
use crate::support::*;

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_walk_through_reaches_a_real_api_server_two_hops_away() {
    let readme = fs::read_to_string(Path::new(SOURCE).join("README.md")).unwrap();
    let blocks = readme.split("```bash\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let script = format!("ip link set lo up\nPATH=$0:$PATH\n{}", blocks.collect::<String>());
    let (temporary, home) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());

    // Namespaces of its own free the ports that it names, and end its processes with it.
    let mut shell = tool("unshare");
    shell.args(words("--net --pid --fork --kill-child --mount-proc bash -ec")).arg(script);
    shell.arg(Path::new(BINARY).parent().unwrap()).current_dir(SOURCE);
    let kube_lab = std::process::Command::new(Path::new(SOURCE).join("tests/kube-lab")).arg("bin").output().unwrap();
    shell.env("KUBE_LAB_BIN", String::from_utf8(kube_lab.stdout).unwrap().trim());
    let shown = run(shell.env("TMPDIR", temporary.path()).env("HOME", home.path())).ok();

    assert!(shown.contains("\"gitVersion\"") && shown.contains("\n   └─ shop-1  online"), "{shown}");
    assert!(shown.lines().any(|line| words(line).starts_with(&["hello", "Active"])), "{shown}");
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn the_manual_links_to_every_page_and_to_nothing_that_is_missing() {
    let (source, docs) = (Path::new(SOURCE), Path::new(SOURCE).join("docs"));
    let readme = fs::read_to_string(source.join("README.md")).unwrap();
    let pages = fs::read_dir(&docs).unwrap().map(|entry| entry.unwrap().path());
    for page in pages.filter(|page| page.extension().is_some_and(|kind| kind == "md")).chain([source.join("README.md")])
    {
        let name = page.strip_prefix(source).unwrap().display().to_string();
        assert!(name == "README.md" || readme.contains(&format!("({name})")), "the README does not list {name}");
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1).filter(|rest| !rest.starts_with("http")) {
            let target = rest.split([')', '#']).next().unwrap();
            assert!(page.parent().unwrap().join(target).exists(), "{name} links to {target}, which is missing");
        }
    }
}
