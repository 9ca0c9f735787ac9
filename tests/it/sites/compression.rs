//! What bodies cost a site's link, for a child of the root and below a relay.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
    sync::mpsc,
};

use parking_lot::Mutex;
use serde_json::json;

use super::tools::*;
use crate::support::*;

const UNTIL_CLOSED: &[u8] = b"HTTP/1.1 200 \r\nContent-Type: application/json\r\nConnection: close\r\n\r\n";

/// One line. Only its earlier events can make it small, as its annotation is random.
fn pod(number: u64) -> String {
    let random = |seed, length| {
        let mut random = fastrand::Rng::with_seed(seed);
        String::from_iter(std::iter::repeat_with(|| random.alphanumeric()).take(length))
    };
    let metadata =
        json!({"name": format!("web-{number}"), "uid": random(number, 36), "annotations": {"a": random(0, 2000)}});
    format!("{}\n", json!({"kind": "Pod", "metadata": metadata, "status": {"phase": "Running"}}))
}

fn pods(count: u64) -> String {
    (0..count).map(pod).collect()
}

/// Runs `test` with the root and the site's link, for each place of a site in the tree.
fn at_each_depth(api: &Service, root_flags: &[&str], test: impl Fn(&Controller, &Tap)) {
    for is_direct in [true, false] {
        let root = Controller::root(root_flags);
        let relay = (!is_direct).then(|| root.join_relay("relay", &root, &[]));
        let link = Tap::start(&relay.as_ref().unwrap_or(&root).tunnel);
        let config = kubeconfig(json!({"server": format!("http://{api}")}), json!({"token": "secret"}));
        let (config, exposed) = (write(root.scratch(), "site-kubeconfig", config), format!("web={api}"));
        let flags = ["-k", &config, "--expose", &exposed, "--inventory", "none", "--failover", "configured"];
        let _site = root.admit(Controller::site(SITE, &link, &root.token(&[])).with(&flags));
        test(&root, &link);
    }
}

/// How many times smaller than `body` it was on the link. `fetch` must return it.
#[track_caller]
fn shrinkage(link: &Tap, body: &str, mut fetch: impl FnMut() -> String) -> u64 {
    body.len() as u64 / link.cost(|| assert!(fetch() == body, "the body has changed"))
}

#[test]
fn requests_answers_and_gateway_bodies_are_small_on_the_link_and_forwards_are_left_alone() {
    let api = Service::start(|request, stream| match request.uri.strip_prefix("/pods/") {
        Some(count) => respond(stream, 200, pods(count.parse().unwrap()).as_bytes()),
        None => respond(stream, 200, &request.body),
    });
    at_each_depth(&api, &[], |root, link| {
        let (admin, list) = (User::admin(root), pods(300));
        let file = write(root.scratch(), "list", &list);
        let request =
            |args: &[&str]| root.request(&[&["-c", SITE], args].concat())[0]["body"].as_str().unwrap().to_owned();
        let gateway = |path, args| run(&mut admin.curl(&format!("/clusters/{SITE}{path}"), args)).stdout;
        assert!(shrinkage(link, &pods(7), || request(&["/pods/7"])) >= 4, "an answer in one message");
        assert!(shrinkage(link, &list, || request(&["/pods/300"])) >= 16);
        assert!(shrinkage(link, &list, || request(&["/echo", "-X", "POST", "--body", &file])) >= 8);
        assert!(shrinkage(link, &list, || gateway("/pods/300", &[])) >= 16);
        let upload = ["--data-binary", &format!("@{file}")];
        assert!(shrinkage(link, &list, || gateway("/echo", &upload)) >= 8);

        let (_forward, address) = admin.forward("web");
        assert_eq!(shrinkage(link, &list, || http_get(address, "/pods/300").unwrap().1), 0);
    });
}

#[test]
fn a_watch_is_small_on_the_link_and_each_event_arrives_before_the_next_is_written() {
    let (next, numbers) = mpsc::channel();
    let numbers = Mutex::new(numbers);
    let api = Service::start(move |request, stream| {
        if request.uri != "/pods?watch=true" {
            return respond(stream, 200, b"{}");
        }
        stream.write_all(UNTIL_CLOSED)?;
        numbers.lock().iter().take(100).try_for_each(|number| stream.write_all(pod(number).as_bytes()))
    });
    at_each_depth(&api, &[], |root, link| {
        let limit = PATIENCE.as_secs().to_string();
        let mut curl = User::admin(root).curl(&format!("/clusters/{SITE}/pods?watch=true"), &["--max-time", &limit]);
        let watch = || {
            let mut curl = curl.stdout(Stdio::piped()).spawn().unwrap();
            let (mut output, mut events) = (BufReader::new(curl.stdout.take().unwrap()), String::new());
            for number in 0..100 {
                next.send(number).unwrap();
                output.read_line(&mut events).unwrap();
            }
            assert!(curl.wait().unwrap().success());
            events
        };
        assert!(shrinkage(link, &pods(100), watch) >= 6);
    });
}

#[test]
fn the_api_server_is_asked_for_no_gzip_unless_the_caller_needs_it() {
    let api = Service::start(|request, stream| {
        respond(stream, 200, request.header("accept-encoding").unwrap_or("none").as_bytes())
    });
    let (tree, _folder) = tree_with_api(&api, &[]);
    let admin = tree.admin();
    for (path, accepted, is_kept) in [
        ("/api/v1/pods", "gzip", false),
        ("/api/v1/pods", "br;q=1.0, gzip;q=0.5, identity", false),
        ("/api/v1/pods", "gzip, Identity ;q=0", true),
        ("/api/v1/pods", "gzip, *;q=0", true),
        ("/api/v1/namespaces/a/pods/b/proxy/page", "gzip", true),
    ] {
        let header = format!("Accept-Encoding: {accepted}");
        let seen = run(&mut admin.curl(&format!("/clusters/{SITE}{path}"), &["-H", &header])).ok();
        assert_eq!(seen, if is_kept { accepted } else { "none" });
    }
}

fn write_without_end(stream: &mut TcpStream) -> io::Result<()> {
    stream.write_all(UNTIL_CLOSED)?;
    io::copy(&mut io::repeat(b'x'), stream).map(drop)
}

#[test]
fn a_body_that_expands_without_end_costs_little_memory_and_ends_in_an_error() {
    let api = Service::start(|request, stream| match request.uri.as_str() {
        "/endless" => write_without_end(stream),
        _ => respond(stream, 200, b"ok"),
    });
    at_each_depth(&api, &["--max-answer", "4MiB"], |root, link| {
        let (admin, before, dials) = (User::admin(root), root.peak_memory_bytes(), link.accepted());
        let mut curl = admin.curl(&format!("/clusters/{SITE}/endless"), &[]);
        let mut stalled = curl.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut output = stalled.stdout.take().unwrap();
        assert_eq!(io::copy(&mut output.by_ref().take(100 << 20), &mut io::sink()).unwrap(), 100 << 20);

        assert_holds(&root.request(&["-c", SITE, "/endless"])[0]["error"], "--max-answer");
        assert_eq!(root.request(&["-c", SITE, "/small"])[0]["body"], "ok");
        assert!(root.peak_memory_bytes() < before + (32 << 20) && link.accepted() == dials);
        stalled.kill().and_then(|()| stalled.wait()).unwrap();
    });
}
