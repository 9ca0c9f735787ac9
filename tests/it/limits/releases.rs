//! The limits of the number and the size of releases.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use crate::{support::*, upgrades::bad_release};

#[test]
fn the_root_keeps_100_releases_and_a_build_has_256_mib() {
    let root = Controller::root(&[]);
    let build = fs::read(bad_release(root.scratch(), "build", "")).unwrap();
    let mut api = Wire::connect(&root, &root.admin_tls());
    let mut add = |more: usize| {
        let file = zstd::bulk::compress(&[&build[..], &vec![0; more]].concat(), 1).unwrap();
        api.post("/v1/releases", &json!({"builds": [{"name": "b", "zstd": STANDARD.encode(file)}]}).to_string());
        api.reply()
    };
    assert!(add((256 << 20) - build.len() + 1).1.contains("larger than 256 MiB"));
    (0..100).for_each(|more| assert_eq!(add(more).0, 200));
    assert!(add(100).1.contains("at most 100 releases"));
    assert_eq!(add(0).0, 200, "one that is stored may be added again");
}
