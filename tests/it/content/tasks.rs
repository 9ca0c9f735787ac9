//! A task's body and its answer cross a link that never lasts long enough for them.

use std::{fs, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::support::*;

const MIB: usize = 1 << 20;

fn queue(root: &Controller, targets: &str, uri: &str, body: &[u8]) -> String {
    let file = root.scratch().join("body");
    fs::write(&file, body).unwrap();
    root.cli(&["request", "--queue", "-c", targets, "-d", "web", "-X", "PUT", "--body", file.to_str().unwrap(), uri])
        .ok()
}

#[track_caller]
fn done(root: &Controller, id: &str) -> Value {
    root.json(&["task", "wait", id])
}

/// Has the link fall silent after each `bytes`, and then be reset, until `is_over`. `between` runs after each drop.
fn flap(link: &Tap, bytes: u64, is_over: impl Fn() -> bool, mut between: impl FnMut(usize)) -> usize {
    for drops in 0.. {
        link.discard_after(bytes);
        link.resume();
        eventually("the link to drop, or the task to end", || link.half_open() > 0 || is_over());
        link.refuse();
        eventually("both ends to hang up", || link.half_open() == 0);
        if is_over() {
            link.discard_after(u64::MAX / 2);
            link.resume();
            return drops;
        }
        between(drops);
    }
    unreachable!()
}

#[test]
fn a_large_body_resumes_after_each_drop_and_each_restart_and_the_next_task_follows() {
    let (mut root, service) = (Controller::root(&[]), Service::start(|_, stream| respond(stream, 200, b"")));
    let mut relay = root.join_relay("relay", &root, &[]);
    let (link, body) = (Tap::start(&relay.tunnel), random_bytes(1, 8 * MIB));
    let site = Controller::site("shop", &link, &root.token(&[]));
    let mut site = root.admit(site.with(&["--expose", &format!("web={service}"), "--failover", "configured"]));
    link.refuse();
    let (large, next) = (queue(&root, "shop", "/large", &body), queue(&root, "shop", "/next", b""));

    let restart = |drops| match drops {
        0 => site.restart(),
        1 => relay.restart(),
        // A root with an empty cache, as a new leader has, makes the same pieces. The relay must then ask it for them.
        2 => {
            for controller in [&mut root, &mut relay] {
                controller.kill();
                fs::remove_dir_all(controller.data_dir().join("cache")).unwrap();
                controller.start();
            }
        }
        _ => {}
    };
    let drops = flap(&link, 2 * MIB as u64, || site_has(&service, 2), restart);
    assert!(drops >= 3 && link.bytes() < 10 * MIB as u64, "{drops} drops, {} bytes", link.bytes());
    for id in [large, next] {
        done(&root, &id);
    }
    let requests = service.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(|request| &*request.uri)), ["/large", "/next"]);
    assert!(requests[0].body == body);
}

fn site_has(service: &Service, requests: usize) -> bool {
    service.requests().len() >= requests
}

#[test]
fn a_large_answer_resumes_after_each_drop_and_each_restart() {
    let (mut root, answer) = (Controller::root(&[]), random_bytes(2, 900_000));
    let service = Service::start(|_, stream| respond(stream, 200, &random_bytes(2, 900_000)));
    let relay = root.join_relay("relay", &root, &[]);
    let link = Tap::start(&relay.tunnel);
    let site = Controller::site("shop", &link, &root.token(&[]));
    let mut site = root.admit(site.with(&["--expose", &format!("web={service}"), "--failover", "configured"]));
    link.refuse();
    let (id, credentials) = (queue(&root, "shop", "/", b""), root.data_dir());

    let is_over = || {
        let task =
            run(binary().args(["task", "get", &id, "-o", "json"]).env("CLUSTERCONTROLLER_DATA_DIR", &credentials));
        task.success().is_ok_and(|task| task.json()["state"] != "pending")
    };
    let restart = |drops: usize| [&mut site, &mut root].into_iter().skip(drops).take(1).for_each(Controller::restart);
    let drops = flap(&link, 300_000, is_over, restart);
    assert!((2..10).contains(&drops), "{drops} drops");
    let result = &done(&root, &id)["results"][0];
    assert!(STANDARD.decode(result["bodyBase64"].as_str().unwrap()).unwrap() == answer);
    assert_eq!(service.requests().len(), 1);
}

#[test]
fn a_body_crosses_a_relays_link_once_for_sites_that_ask_at_different_times_and_no_disk_holds_it_in_clear() {
    let (root, service) = (Controller::root(&[]), Service::start(|_, stream| respond(stream, 200, b"")));
    let link = Tap::start(&root.tunnel);
    // So slow that the first two sites ask for pieces that are still on their way.
    let paced = Pace { bits_per_second: 8e6, one_way: Duration::from_millis(50) }.link(&link);
    let relay = root.admit(Controller::site("relay", &paced, &root.token(&["--relay"])));
    let mut sites = ["a", "b", "c"].map(|name| root.join(name, &relay, &["--expose", &format!("web={service}")]));
    sites[2].kill();
    root.wait_offline("c");
    let body = random_bytes(3, 2 * MIB);
    let id = queue(&root, "a,b,c", "/", &body);
    eventually("two sites to have run it", || site_has(&service, 2));
    sites[2].start();
    done(&root, &id);
    assert!(service.requests().iter().all(|request| request.body == body));
    assert!(link.bytes() < body.len() as u64 * 105 / 100, "{}", link.bytes());

    let pieces = Vec::from_iter(fs::read_dir(relay.data_dir().join("cache")).unwrap().map(|it| it.unwrap().path()));
    let cached = Vec::from_iter(pieces.iter().flat_map(|piece| fs::read(piece).unwrap()));
    assert!(cached.len() > body.len() && !cached.windows(16).any(|window| window == &body[MIB..MIB + 16]));
}

#[test]
fn a_large_body_arrives_through_a_relay_and_at_a_root_whose_caches_hold_nothing() {
    let (tiny, service) = (["--cache-size", "1"], Service::start(|_, stream| respond(stream, 200, b"")));
    let (root, body) = (Controller::root(&tiny), random_bytes(4, 8 * MIB));
    let relay = root.join_relay("relay", &root, &tiny);
    let _site = root.join("shop", &relay, &[&tiny[..], &["--expose", &format!("web={service}")]].concat());
    done(&root, &queue(&root, "shop", "/", &body));
    assert!(service.requests()[0].body == body);
    relay.wait_for_log("content is passed on, but not kept");
    assert_eq!(relay.metric("cache_bytes"), 0.0);
}
