//! Good releases, through a tree.

use super::*;

/// When each of a site's trials began and ended. The log's times sort as text.
fn trials(site: &Controller) -> Vec<(String, String)> {
    let log = site.log();
    let times = |text| Vec::from_iter(log.lines().filter(|line| line.contains(text)).map(|line| line[..27].to_owned()));
    times("restarting, to try").into_iter().zip(times("has passed its trial")).collect()
}

#[test]
fn a_tree_is_upgraded_in_turns_and_rolled_back_and_what_an_owner_installs_wins() {
    let mut root = Controller::root(&[]);
    let (file, old) = (good_release(root.scratch(), "good"), sha256(BINARY));
    let (release, new) = (add(&root, &file), sha256(&file));
    let tap = Tap::start(&root.tunnel);
    let relay = root.admit(Controller::site("a-relay", &tap, &root.token(&[])).with(&[ACCEPT]));
    let slow = ["--action", "slow=/bin/sleep 5"];
    // It is no target, and must not hide that the leaf is below the relay.
    let between = root.join("between", &relay, &["--failover", "configured"]);
    let leaf = root.join("leaf", &between, &[&[ACCEPT, "--failover", "configured"], &slow[..]].concat());
    let mut away = Controller::site("ship", &root.tunnel, &root.token(&[])).with(&[ACCEPT]);
    away.program = away.scratch().join("installed");
    run(tool("cp").arg(BINARY).arg(&away.program)).ok();
    let mut away = root.admit(away);
    let key = root.wait_online("leaf")["key"].clone();
    away.kill();
    root.wait_offline("ship");

    // The relay comes first by its name, and is no canary.
    let bytes = tap.bytes();
    // What the same command then leaves out has its default again.
    start(&root, &release, "-c a-relay,leaf,ship --wave canary=nobody --max-failures 2").ok();
    start(&root, &release, "-c a-relay,leaf,ship --wave 1 --manual").ok();
    let status = wait_state(&root, "paused");
    assert_eq!(["leaf", "a-relay"].map(|site| at(&status, site)["state"].clone()), ["healthy", "waiting"]);
    assert_eq!(status["rollout"]["maxFailures"], "0");
    assert_eq!(root.wait_online("a-relay")["upgrade"]["release"], release);
    root.restart();
    root.wait_answers("a-relay,leaf");
    root.cli(&["upgrade", "promote", "--wait"]).ok();
    assert_eq!(wait_runs(&root, "leaf", &new)["key"], key);
    assert_eq!(wait_runs(&root, "a-relay", &new)["upgrade"], Value::Null);
    assert!(tap.bytes() - bytes < 1_000_000, "a difference crosses the link: {} bytes", tap.bytes() - bytes);
    assert_eq!(at(&wait_state(&root, "complete"), "ship")["state"], "deferred");
    root.cli(&["release", "remove", &release]).fails(1, "ship will take");

    // Another upgrade, of other sites, does not make the root forget the one that is away. Both are in one wave,
    // and the leaf waits for its running task.
    let task = root.cli(&["action", "run", "slow", "-c", "leaf", "--queue"]).ok();
    leaf.wait_for_log("an action started");
    let installed = add(&root, Path::new(BINARY));
    start(&root, &installed, "-c a-relay,leaf --wave 100% --soak 1s --wait").ok();
    assert_eq!(root.json(&["task", "wait", &task])["state"], "done");
    ["a-relay", "leaf"].iter().for_each(|site| drop(wait_runs(&root, site, &old)));
    // The same release for other targets leaves the way back open, and one that has failed can be tried again.
    start(&root, &installed, "-c a-relay,leaf,between --wait").ok();
    let journal = leaf.data_dir().join("journal.json");
    let saved = fs::read(&journal).unwrap();
    fs::write(&journal, r#"{"version":2}"#).unwrap();
    root.cli(&["upgrade", "rollback"]).ok();
    wait_status(&root, "failed at the leaf", |status| at(status, "leaf")["state"] == "failed");
    fs::write(&journal, saved).unwrap();
    root.cli(&["upgrade", "rollback", "--wait"]).ok();
    ["a-relay", "leaf"].iter().for_each(|site| drop(wait_runs(&root, site, &new)));
    eventually("each to end three trials", || [&relay, &leaf].iter().all(|site| trials(site).len() == 3));
    for (above, below) in trials(&relay).into_iter().zip(trials(&leaf)) {
        assert!(above.1 < below.0 || below.1 < above.0, "on trial together: {above:?} {below:?}");
    }
    away.start();
    away.wait_for_log("has passed its trial");
    wait_runs(&root, "ship", &new);

    // This upgrade stays the latest, and so would put its release back.
    start(&root, &release, "-c ship --wait").ok();
    away.kill();
    let owners = good_release(away.scratch(), "the-owner's");
    let digest = sha256(&owners);
    fs::rename(owners, &away.program).unwrap();
    away.start();
    let status = wait_status(&root, "skipped", |status| at(status, "ship")["state"] == "skipped");
    assert!(at(&status, "ship")["error"].as_str().unwrap().contains("has been installed on its host"), "{status}");
    wait_runs(&root, "ship", &digest);
    eventually("the release to be deleted", || !away.data_dir().join("upgrade").join(&new).exists());
}

#[test]
fn after_a_restore_an_upgrade_waits_and_then_passes_a_relay_of_the_last_release() {
    let mut root = Controller::root(&[]);
    let older = root.admit(Controller::site("older", &root.tunnel, &root.token(&[])).released());
    let mut site = root.join("shop", &older, &[ACCEPT, "--failover", "configured"]);
    site.kill();
    root.wait_offline("shop");
    start(&root, &add(&root, &bad_release(root.scratch(), "stored", "return 7;")), "-c shop").ok();
    let backup = root.scratch().join("backup");
    root.cli(&["backup", backup.to_str().unwrap()]).ok();
    root.terminate().ok();
    fs::remove_dir_all(root.data_dir()).unwrap();
    run(root.command(&["restore"]).arg(&backup)).ok();
    root.start();
    site.start();
    root.wait_answers("shop");
    assert!(wait_state(&root, "paused")["reason"].as_str().unwrap().contains("restored"));
    root.cli(&["upgrade", "resume"]).fails(1, "shop may go back");
    root.cli(&["upgrade", "resume", "--yes"]).ok();
    assert!(wait_state(&root, "rolled-back")["reason"].as_str().unwrap().contains("exit code 7"));
}
