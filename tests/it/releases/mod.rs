//! This build beside the real binary of the last release.

mod interface;
mod mixed;
mod sealing;
pub mod shop;
mod stored;

use crate::support::*;

#[test]
fn a_copy_of_the_source_without_history_says_why_it_cannot_build_the_release() {
    let copy = tempfile::tempdir().unwrap();
    let script = copy.path().join("tests/release-bin");
    run(tool("install").arg("-D").arg(source("tests/release-bin")).arg(&script)).ok();
    run(tool(script).arg("0.1.0").env("HOME", copy.path())).fails(1, "not in the git history");
}
