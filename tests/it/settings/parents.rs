//! `cluster set --parent`.

use serde_json::{Value, json};

use super::{assert_never_offline, set, wait_not_taken, wait_taken, wait_unset};
use crate::{fleet::curl::Credentials, support::*};

/// A site says that it has taken a parent while it is still writing that down.
#[track_caller]
fn wait_stored(site: &Controller) {
    eventually("the site to store its new parent", || {
        let text = |file| std::fs::read_to_string(site.data_dir().join(file)).unwrap_or_default();
        let has_parent = |file| text(file).replace(char::is_whitespace, "").contains(r#"":{"order":"#);
        has_parent("parents.json") && has_parent("identity.json")
    });
}

#[track_caller]
fn wait_moved(root: &Controller, name: &str, parent: &str) {
    root.wait_cluster(name, &format!("moved to {parent}"), |it| {
        it["online"] == true && it["parent"] == parent && it["settings"]["parent"]["taken"] == true
    });
}

#[test]
fn a_relay_moves_with_its_subtree_keeps_its_new_parent_and_falls_back_to_its_own() {
    let root = Controller::root(&[]);
    let (old, mut new) = (root.join("old", &root, &[]), root.join("new", &root, &[]));
    let mut hub = root.join("hub", &old, &[]);
    let _shop = root.join("shop", &hub, &[]);

    assert!(set(&root, "-c hub,new --parent new").stderr.contains("new is among the targets"));
    wait_moved(&root, "hub", "new");
    root.wait_cluster("shop", "moved along", |shop| shop["path"] == json!(["root", "new", "hub", "shop"]));
    root.wait_answers("hub,shop");
    assert_eq!(root.json(&["cluster", "get", "new"])["settings"], json!({}));
    // The root's routes over the old link end with that link.
    old.wait_for_log("a child left");
    assert_never_offline(&root, "hub");
    assert_never_offline(&root, "shop");

    // Without the root, only the site's own disk can say where it belongs.
    wait_stored(&hub);
    root.pause();
    hub.restart();
    assert!(hub.wait_for_log("attached").contains("parent=new"), "{}", hub.log());
    root.resume();

    new.kill();
    assert_eq!(wait_not_taken(&root, "hub", "parent", "failed over to old")["parent"], "old");
    let moved = Port::claim();
    new.set("--tunnel-listen", &moved);
    new.start();
    wait_moved(&root, "hub", "new");

    set(&root, "hub --parent root");
    wait_moved(&root, "hub", "root");
    set(&root, &format!("hub --parent {moved}"));
    wait_moved(&root, "hub", "new");
    set(&root, "hub --unset parent");
    wait_unset(&root, "hub");
    root.wait_below("hub", "old");
    root.wait_answers("hub,shop");
}

#[test]
fn a_site_stays_where_it_was_if_its_new_parent_is_silent_or_below_it_and_says_why() {
    let root = Controller::root(&[]);
    let (hub, mut dead) = (root.join("hub", &root, &[]), root.join("dead", &root, &[]));
    let (shop, _by_name) = (root.join("shop", &hub, &[]), root.join("by-name", &root, &[]));
    let (mut killed, _fixed) =
        (root.join("killed", &hub, &[]), root.join("fixed", &hub, &["--failover", "configured"]));
    dead.kill();
    let silent = Tap::start(&root.tunnel);
    silent.pause();

    set(&root, "by-name --parent dead");
    set(&root, &format!("killed --parent {silent}"));
    eventually("the trial to begin", || silent.accepted() > 0);
    killed.restart();
    for below in ["shop".to_owned(), shop.tunnel.to_string()] {
        set(&root, &format!("hub --parent {below}"));
        let hub = wait_not_taken(&root, "hub", "parent", "below it");
        assert_eq!((&hub["parent"], &hub["settings"]["parent"]["value"]), (&json!("root"), &json!(below)));
    }
    assert!(root.cli(&["cluster", "get", "hub"]).ok().contains("parent is not taken: the site could not move"));
    set(&root, "fixed --parent root");
    assert_eq!(wait_not_taken(&root, "fixed", "parent", "--failover configured")["parent"], "hub");
    assert_eq!(wait_not_taken(&root, "by-name", "parent", &dead.tunnel.to_string())["parent"], "root");
    assert_eq!(wait_not_taken(&root, "killed", "parent", &silent.to_string())["parent"], "hub");
    ["hub", "shop", "by-name", "fixed"].into_iter().for_each(|name| assert_never_offline(&root, name));

    root.cli(&["cluster", "label", "by-name", "team=a"]).ok();
    let viewer = Credentials::user(&root, &["ann", "--role", "viewer", "-l", "team=a"]);
    let seen = viewer.cli(&["cluster", "get", "by-name"]).ok();
    assert!(seen.contains("parent=(hidden) (not taken)") && !seen.contains(&dead.tunnel.to_string()), "{seen}");

    // The parent's return, at the same address, is no new order.
    dead.start();
    root.wait_online("dead");
    set(&root, "by-name --log-level 1");
    assert_eq!(wait_taken(&root, "by-name", "log-level")["settings"]["parent"]["taken"], false);
    set(&root, "by-name --parent dead");
    wait_moved(&root, "by-name", "dead");
}

#[test]
fn of_two_sites_that_are_given_each_other_at_least_one_stays_where_it_was() {
    let root = Controller::root(&[]);
    let (a, b) = (root.join("a", &root, &[]), root.join("b", &root, &[]));
    // These hold both handshakes back, so that each site is shown a path before the other has moved.
    let (to_a, to_b) = (Tap::start(&a.tunnel), Tap::start(&b.tunnel));
    // By name they dial each other directly, and either may be first.
    for (for_a, for_b) in [(to_b.to_string(), to_a.to_string()), ("b".to_owned(), "a".to_owned())] {
        [&to_a, &to_b].into_iter().for_each(Tap::pause);
        set(&root, &format!("a --parent {for_a}"));
        set(&root, &format!("b --parent {for_b}"));
        eventually("both to dial", || to_a.accepted() > 0 && to_b.accepted() > 0);
        [&to_a, &to_b].into_iter().for_each(Tap::resume);

        let stayed =
            |it: &Value| it["parent"] == "root" && it["settings"]["parent"]["error"].to_string().contains("below it");
        let moved = |it: &Value| it["parent"] != "root" && it["settings"]["parent"]["taken"] == true;
        eventually("both trials to end", || {
            let both = ["a", "b"].map(|name| root.json(&["cluster", "get", name]));
            let have_ended = both.iter().all(|it| it["online"] == true && (stayed(it) || moved(it)));
            if have_ended && both.iter().any(stayed) { Ok(()) } else { Err(both) }
        });
        root.wait_answers("a,b");
        set(&root, "--all --unset parent");
        for name in ["a", "b"] {
            wait_unset(&root, name);
            root.wait_below(name, "root");
        }
    }
}

#[test]
fn a_site_whose_own_parent_has_gone_keeps_its_way_without_its_volume_and_after_an_unset() {
    let root = Controller::root(&[]);
    let (old, new) = (Tap::start(&root.tunnel), Tap::start(&root.tunnel));
    let mut site = root.admit(Controller::site("shop", &old, &root.token(&[])));
    set(&root, &format!("shop --parent {new}"));
    wait_taken(&root, "shop", "parent");
    wait_stored(&site);
    old.refuse();
    let mut returns_by_the_new = |loses_volume: bool| {
        site.terminate().ok();
        if loses_volume {
            std::fs::remove_file(site.data_dir().join("parents.json")).unwrap();
        }
        site.start();
        assert!(site.wait_for_log("attached").contains(&new.to_string()));
        root.wait_answers("shop");
    };
    returns_by_the_new(true);
    set(&root, "shop --unset parent");
    wait_unset(&root, "shop");
    returns_by_the_new(false);
}
