//! A link whose bytes vanish while both sockets stay open.

use crate::support::{Controller, Service, Tap, eventually, random_bytes};

#[test]
fn both_ends_drop_a_half_open_link_whether_idle_or_busy_and_the_child_rejoins() {
    let (root, service) = (Controller::root(&[]), Service::echo());
    let tap = Tap::start(&root.tunnel);
    let flags = ["--heartbeat", "3s", "--expose", &format!("web={service}")];
    let site = root.admit(Controller::site("site", &tap, &root.token(&[])).with(&flags));
    root.wait_answers("site");

    // The child cannot get back in, so the parent must find out by itself.
    tap.discard();
    tap.pause();
    assert_eq!(root.wait_offline("site")["reasonCode"], "heartbeat_timeout");
    eventually("the child to time out", || {
        site.metric(r#"link_closes_total{peer="parent",reason="heartbeat_timeout"}"#) >= 1.0
    });
    tap.resume();
    eventually("both ends to close their sockets", || tap.half_open() == 0);
    root.wait_answers("site");

    let body = site.scratch().join("body");
    // Text, which is echoed as it is, and too varied to shrink by much.
    std::fs::write(&body, Vec::from_iter(random_bytes(1, 4 << 20).iter().map(|byte| b'0' + byte % 64))).unwrap();
    let upload = ["-c", "site", "-d", "web", "-X", "PUT", "--timeout", "1h", "--body", body.to_str().unwrap(), "/"];
    tap.discard_after(1 << 20);
    let [result] = &root.request(&upload)[..] else { panic!("one result for one cluster") };
    assert!(result["code"] == 503 && result["error"].to_string().contains("silent"), "{result}");
    eventually("both ends to close their sockets", || tap.half_open() == 0);
    root.wait_answers("site");
    assert!(service.requests().is_empty(), "half an upload reached the service, or it was sent again");

    let result = &root.request(&upload)[0];
    assert_eq!((result["code"].as_u64(), result["body"].as_str().map(str::len)), (Some(200), Some(4 << 20)));
}
