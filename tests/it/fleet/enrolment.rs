//! Joining the fleet, and being refused.

use std::time::Duration;

use serde_json::json;

use crate::support::*;

#[test]
fn each_refusal_is_shown_at_the_site_and_at_the_root() {
    let root = Controller::root(&[]);
    let expired = root.token(&["--ttl", "1ms"]);
    let spent = root.token(&["--uses", "1", "--relay", "--label", "city=oslo"]);
    let relay = root.admit(Controller::site("relay", &root.tunnel, &spent));
    let shown = root.wait_online("relay");
    assert_eq!((&shown["labels"], &shown["relay"]), (&json!({ "city": "oslo" }), &json!(true)));
    let (deleted, open) = (root.token(&[]), root.token(&[]));
    root.cli(&["token", "delete", &deleted]).ok();
    let holder = root.admit(Controller::site("holder", &relay.tunnel, &open).with(&["-v", "5"]));
    holder.wait_for_log("received a frame");
    assert_eq!(root.wait_online("holder")["path"], json!(["root", "relay", "holder"]));

    for (name, token, code, cause) in [
        ("a", &expired, "token_expired", "expired at"),
        ("b", &spent, "token_spent", "is spent"),
        ("c", &deleted, "token_unknown", "does not know the token"),
        ("d", &root.token(&["--name", "e"]), "token_name", "is for e, not d"),
        ("holder", &open, "name_taken", "belongs to another cluster"),
    ] {
        let site = Controller::site(name, &relay.tunnel, token).started();
        site.wait_for_log(cause);
        site.wait_unready(cause);
        let line = root.wait_for_log(cause);
        assert!(line.contains(code) && line.contains("via=relay"), "{line}");
        assert!(root.metric(&format!("petitions_total{{result=\"{code}\"}}")) >= 1.0);
        let secret = token.rsplit('.').next().unwrap();
        assert!([&site, &holder, &relay, &root].iter().all(|process| !process.log().contains(secret)));
    }
    let other_fleet = Controller::root(&[]);
    Controller::site("f", &root.tunnel, &other_fleet.token(&[])).started().wait_unready("fleet");
    root.wait_for_log("other_fleet");

    let names =
        root.json(&["cluster", "list"]).as_array().unwrap().iter().map(|it| it["name"].clone()).collect::<Vec<_>>();
    assert_eq!(names, ["root", "holder", "relay"]);
    root.wait_answers("holder");
}

#[test]
fn a_replaced_or_removed_cluster_stays_out_until_it_is_given_a_newer_token() {
    let mut root = Controller::root(&[]);
    let (old_service, new_service) = (Service::echo(), Service::echo());
    let first = root.token(&["--label", "city=oslo"]);
    let old = Controller::site("shop", &root.tunnel, &first).with(&["--expose", &format!("till={old_service}")]);
    let old = root.admit(old);

    let replacing = root.token(&["--name", "shop", "--replace"]);
    let new = Controller::site("shop", &root.tunnel, &replacing).with(&["--expose", &format!("till={new_service}")]);
    let mut new = new.started();
    old.wait_unready("removed");
    new.wait_ready();
    assert_eq!(root.wait_online("shop")["labels"], json!({ "city": "oslo" }));
    root.cli(&["request", "-c", "shop", "-d", "till", "/"]).ok();
    assert_eq!((old_service.requests().len(), new_service.requests().len()), (0, 1));
    drop(old);

    // It still has its token, which is still good.
    root.cli(&["cluster", "remove", "shop"]).ok();
    new.wait_unready("removed");
    root.restart();
    root.wait_ready();
    new.restart();
    new.wait_unready("removed");
    root.cli(&["cluster", "get", "shop"]).fails(1, "no cluster named shop");

    new.kill();
    root.admit(new.env("CLUSTERCONTROLLER_TOKEN", root.token(&[])));
}

#[test]
fn a_removed_site_may_be_started_with_its_new_token_before_its_parent() {
    let mut root = Controller::root(&[]);
    let shop = root.join("shop", &root, &[]);
    root.cli(&["cluster", "remove", "shop"]).ok();
    shop.wait_unready("removed");
    shop.terminate().ok();
    let token = root.token(&[]);
    root.kill();
    let shop = shop.env("CLUSTERCONTROLLER_TOKEN", token).started();
    shop.wait_unready("(tcp)");
    root.start();
    shop.wait_ready();
    root.wait_answers("shop");
}

#[test]
fn copies_of_a_disk_that_has_not_enrolled_yet_get_keys_of_their_own() {
    let root = Controller::root(&[]);
    let (token, nobody) = (root.token(&[]), Port::claim());
    let image = Controller::site("image", &nobody, &token).started();
    image.wait_unready("(tcp)");
    let [first, _second] = ["first", "second"].map(|name| {
        let copy = Controller::site(name, &root.tunnel, &token);
        run(tool("cp").arg("-a").arg(image.data_dir()).arg(copy.data_dir())).ok();
        root.admit(copy)
    });
    root.cli(&["cluster", "remove", "first"]).ok();
    first.wait_unready("removed");
    root.cli(&["request", "-c", "second", "-d", "status", "/"]).ok();
}

#[test]
fn kill_9_at_any_moment_loses_no_enrolment_and_offline_clusters_stay_listed() {
    let mut root = Controller::root(&[]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut sites = Vec::new();
    for round in 0..10 {
        let token = root.token(&["--uses", "1", "--label", &format!("round={round}")]);
        let mut site = Controller::site(&format!("s{round}"), &root.tunnel, &token).started();
        // Half die the moment that the root has answered, and half somewhere along the way.
        if round % 2 == 0 {
            root.wait_for_log("enrolled a cluster");
        } else {
            std::thread::sleep(Duration::from_millis(random.u64(..40)));
        }
        root.restart();
        root.wait_ready();
        site.restart();
        // Until the new process has answered, it may be the old one that the root shows.
        root.wait_answers(&site.name);
        // A root that had lost the record would adopt the site, but without its labels.
        assert_eq!(root.wait_online(&site.name)["labels"], json!({ "round": round.to_string() }));
        site.terminate();
        sites.push(site);
    }
    assert!(root.json(&["token", "list"]).as_array().unwrap().iter().all(|token| token["used"] == 1));

    // A site without Kubernetes has no inventory to store, though the root may have heard that from it.
    let record = |root: &Controller| {
        let mut cluster = root.wait_offline("s9");
        cluster["inventory"].take();
        cluster["hasKubernetes"].take();
        cluster
    };
    let before = record(&root);
    assert_eq!((&before["reasonCode"], &before["parent"]), (&json!("shutdown"), &json!("root")));
    root.terminate().ok();
    root.start();
    root.wait_ready();
    assert_eq!(record(&root), before);
    assert_eq!(root.json(&["cluster", "list", "--all"]).as_array().unwrap().len(), sites.len());
}
