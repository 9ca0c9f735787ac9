//! A fleet that moves into Kubernetes and out again, and controllers that run in pods.

use std::fs;

use super::home::*;
use crate::support::*;

#[test]
fn a_fleet_moves_between_the_stores_and_pods_need_no_disk() {
    let home = Home::start();
    let account = home.account_via(home.address());
    let in_kubernetes = ["--store", "kubernetes", "-k", &account];
    let mut root = Controller::root(&[]);
    let site = root.join("shop-1", &root, &[]);
    let file = root.scratch().join("backup").to_str().unwrap().to_owned();
    root.terminate().ok();

    Process::spawn(root.command(&[]).args(in_kubernetes)).finish().fails(1, "`backup` and `restore`");
    assert!(home.get("secret", "clustercontroller-store").is_null());
    run(&mut root.command(&["backup", &file])).ok();
    run(root.command(&["restore", &file]).args(in_kubernetes)).ok();
    root.spawn().finish().fails(1, "keeps its state in Kubernetes");
    root = root.with(&in_kubernetes).started();
    root.wait_answers("shop-1");

    // Without an election, a second root on the store takes it, and the first must not go on.
    let rival = home.root(&["--store", "kubernetes"]).started();
    root.finish().fails(1, "--leader-election");
    rival.terminate().ok();
    root.args.clear();
    root = root.with(&STEADY).with(&["-k", &account]).started();
    root.wait_answers("shop-1");

    let follower = Controller::new("root").with(&STEADY);
    let _pod = home.root_in_pod(&follower);
    eventually("the root in a pod to follow", || follower.readiness());
    a_rescheduled_site_keeps_its_identity(&home, &root, &follower);
    a_plain_site_needs_no_right_to_the_secret(&home);

    let admin = root.scratch().join("admin");
    let api = root.api.to_string();
    fs::write(&admin, run(binary().args(["admin-credentials", "--api-advertise", &api]).args(in_kubernetes)).ok())
        .unwrap();
    run(binary().args(["cluster", "label", "shop-1", "moved=yes", "--credentials"]).arg(admin)).ok();
    root.cli(&["backup", &file]).ok();
    run(&mut root.command(&["backup", &file])).ok();
    drop(_pod);
    root.terminate().ok();

    root.args.clear();
    run(&mut root.command(&["restore", &file, "--force"])).ok();
    root.start();
    assert_eq!(root.wait_online(&site.name)["labels"]["moved"], "yes");
    root.wait_offline("in-pod");
}

fn a_rescheduled_site_keeps_its_identity(home: &Home, root: &Controller, follower: &Controller) {
    home.kubectl(&["create", "serviceaccount", "site"]).ok();
    home.kubectl(&["create", "role", "site", "--resource=secrets", "--verb=get,create,update"]).ok();
    home.kubectl(&["create", "rolebinding", "site", "--role=site", "--serviceaccount=default:site"]).ok();
    let account = home.kubectl(&["create", "token", "site"]).ok();
    let door = Tap::start(&follower.tunnel);
    let first = Controller::site("in-pod", &door, &root.token(&["--uses", "1"]));
    let pod = home.in_pod(&first, "default", &account);
    root.wait_answers("in-pod");
    // A follower in a pod carries its children, unless told otherwise.
    let before = door.bytes();
    root.wait_answers("in-pod");
    assert!(door.bytes() > before);
    pod.kill();
    root.wait_offline("in-pod");

    let rescheduled = Controller::new("in-pod").with(&["-p", &door.to_string()]);
    let _pod = home.in_pod(&rescheduled, "default", &account);
    root.wait_answers("in-pod");
}

fn a_plain_site_needs_no_right_to_the_secret(home: &Home) {
    home.kubectl(&["create", "serviceaccount", "no-rights"]).ok();
    let account = home.kubectl(&["create", "token", "no-rights"]).ok();
    let root = Controller::root(&["--insecure"]);
    let site = Controller::new("plain-pod").with(&["-p", &root.tunnel.to_string(), "--insecure"]);
    let _pod = home.in_pod(&site, "default", &account);
    assert_eq!(root.wait_online("plain-pod")["plain"], true);
}
