//! The steps of `docs/migration.md`, and the slips that people make in them.

use std::io::{BufRead, BufReader, Write};

use super::original::{Original, listen};
use crate::support::*;

/// Starts our controller, with a token, on the port where OTE-Stack was.
fn enrol(root: &Controller, name: &str, port: Port, flags: &[&str]) -> Controller {
    root.wait_offline(name);
    let site = Controller::site(name, &root.tunnel, &root.token(&[]));
    let mut site = site.with(&["-l", &port.to_string()]).with(flags);
    site.tunnel = port;
    root.admit(site)
}

/// The relays `r1` and `r2`, and `c1`, which is the child of `r1` and knows of `r2`.
fn fleet(root: &Controller) -> [Original; 3] {
    let [r1, r2] = ["r1", "r2"].map(|name| Original::start(name, &root.tunnel));
    let c1 = Original::start("c1", &r1.tunnel);
    root.wait_below("c1", "r1");
    c1.wait_knows(&r2.tunnel);
    [r1, r2, c1]
}

#[test]
fn the_steps_of_the_guide_strand_nobody() {
    let mut root = Controller::root(&["--insecure"]);
    let [r1, r2, c1] = fleet(&root);
    let r1 = enrol(&root, "r1", r1.stop(), &["--insecure"]);
    root.wait_answers("r1,r2,c1");
    let r2 = enrol(&root, "r2", r2.stop(), &["--insecure"]);
    root.wait_answers("r1,r2,c1");
    drop(c1);
    let _c1 = root.admit(Controller::site("c1", &r1.tunnel, &root.token(&[])).with(&["--insecure"]));
    let mut relays = [r1, r2];
    assert!(!root.cli(&["cluster", "list"]).ok().contains("plain"));

    for controller in relays.iter_mut().chain([&mut root]) {
        controller.args.retain(|flag| flag != "--insecure");
        controller.restart();
    }
    root.wait_answers("r1,r2,c1");
}

#[test]
fn a_plain_child_returns_to_its_first_parent_when_the_sibling_that_took_it_is_enrolled() {
    // As at many sites, the child cannot reach the root itself.
    let closed = Port::claim();
    let root = Controller::root(&["--insecure", "--advertise", &closed.to_string()]);
    let [r1, r2, c1] = fleet(&root);
    let port = r1.stop();
    root.wait_below("c1", "r2");
    let r1 = enrol(&root, "r1", port, &["--insecure"]);
    c1.wait_knows(&r1.tunnel);

    let _r2 = enrol(&root, "r2", r2.stop(), &[]);
    root.wait_below("c1", "r1");
    root.wait_answers("c1");
}

#[test]
fn a_plain_child_moves_up_when_its_parent_is_enrolled_without_insecure() {
    let root = Controller::root(&["--insecure"]);
    let relay = Original::start("r", &root.tunnel);
    let child = Original::start("c", &relay.tunnel);
    root.wait_below("c", "r");
    child.wait_knows(&root.tunnel);
    let _relay = enrol(&root, "r", relay.stop(), &[]);
    root.wait_below("c", "root");
    root.wait_answers("c");
}

#[test]
fn a_site_that_cannot_enrol_through_its_parent_says_what_that_parent_is() {
    let root = Controller::root(&["--insecure"]);
    let token = root.token(&["--uses", "10"]);
    let relay = Original::start("r", &root.tunnel);
    let follower = Server::start(|mut stream| {
        let mut start = [0; 4];
        stream.peek(&mut start)?;
        if &start != b"GET " {
            return listen(stream).map(drop);
        }
        let path = read_request(&mut BufReader::new(&stream))?.uri;
        write!(stream, "HTTP/1.1 302 Found\r\nLocation: //127.0.0.1:1{path}\r\nContent-Length: 0\r\n\r\n")
    });
    let unenrolled = Controller::new("u").with(&["-p", &root.tunnel.to_string(), "--insecure"]).started();
    unenrolled.wait_ready();
    let answering = |bytes: &'static [u8]| {
        Server::start(move |mut stream| {
            BufReader::new(&stream).fill_buf()?;
            stream.write_all(bytes)
        })
    };
    let web = answering(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
    let ssh = answering(b"SSH-2.0-OpenSSH_9.2\r\n");
    // TLS records: the alerts for an unknown version, no common cipher and an inner error, and a hello that is cut short.
    let alerts = [&b"\x15\x03\x03\0\x02\x02\x46"[..], b"\x15\x03\x03\0\x02\x02\x28", b"\x15\x03\x03\0\x02\x02\x50"];
    let [old, picky, broken] = alerts.map(answering);
    let (garbled, silent) = (answering(b"\x16\x03\x03\0\x05\x02\0\0\x01\x03"), answering(b""));

    let camel_case = regex::Regex::new("[a-z][A-Z][a-z]").unwrap();
    for (parent, cause, remedy) in [
        (relay.tunnel.to_string(), "runs OTE-Stack", "--insecure and no token"),
        (follower.to_string(), "runs OTE-Stack", "--insecure and no token"),
        (unenrolled.tunnel.to_string(), "is not enrolled", "--insecure and no token"),
        (web.to_string(), "something other than TLS", "ws://"),
        (ssh.to_string(), "something other than TLS", "--tunnel-listen"),
        (old.to_string(), "TLS 1.3", "wss://"),
        (picky.to_string(), "refused the handshake", "wss://"),
        (broken.to_string(), "refused the handshake", "wss://"),
        (garbled.to_string(), "rules of TLS", "wss://"),
        (silent.to_string(), "closed the connection", "check"),
    ] {
        let site = Controller::site("s", &parent, &token).started();
        let said = site.wait_unready("(tls)");
        assert!(said.contains(cause) && said.contains(remedy) && !camel_case.is_match(&said), "{said}");
        assert_eq!(said.contains("runs OTE-Stack"), cause == "runs OTE-Stack", "{said}");
        site.wait_for_log(cause);
        let failure = run(&mut site.command(&["doctor", "-o", "json"])).json()["firstFailure"].take();
        assert!(failure["step"] == "tls" && said.contains(failure["detail"].as_str().unwrap()), "{failure}");
    }
    let credentials = std::fs::read_to_string(root.data_dir().join("admin.kubeconfig")).unwrap();
    let file = root.scratch().join("misdirected.kubeconfig");
    std::fs::write(&file, credentials.replace(&root.api.to_string(), &web.to_string())).unwrap();
    run(binary().args(["cluster", "list", "--credentials"]).arg(file)).fails(1, "something other than TLS");

    // Asking what the parent is has joined nothing to it.
    assert!(!root.cli(&["cluster", "list", "-o", "json"]).ok().contains(r#""s""#));
}
