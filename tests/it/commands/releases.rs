//! `release` and `upgrade` as a user meets them, with no site taking part. tests/it/upgrades has the rest.

use std::fs;

use serde_json::json;

use super::words;
use crate::support::*;

pub const X86_64: u8 = 62;
const AARCH64: u8 = 183;

/// The least that passes for a build: an ELF header, and the mark.
pub fn build(machine: u8, version: &str) -> Vec<u8> {
    let mut bytes = b"\x7fELF\x02\x01".to_vec();
    bytes.resize(64, 0);
    bytes[18] = machine;
    bytes.extend(format!("\0clustercontroller build\n{version}\nabc123\n\0").bytes());
    bytes
}

#[test]
fn release_add_names_what_is_wrong_with_a_file_before_it_calls_the_root() {
    let root = Controller::root(&[]);
    let write = |name: &str, bytes: &[u8]| fs::write(root.scratch().join(name), bytes).unwrap();
    let call = |line: &str| run(root.operator(&words(line)).current_dir(root.scratch()));
    for name in ["good", "badly-signed", "huge"] {
        write(name, &build(X86_64, "0.2.1"));
    }
    fs::File::options().write(true).open(root.scratch().join("huge")).unwrap().set_len(1 << 40).unwrap();
    write("badly-signed.minisig", b"untrusted comment: no more\n");
    write("other", &[build(X86_64, "0.2.1"), vec![0]].concat());
    write("later", &build(AARCH64, "0.2.2"));
    write("empty", b"");
    write("build.tar.gz", b"\x1f\x8b\x08");
    for (files, cause) in [
        ("absent", "cannot read absent"),
        (".", "is a folder; give the builds in it, as ./*"),
        ("empty", "empty is cut short"),
        ("build.tar.gz", "unpacked"),
        ("/dev/zero", "is not a Linux program"),
        ("huge", "is larger than 256 MiB"),
        (released().to_str().unwrap(), "0.2.0 or later"),
        ("badly-signed", "badly-signed.minisig is not a minisign signature"),
        ("badly-signed.minisig", "no file is a build"),
        ("good other", "good and other are both for x86_64"),
        ("good later", "of the versions 0.2.1 and 0.2.2"),
    ] {
        assert_eq!(call(&format!("release add {files}")).fails(2, cause).stdout, "");
    }
    call("upgrade start 0.2.1").fails(2, "give -c LIST, -l LABELS or --all");
    assert_eq!(root.json(&["release", "list"]), json!([]));
}

#[test]
fn a_signed_folder_becomes_one_release_which_can_be_listed_and_removed() {
    let root = Controller::root(&[]);
    let call = |line: &str| run(root.operator(&words(line)).current_dir(root.scratch()));
    fs::write(root.scratch().join("intel"), build(X86_64, "0.2.1")).unwrap();
    fs::write(root.scratch().join("arm"), build(AARCH64, "0.2.1")).unwrap();
    let sign = "minisign -GW -s key -p key.pub && minisign -S -s key -m intel && sha256sum intel arm >SHA256SUMS";
    run(tool("sh").args(["-c", sign]).current_dir(root.scratch())).ok();

    let added = call("release add SHA256SUMS arm intel intel.minisig ./intel");
    let id = added.fails(0, "there is no arm.minisig").ok();
    assert!(id.len() == 12 && added.stderr.contains("x86_64: 0.0 MB, commit abc123, signed"), "{added:?}");
    assert_eq!(call("release add intel arm -o json").json()["id"], id);
    let listed = call("release list").ok();
    let row = words(listed.lines().nth(1).unwrap());
    assert_eq!([row[0], row[1], row[2], row[5], row[6]], [&id, "0.2.1", "abc123", "partly", "0"], "{listed}");

    call("upgrade status").fails(1, "upgrade");
    call("release remove 0.2.1").ok();
    assert_eq!(root.json(&["release", "list"]), json!([]));
}
