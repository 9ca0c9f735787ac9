//! Expired watches, lost links and floods.

use std::time::Duration;

use super::{
    get,
    mock::{Mock, expired, pod},
    wait_pods,
};
use crate::support::*;

#[test]
fn an_expired_watch_is_listed_again_with_backoff_and_never_shown_half_built() {
    let (mock, root) = (Mock::start(300), Controller::root(&[]));
    let _site = root.join("a", &root, &mock.flags());
    wait_pods(&root, "a", 300);
    let wait_whole = |before: usize, after: usize| {
        root.wait_cluster("a", "listed again", |cluster| {
            let pods = &cluster["inventory"]["pods"];
            assert!(pods["total"] == before || pods["total"] == after, "a half-built list: {pods}");
            pods["total"] == after && pods["stale"] == false
        });
    };

    // As an event. A pod goes in the gap, and the next list breaks off after its first page.
    let mut script = mock.watched();
    (script.pods, script.expired_pages) = (1..300, 1);
    script.send("ERROR", expired());
    drop(script);
    wait_whole(300, 299);

    // As the status of the watch that follows one which ended well.
    let mut script = mock.watched();
    (script.pods, script.expired_watches) = (2..300, 1);
    script.end_watch();
    drop(script);
    wait_whole(299, 298);

    assert_eq!(root.json(&["get", "pods"])[0]["name"], "pod-00002");
    let lists = mock.script.lock().lists.clone();
    let pauses: Vec<_> = lists.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(
        pauses.len() == 3 && pauses[1] >= Duration::from_millis(750) && pauses[2] >= Duration::from_secs(3),
        "{pauses:?}"
    );
}

#[test]
fn only_what_differs_travels_and_a_flood_is_capped() {
    const PODS: usize = 3000;
    let (mock, flood, mut root) = (Mock::start(PODS), Mock::start(20_300), Controller::root(&[]));
    let tap = Tap::start(&root.tunnel);
    let site = Controller::site("a", &tap, &root.token(&[])).with(&mock.flags()).with(&["--failover", "configured"]);
    let mut site = root.admit(site);
    wait_pods(&root, "a", PODS);
    assert!((60_000..120_000).contains(&tap.bytes()), "{}", tap.bytes());

    let delete = |number| {
        let mut script = mock.watched();
        script.pods.start = number + 1;
        script.send("DELETED", pod(number));
    };
    let before = tap.bytes();
    delete(0);
    wait_pods(&root, "a", PODS - 1);
    assert!(tap.bytes() - before < 2000, "a change took {} bytes", tap.bytes() - before);

    // Each takes a handshake too.
    let cheaply = |what: &str, root: &Controller, total, before| {
        wait_pods(root, "a", total);
        assert!(tap.bytes() - before < 25_000, "{what} took {} bytes", tap.bytes() - before);
        tap.bytes()
    };
    // The news of this change is lost with the link.
    tap.discard();
    delete(1);
    tap.cut();
    let before = cheaply("a new link", &root, PODS - 2, tap.bytes());

    site.kill();
    mock.script.lock().pods.start = 3;
    site.start();
    let before = cheaply("a restart of the site", &root, PODS - 3, before);

    tap.refuse();
    root.terminate().ok();
    delete(3);
    root.start();
    let kept = eventually("the stored rows", || get(&root, "pods -o json").success());
    assert_eq!((kept.json().as_array().unwrap().len(), &kept.json()[0]["stale"]), (PODS - 3, &true.into()));
    tap.resume();
    cheaply("a restart of the root", &root, PODS - 4, before);

    let _flood = root.join("flood", &root, &flood.flags());
    assert_eq!(wait_pods(&root, "flood", 20_000)["inventory"]["pods"]["state"], "capped");
    get(&root, "pods --unhealthy").fails(0, "flood: pods are incomplete: it has over the limit of 20000 rows");
    assert_eq!(root.metric(r#"inventory_incomplete{cluster="flood",kind="pods",state="capped"}"#), 1.0);
    delete(4);
    assert_eq!(wait_pods(&root, "a", PODS - 5)["inventory"]["pods"]["state"], "current");
}
