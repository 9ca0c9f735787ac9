//! Copies of a site's data folder: cloned beside the original, or restored in its place.

use std::path::Path;

use crate::support::{Controller, Service, Tap, eventually, respond, run, tool};

fn copy(from: &Path, to: &Path) {
    // A running controller may rename a file away in the middle.
    eventually("a copy", || run(tool("cp").arg("-aT").arg(from).arg(to)).success());
}

/// A service that says which process exposed it, and the value of `--expose` for it.
fn badge(text: &'static str) -> (Service, String) {
    let service = Service::start(move |_, stream| respond(stream, 200, text.as_bytes()));
    let exposed = format!("badge={service}");
    (service, exposed)
}

fn who_answers(root: &Controller) -> String {
    root.cli(&["request", "-c", "shop", "-d", "badge", "--timeout", "10s", "-o", "json", "/"]).stdout
}

#[test]
fn a_cloned_disk_is_refused_and_reported_until_the_original_dies() {
    let root = Controller::root(&[]);
    let [near, far] = ["near", "far"].map(|name| root.join_relay(name, &root, &[]));
    let ((_first, original_badge), (cloned, clone_badge)) = (badge("the original"), badge("the clone"));
    let original = root.join("shop", &near, &["--expose", &original_badge]);

    let twin = Controller::site("shop", &far.tunnel, &root.token(&[])).started();
    twin.wait_unready("belongs to another cluster");
    drop(twin);

    let mut clone = Controller::new("shop").with(&["--expose", &clone_badge, "--failover", "configured"]);
    copy(&original.data_dir(), &clone.data_dir());
    // The common ancestor is first their parent, then the root.
    for parent in [&near, &far] {
        clone.set("-p", &parent.tunnel);
        clone.start();
        root.wait_cluster("shop", "in conflict", |shop| shop["conflict"]["parent"] == parent.name.as_str());
        eventually("the clone to learn why it is refused", || {
            assert!(who_answers(&root).contains("the original"));
            clone.readiness().is_err_and(|cause| cause.contains("under its own name"))
        });
        clone.kill();
        assert!(who_answers(&root).contains("the original"));
    }
    assert_eq!(original.metric("link_closes_total"), 0.0);
    assert!(cloned.requests().is_empty());

    clone.start();
    original.kill();
    eventually("the clone to take over", || who_answers(&root).contains("the clone"));
}

#[test]
fn a_restored_older_disk_takes_over_from_a_process_that_died_unseen() {
    let root = Controller::root(&[]);
    let relay = root.join_relay("relay", &root, &[]);
    let tap = Tap::start(&relay.tunnel);
    let ((_newer, newer_badge), (_restored, restored_badge)) = (badge("newer"), badge("restored"));
    // With this heartbeat, nothing but the takeover can end the dead process's link.
    let flags = ["--expose", &newer_badge, "--heartbeat", "1h"];
    let mut shop = root.admit(Controller::site("shop", &tap, &root.token(&[])).with(&flags));

    let backup = shop.scratch().join("backup");
    shop.kill();
    copy(&shop.data_dir(), &backup);
    for _ in 0..3 {
        shop.restart();
        eventually("the site to answer", || who_answers(&root).contains("newer"));
    }
    tap.discard();
    shop.kill();
    std::fs::remove_dir_all(shop.data_dir()).and_then(|()| std::fs::rename(&backup, shop.data_dir())).unwrap();

    shop.set("-p", &root.tunnel);
    shop.set("--expose", restored_badge);
    shop.start();
    assert!(root.wait_below("shop", "root")["conflict"].is_null());
    eventually("the restored site to answer", || who_answers(&root).contains("restored"));
}
