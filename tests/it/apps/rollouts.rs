//! Waves, offline and new sites, failures, windows, labels and deletion.

use super::*;

/// A site that is not yet started, on the first shared lab.
fn site(root: &Controller, name: &str, parent: impl std::fmt::Display, token: &[&str]) -> Controller {
    Controller::site(name, parent, &root.token(token)).with(&["-k", Lab::shared(0).kubeconfig()])
}

/// The API server refuses it, as a value must be text.
const REFUSED: &str = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: refused}, data: {value: 1}}\n";

#[test]
fn a_site_that_was_offline_or_joins_later_goes_straight_to_the_last_revision() {
    let (root, lab) = (Controller::root(&[]), Lab::shared(0));
    let mut away = root.admit(site(&root, "away", &root.tunnel, &[]));
    let _others = [root.admit(site(&root, "home", &root.tunnel, &[])), root.join("bare", &root, &[])];
    let first = config_map("till", "1") + &config_map("old", "1");
    apply(&root, "till", &first, &["--all", "-n", "catch-up", "--soak", "0s", "--wait"]).ok();
    assert_eq!(config_maps(lab, "catch-up"), "away-old=1 away-till=1 home-old=1 home-till=1");
    let status = root.json(&["app", "status", "till"]);
    assert_eq!([&row(&status, "away")["wave"], &row(&status, "home")["wave"]], [1, 2]);
    assert_eq!([&row(&status, "bare")["state"], &row(&status, "bare")["error"]], ["skipped", "it has no Kubernetes"]);
    apply(&root, "till", &first, &["--wait"]).ok();
    assert_eq!(root.json(&["app", "history", "till"]).as_array().unwrap().len(), 1);

    away.kill();
    root.wait_offline("away");
    for revision in ["2", "3", "4"] {
        apply(&root, "till", &config_map("till", revision), &["--wait"]).ok();
    }
    assert_eq!(wait_row(&root, "till", "away", "deferred", 1)["wanted"], 4);
    let _late = root.admit(site(&root, "late", &root.tunnel, &[]));
    away.start();
    wait_row(&root, "till", "away", "healthy", 4);
    wait_row(&root, "till", "late", "healthy", 4);
    assert_eq!(config_maps(lab, "catch-up"), "away-till=4 home-till=4 late-till=4");
    assert!(!away.log().contains("revision=2") && !away.log().contains("revision=3"), "{}", away.log());

    // A site that has lost its apps from its disk still knows what to prune, and what to remove.
    away.kill();
    std::fs::remove_dir_all(away.data_dir().join("apps")).unwrap();
    away.start();
    root.wait_answers("away");
    apply(&root, "till", &config_map("new", "5"), &["--wait"]).ok();
    wait_row(&root, "till", "away", "healthy", 5);
    assert_eq!(config_maps(lab, "catch-up"), "away-new=5 home-new=5 late-new=5");
    away.kill();
    std::fs::remove_dir_all(away.data_dir().join("apps")).unwrap();
    root.wait_offline("away");
    assert!(root.cli(&["app", "delete", "till"]).success().is_err());
    root.cli(&["app", "delete", "till", "--yes", "--wait"]).ok();
    assert_eq!(config_maps(lab, "catch-up"), "away-new=5");
    away.start();
    eventually("the app to go", || root.json(&["app", "list"]) == serde_json::json!([]));
    assert_eq!(config_maps(lab, "catch-up"), "");
    eventually("its files to go", || std::fs::read_dir(away.data_dir().join("apps")).unwrap().count() == 0);
}

#[test]
fn a_rollout_waits_stops_and_goes_back_as_it_is_told() {
    let (root, lab) = (Controller::root(&[]), Lab::shared(0));
    let _canary = root.admit(site(&root, "a", &root.tunnel, &["--label", "ring=canary"]));
    root.cli(&["cluster", "import", "b", "-k", lab.kubeconfig()]).ok();
    let (values, state) =
        (|| config_maps(lab, "waves"), |state| wait_app(&root, "w", state, |it| it["state"] == state));
    let options = ["--all", "-n", "waves", "--soak", "0s", "--wave", "ring=canary", "--manual"];
    apply(&root, "w", &config_map("v", "1"), &options).ok();
    assert!(state("paused")["reason"].as_str().unwrap().contains("promote"));
    assert_eq!(values(), "a-v=1");
    root.cli(&["app", "promote", "w", "--wait"]).ok();
    assert_eq!(values(), "a-v=1 b-v=1");

    // The second wave's refusal takes the canary back too.
    let refused_at_b = config_map("${cluster.labels.ring:-Bad}", "2") + &config_map("v", "2");
    apply(&root, "w", &refused_at_b, &["--manual=false", "--wait"]).fails(1, "b-Bad");
    assert_eq!(values(), "a-v=1 b-v=1");
    wait_row(&root, "w", "b", "failed", 1);
    apply(&root, "w", &refused_at_b, &[]).fails(1, "app resume w");
    root.cli(&["cluster", "label", "b", "ring=good"]).ok();
    root.cli(&["app", "resume", "w", "--wait"]).ok();
    assert_eq!(values(), "a-canary=2 a-v=2 b-good=2 b-v=2");
    root.cli(&["cluster", "label", "b", "ring=other"]).ok();
    eventually("a label's change to be applied", || values() == "a-canary=2 a-v=2 b-other=2 b-v=2");

    apply(&root, "w", REFUSED, &["--on-failure", "halt", "--wait"]).fails(1, "refused");
    assert_eq!(row(&state("halted"), "b")["revision"], 2);

    // Twelve hours from now in UTC is about now in a zone that is twelve hours ahead.
    let hour = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 + 12) % 24;
    let window = format!("{}:00-{}:00", (hour + 23) % 24, (hour + 2) % 24);
    root.cli(&["cluster", "set", "b", "--time-zone", "Etc/GMT-12", "--maintenance", "1h"]).ok();
    apply(&root, "w", &config_map("v", "4"), &["--window", &window]).ok();
    wait_app(&root, "w", "waiting for the window", |status| row(status, "a")["note"] == "for its window");
    root.cli(&["app", "pause", "w"]).ok();
    root.cli(&["cluster", "set", "a", "--time-zone", "Etc/GMT-12"]).ok();
    wait_app(&root, "w", "paused", |status| row(status, "a")["note"] == "paused");
    root.cli(&["app", "resume", "w", "--wait"]).ok();
    wait_row(&root, "w", "b", "deferred", 2);
    root.cli(&["cluster", "set", "b", "--maintenance", "off"]).ok();
    wait_row(&root, "w", "b", "healthy", 4);

    root.cli(&["cluster", "set", "--all", "--unset", "time-zone"]).ok();
    root.cli(&["app", "rollback", "w", "--to", "1", "--wait"]).ok();
    assert_eq!(values(), "a-v=1 b-v=1");
    // A revision that never worked is itself rolled back.
    root.cli(&["app", "rollback", "w", "--to", "3", "--on-failure", "rollback", "--wait"]).fails(1, "rolled back");
    apply(&root, "w", &config_map("v", "1"), &["--wait"]).ok();
    assert_eq!((values().as_str(), &state("complete")["revision"]), ("a-v=1 b-v=1", &1.into()));
    assert_eq!(root.metric("app_clusters{app=\"w\",state=\"healthy\"}"), 2.0);

    // Only a yes takes an app from a cluster.
    let narrower = ["-l", "ring=canary", "--window", "always", "--wait"];
    apply(&root, "w", &config_map("v", "5"), &narrower).fails(1, "leave out b");
    apply(&root, "w", &config_map("v", "5"), &[&narrower[..], &["--yes"]].concat()).ok();
    eventually("b to lose the app", || values() == "a-v=5");
    assert!(root.cli(&["cluster", "label", "a", "ring-"]).stderr.contains("untargeted"));
    wait_row(&root, "w", "a", "untargeted", 5);
    assert_eq!(values(), "a-v=5");
    root.cli(&["cluster", "label", "a", "other=label", "--yes"]).ok();
    wait_row(&root, "w", "a", "untargeted", 5);
    root.cli(&["cluster", "label", "a", "ring=canary"]).ok();
    // The label is gone although it is not yet saved, so a second try would find no app to remove.
    let full = fail_store_writes(&root);
    root.cli(&["cluster", "label", "a", "ring-", "--yes"]).fails(1, "not saved");
    full.terminate();
    eventually("a to lose the app", || values().is_empty());
}

#[test]
fn a_site_that_falls_silent_after_its_go_ahead_pauses_the_rollout() {
    let (root, lab) = (Controller::root(&[]), Lab::shared(0));
    let tap = Tap::start(&root.tunnel);
    let _sites = [root.admit(site(&root, "a", &tap, &[])), root.admit(site(&root, "b", &root.tunnel, &[]))];
    apply(&root, "s", &config_map("v", "1"), &["--all", "-n", "silent", "--soak", "1h", "--deadline", "15s"]).ok();
    wait_row(&root, "s", "a", "healthy", 1);
    tap.refuse();
    let paused = wait_app(&root, "s", "paused", |status| status["state"] == "paused");
    assert!(paused["reason"].as_str().unwrap().contains("heard from a"), "{paused}");
    tap.resume();
    wait_app(&root, "s", "going on", |status| status["state"] == "progressing");
    assert_eq!(config_maps(lab, "silent"), "a-v=1");
}
