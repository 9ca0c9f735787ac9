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

    let delete = || {
        let mut script = mock.watched();
        let first = script.pods.next().unwrap();
        script.send("DELETED", pod(first));
    };
    let wait_current = |root: &Controller| {
        let total = mock.script.lock().pods.len();
        wait_pods(root, "a", total)
    };
    let change = tap.cost(|| {
        delete();
        wait_current(&root);
    });
    assert!(change < 2000, "a change took {change} bytes");

    // Each takes a handshake too.
    let cheaply = |what: &str, root: &Controller, before| {
        wait_current(root);
        assert!(tap.bytes() - before < 25_000, "{what} took {} bytes", tap.bytes() - before);
        tap.bytes()
    };
    // The news of this change is lost with the link.
    tap.discard();
    delete();
    tap.cut();
    let before = cheaply("a new link", &root, tap.bytes());

    site.kill();
    mock.script.lock().pods.start += 1;
    site.start();
    let before = cheaply("a restart of the site", &root, before);

    tap.refuse();
    root.terminate().ok();
    delete();
    root.start();
    let kept = eventually("the stored rows", || get(&root, "pods -o json").success());
    assert_eq!((kept.json().as_array().unwrap().len(), &kept.json()[0]["stale"]), (PODS - 5, &true.into()));
    tap.resume();
    cheaply("a restart of the root", &root, before);

    let _flood = root.join("flood", &root, &flood.flags());
    assert_eq!(wait_pods(&root, "flood", 20_000)["inventory"]["pods"]["state"], "capped");
    get(&root, "pods --unhealthy").fails(0, "flood: pods are incomplete: it has over the limit of 20000 rows");
    assert_eq!(root.metric(r#"inventory_incomplete{cluster="flood",kind="pods",state="capped"}"#), 1.0);
    delete();
    assert_eq!(wait_current(&root)["inventory"]["pods"]["state"], "current");
}
