//! `install` and releases from the root, on one host that begins with release 0.1.0.

use std::fs;

use serde_json::{Value, json};

use super::{farm::Farm, install::command};
use crate::{support::*, upgrades::good_release};

#[test]
fn a_host_of_the_first_release_needs_one_command_and_then_keeps_what_the_root_sends() {
    let (root, farm) = (Controller::root(&[]), Farm::start(&["edge"]));
    let install = |options: &[&str]| run(command(&root, &farm, "edge", options).arg("--prefix=~/cc"));
    let facts = |run: &Run| json!(["state", "acceptsUpgrades", "runsRelease"].map(|field| run.json()[field].clone()));
    let installed = farm.home("edge").join("cc/bin/clustercontroller");
    let config = || fs::read_to_string(farm.home("edge").join("cc/etc/clustercontroller/site.toml")).unwrap();
    // The controller, and after a trial its supervisor too.
    let processes = || farm.shell("edge", "grep -la -e '--confi[g].*site.toml' /proc/[0-9]*/cmdline || true");
    let untouched = || (processes(), fs::metadata(&installed).unwrap().modified().unwrap());
    let build = |name: &str| good_release(&farm.home(""), name).to_str().unwrap().to_owned();
    let (old, new) = (released().to_str().unwrap().to_owned(), build("new"));
    run(tool("sh")
        .args(["-c", "minisign -GW -s key -p key.pub && minisign -S -s key -m new"])
        .current_dir(farm.home("")))
    .ok();
    let key = farm.home("key.pub").to_str().unwrap().to_owned();

    install(&["--binary", &old, "--accept-upgrades"]).fails(2, "takes no upgrades");
    install(&["--upgrade-key", farm.home("key").to_str().unwrap()]).fails(2, "is a secret key");
    assert_eq!(facts(&install(&["--binary", &old])), json!(["installed", Value::Null, false]));
    let kept = install(&[]);
    assert_eq!(facts(kept.fails(0, "run this again with --accept-upgrades")), json!(["updated", false, false]));
    let accepted = install(&["--accept-upgrades", "--upgrade-key", &key]);
    assert_eq!(facts(accepted.fails(0, "are on at 1 host")), json!(["updated", true, false]));
    assert!(config().contains(fs::read_to_string(&key).unwrap().lines().last().unwrap()), "{}", config());

    let release = root.cli(&["release", "add", &new]).ok();
    root.cli(&["upgrade", "start", &release, "--all", "--soak", "0s", "--wait"]).ok();
    let supervised = untouched();
    assert_eq!(facts(&install(&[])), json!(["unchanged", true, true]));
    assert_eq!((untouched(), supervised.0.lines().count()), (supervised, 2));

    // After a restart the installed binary hands over to the release at once.
    let action = farm.file("hello.sh", "#!/bin/sh\n");
    assert_eq!(facts(&install(&["--action", &action])), json!(["updated", true, true]));
    let handed_over = untouched();
    assert_eq!(facts(&install(&[])), json!(["unchanged", true, true]));
    let refused = install(&["--binary", &old]);
    assert!(refused.json()["error"].as_str().unwrap().contains("first run `install --no-upgrades`"), "{refused:?}");
    assert_eq!((untouched(), handed_over.0.lines().count()), (handed_over, 1));

    let by_hand = build("by-hand");
    assert_eq!(facts(&install(&["--binary", &by_hand])), json!(["updated", true, false]));
    assert_eq!(facts(&install(&["--binary", &by_hand, "--no-upgrades"])), json!(["updated", false, false]));
    assert!(!config().contains("upgrade"), "{}", config());
}
