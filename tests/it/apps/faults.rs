//! Rollouts through kills, changes of leader, and a restore.

use super::*;
use crate::roots::home::*;

#[test]
fn each_site_ends_on_its_revision_whatever_is_killed_through_ten_rollouts() {
    let (home, lab) = (Home::start(), Lab::shared(0));
    let mut roots = [home.root(&STEADY).started(), home.root(&STEADY)];
    roots[0].wait_ready();
    roots[1].start();
    let kube = ["-k", lab.kubeconfig(), "--inventory", "none"];
    let relay = Controller::site("relay", &roots[0].tunnel, &roots[0].token(&["--relay"]));
    let relay = roots[0].admit(relay.with(&["-p", &roots[1].tunnel.to_string()]).with(&kube));
    let [a, b] = ["a", "b"].map(|name| roots[0].join(name, &relay, &kube));
    let (mut sites, mut rng, mut leader) = ([relay, a, b], fastrand::Rng::with_seed(14), 0);

    for revision in 1..=10 {
        let objects = config_map("v", &revision.to_string()) + &config_map(&format!("only-{revision}"), "x");
        eventually("a root to take the revision", || {
            apply(&roots[leader], "k", &objects, &["--all", "-n", "kills", "--soak", "0s"]).success()
        });
        // Until the rollout has reached a random point.
        let started = rng.usize(0..=3);
        wait_app(&roots[leader], "k", "under way", |status| {
            let is_reached = |row: &&Value| row["wanted"] == revision && row["state"] != "deferred";
            status["state"] == "complete"
                || status["clusters"].as_array().unwrap().iter().filter(is_reached).count() >= started
        });
        match revision {
            5 => {
                roots[leader].terminate().ok();
                leader = 1 - leader;
                home.wait_leader(&[&roots[leader]]);
                roots[1 - leader].start();
            }
            2 | 8 => roots[leader].restart(),
            _ => sites[rng.usize(..3)].restart(),
        }
    }
    for site in &sites {
        wait_row(&roots[leader], "k", &site.name, "healthy", 10);
    }
    assert_eq!(wait_app(&roots[leader], "k", "complete", |status| status["state"] == "complete")["revision"], 10);
    assert_eq!(config_maps(lab, "kills"), "a-only-10=x a-v=10 b-only-10=x b-v=10 relay-only-10=x relay-v=10");
}

#[test]
fn a_restore_from_before_an_app_a_site_or_a_label_deletes_and_downgrades_nothing() {
    let (mut root, lab) = (Controller::root(&[]), Lab::shared(0));
    let kube = ["-k", lab.kubeconfig(), "--inventory", "none"];
    let _early = ["a", "b"].map(|name| root.join(name, &root, &kube));
    root.cli(&["cluster", "label", "a", "shop=yes"]).ok();
    deploy(&root, "old", &config_map("old", "1"), &["-l", "shop", "-n", "restore"]).ok();
    deploy(&root, "same", &config_map("same", "1"), &["-l", "shop", "-n", "restore"]).ok();
    let backup = root.scratch().join("backup").to_str().unwrap().to_owned();
    run(&mut root.command(&["backup", &backup])).ok();

    let _late = root.join("c", &root, &kube);
    for site in ["b", "c"] {
        root.cli(&["cluster", "label", site, "shop=yes"]).ok();
        wait_row(&root, "same", site, "healthy", 1);
    }
    deploy(&root, "old", &config_map("old", "2"), &[]).ok();
    deploy(&root, "new", &config_map("new", "1"), &["--all", "-n", "restore"]).ok();
    let before = config_maps(lab, "restore");
    assert_eq!(before, "a-new=1 a-old=2 a-same=1 b-new=1 b-old=2 b-same=1 c-new=1 c-old=2 c-same=1");

    root.terminate().ok();
    run(&mut root.command(&["restore", &backup, "--force"])).ok();
    root.start();
    // The pause outlasts a restart.
    wait_app(&root, "old", "paused", |status| status["state"] == "paused" && row(status, "a")["revision"] == 2);
    root.restart();
    ["b", "c"].iter().for_each(|site| drop(wait_row(&root, "same", site, "untargeted", 1)));
    root.wait_answers("a");
    eventually("a's word", || root.cli(&["app", "resume", "old"]).stderr.contains("a would go back to revision 1"));
    root.cli(&["app", "resume", "same", "--wait"]).ok();
    assert_eq!(config_maps(lab, "restore"), before);

    // What CI applies next takes the sites over as they are.
    deploy(&root, "new", &config_map("new", "1"), &["--all", "-n", "restore"]).ok();
    apply(&root, "old", &config_map("old", "2"), &[]).ok();
    assert_eq!(root.json(&["app", "resume", "old", "--wait"])["revision"], 3);
    assert_eq!(config_maps(lab, "restore"), before);
}
