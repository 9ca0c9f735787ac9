//! Releases that do not work, each of which a site must get rid of by itself.

use super::*;

/// The canary `a` must fail with all of `causes`, be back on the old binary in the same process, and `b` be untouched.
#[track_caller]
fn assert_rolled_back(
    root: &Controller,
    sites: [&Controller; 2],
    name: &str,
    fault: &str,
    options: &str,
    causes: &[&str],
) {
    let release = add(root, &bad_release(root.scratch(), name, fault));
    let run = start(root, &release, &format!("--all --wait {options}"));
    assert!(run.code == 1 && causes.iter().all(|cause| format!("{run:?}").contains(cause)), "{name}: {run:?}");
    let status = wait_status(root, "failed at a", |status| at(status, "a")["state"] == "failed");
    assert_eq!((&status["state"], &at(&status, "a")["revision"]), (&"rolled-back".into(), &Value::Null), "{status}");
    root.wait_answers("a");
    assert_eq!(processes_of(sites[0]), [sites[0].pid()], "{name}");
    assert!(!sites[1].log().contains("restarting"));
}

fn fleet() -> (Controller, Controller, Controller) {
    let root = Controller::root(&[]);
    let [a, b] = ["a", "b"].map(|name| root.join(name, &root, &[ACCEPT, "--failover", "configured"]));
    (root, a, b)
}

#[test]
fn a_release_that_crashes_or_damages_the_folder_is_rolled_back_and_not_tried_again_unasked() {
    let (root, mut a, b) = fleet();
    let fails = |name, fault, options, causes| assert_rolled_back(&root, [&a, &b], name, fault, options, causes);
    fails("never-starts", "abort();", "", &["nothing was changed", "SIGABRT"]);
    assert!(!a.log().contains("restarting"));
    fails("crashes-later", "if (trial) alarm(6);", "--soak 10m", &["ran for", "SIGALRM"]);
    fails(
        "wrong-flag",
        r#"if (trial) setenv("CLUSTERCONTROLLER_METRICS_LISTEN", "192.0.2.1:1", 1);"#,
        "",
        &["cannot listen"],
    );
    let migrates = r#"if (trial) {
        chdir(getenv("CLUSTERCONTROLLER_DATA_DIR"));
        return system("echo '{\"version\":2}' | tee identity.json parents.json > upgrade/state.json") + 3;
    }"#;
    fails("migrates", migrates, "", &["exit code 3"]);
    let deletes = r#"if (trial && !chdir(getenv("CLUSTERCONTROLLER_DATA_DIR"))) return 4 + unlink("identity.json");"#;
    fails("deletes", deletes, "", &["exit code 4"]);
    let forgets = r#"if (trial && !chdir(getenv("CLUSTERCONTROLLER_DATA_DIR"))) unlink("upgrade/state.json");"#;
    fails("forgets", forgets, "", &["cannot read the record of its trial"]);
    fails("misreads", r#"puts("{\"Unreadable\":\"till.json\"}"); fflush(stdout);"#, "", &["cannot read till.json"]);
    fails("crashes", "if (trial) abort();", "--on-failure rollback", &["SIGABRT", "the old one is back"]);

    let release = wait_state(&root, "rolled-back")["revision"].as_str().unwrap().to_owned();
    a.restart();
    root.wait_answers("a");
    let _late = root.join("c", &root, &[]);
    start(&root, &release, "--all").fails(1, "`upgrade resume` tries it again");
    assert_eq!(at(&wait_state(&root, "rolled-back"), "a")["state"], "failed");
    assert!(!a.log().contains("restarting"));
    assert!(root.metric("upgrade_cluster_trouble{cluster=\"a\"") == 1.0);
    assert_eq!(root.cli(&["upgrade", "resume", "--wait"]).code, 1);
    a.wait_for_log("SIGABRT");
}

#[test]
fn a_release_that_hangs_is_rolled_back() {
    let (root, a, b) = fleet();
    let fails = |name, fault, options, causes| assert_rolled_back(&root, [&a, &b], name, fault, options, causes);
    fails("hangs-always", "pause();", "--deadline 1s", &["nothing was changed", "hung"]);
    fails("hangs", "if (trial) { signal(SIGTERM, SIG_IGN); pause(); }", "--deadline 12s", &["hung at its start"]);
}

#[test]
fn a_release_that_never_reaches_the_root_is_rolled_back() {
    let ((root, a, b), nobody) = (fleet(), Port::claim());
    let fault = format!(r#"for (int i = 1; i < argc; i++) if (!strcmp(argv[i], "-p")) argv[i + 1] = "{nobody}";"#);
    let causes = ["did not reach the root within 15s", &nobody.to_string()];
    assert_rolled_back(&root, [&a, &b], "deaf", &fault, "--deadline 15s", &causes);

    root.cli(&["cluster", "label", "a", "team=a"]).ok();
    let viewer = crate::fleet::curl::Credentials::user(&root, &["ann", "--role", "viewer", "-l", "team=a"]);
    let seen = viewer.cli(&["cluster", "get", "a"]).ok();
    assert!(seen.contains("an admin can see why") && !seen.contains(causes[1]), "{seen}");
}

#[test]
fn an_outage_during_the_trial_does_not_condemn_the_release() {
    let root = Controller::root(&[]);
    let (tap, file) = (Tap::start(&root.tunnel), good_release(root.scratch(), "good"));
    let site = root.admit(Controller::site("ship", &tap, &root.token(&[])).with(&[ACCEPT, "--failover", "configured"]));
    start(&root, &add(&root, &file), "--all --deadline 15s --soak 6s").ok();
    site.wait_for_log("restarting");
    tap.refuse();
    site.wait_for_log("the network was down during the trial");
    let status = wait_state(&root, "paused");
    assert!(status["reason"].as_str().unwrap().contains("nothing has been heard from ship"), "{status}");
    tap.resume();
    assert_eq!(at(&wait_state(&root, "complete"), "ship")["state"], "healthy");
    wait_runs(&root, "ship", &sha256(file));
}
