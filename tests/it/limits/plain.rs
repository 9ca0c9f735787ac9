//! The limits of plain OTE-Stack links.

use std::{
    net::{TcpListener, TcpStream},
    ops::Range,
};

use prost::Message as _;
use serde_json::json;
use tokio_tungstenite::tungstenite::{self, client::IntoClientRequest};

use super::tools::*;
use crate::{plain::peer::*, support::*};

/// A table of routes in which each of these clusters is a child of the sender.
fn table(names: impl Iterator<Item = String>) -> Message {
    let entries = Vec::from_iter(names.map(|name| format!(r#""{name}":"{name}""#)));
    Message::new(TABLE, "", format!("{{{}}}", entries.join(",")))
}

#[test]
fn a_plain_child_has_10000_clusters_below_it_and_names_20000() {
    let root = Controller::root(&["--insecure"]);
    let child = Peer::child(&root.tunnel, "relay").unwrap();
    let up = child.sender();
    child.on(move |asked| up.send(&asked.answer(&longest_name(9999), 200, "ran")));
    child.send(&table((0..10_000).map(longest_name)));
    root.wait_below(&longest_name(9999), "relay");
    assert_eq!(root.cli(&["request", "-c", &longest_name(9999), "--timeout", "10m", "/"]).ok(), "ran");
    root.wait_for_log("too many in a minute");
    assert!(root.log().matches("a plain cluster attached").count() <= 600);

    let short = |numbers: Range<usize>| table(numbers.map(|number| format!("c{number}")));
    child.send(&short(0..10_000));
    root.wait_below("c9999", "relay");
    root.wait_online("relay");
    child.send(&short(1..10_001));
    assert!(root.wait_offline("relay")["reason"].as_str().unwrap().contains("over 20000 clusters"));

    let other = Peer::child(&root.tunnel, "other").unwrap();
    other.send(&short(0..10_001));
    assert!(root.wait_offline("other")["reason"].as_str().unwrap().contains("over 10000 clusters"));
}

#[test]
fn a_root_takes_1000_plain_links_through_one_child() {
    raise_open_files();
    // These children answer no pings.
    let flags = ["--insecure", "--heartbeat", "1h"];
    let root = Controller::root(&flags);
    let relay = root.join_relay("relay", &root, &flags);
    // A `Peer` would cost a thread for each.
    let dial = |number| {
        let name = format!("c{number}");
        let mut request = format!("ws://{}/access/{name}", relay.tunnel).into_client_request().unwrap();
        request.headers_mut().insert("name", name.parse().unwrap());
        request.headers_mut().insert("listen-addr", ":18287".parse().unwrap());
        let stream = TcpStream::connect(relay.tunnel.address()).unwrap();
        tungstenite::client(request, &stream).unwrap_or_else(|error| panic!("{name}: {error}"));
        stream
    };
    let _children = Vec::from_iter((0..1000).map(dial));
    let (code, text) = Peer::child(&relay.tunnel, "one-more").err().unwrap();
    assert!(code == 503 && text.contains("1000 plain links"), "{code} {text}");
}

#[test]
fn a_message_of_32_mib_crosses_the_tree_and_as_much_waits_at_a_site_for_the_root() {
    let (managers, port) = (Port::claim(), Port::claim());
    let root = Controller::root(&["--insecure", "--controller-listen", &managers.to_string()]);
    let (manager, listener) =
        (Peer::dial(&managers, "/controller", &[]).unwrap(), TcpListener::bind(port.address()).unwrap());
    let site = root.join_relay("site", &root, &["--insecure", "-r", &port.to_string(), "--heartbeat", "1h"]);
    let (shim, child) = (Peer::accept(&listener).0, Peer::child(&site.tunnel, "child").unwrap());
    let report = |cluster: &str, bytes: usize| {
        let with = |length| {
            Message::new(REPORT, cluster, format!(r#"[{{"resourceType":8,"body":"{}"}}]"#, "A".repeat(length)))
        };
        with((2 * bytes - with(bytes).encoded_len()) / 4 * 4)
    };
    for (peer, cluster) in [(&child, "child"), (&shim, "site")] {
        let sent = report(cluster, 32 * MIB);
        peer.send(&sent);
        assert!(manager.wait(REPORT, |it| it.head.cluster == cluster).body == sent.body, "{cluster}");
    }

    root.pause();
    // The first is taken for the link at once, and the others wait.
    (0..3).for_each(|_| shim.send(&report("site", 17 * MIB)));
    site.wait_for_log("it will be asked for all of them again");
    root.resume();
    shim.wait_closed();
    Peer::accept(&listener);
}

#[test]
fn our_shim_runs_256_requests_at_once_and_a_controller_manager_64() {
    let ((service, gate), managers, port) = (Service::gated(), Port::claim(), Port::claim());
    let root = Controller::root(&["--controller-listen", &managers.to_string(), "-t", &service.to_string()]);
    let config = write(&root, "api.kubeconfig", kubeconfig(json!({"server": format!("http://{service}")})));
    let _shim = Process::spawn(binary().args(["shim", "--listen", &port.to_string(), "-k", &config]));
    let controller = eventually("the shim to listen", || Peer::dial(&port, "/clustercontroller/s", &[]));
    let manager = Peer::dial(&managers, "/controller", &[]).unwrap();
    let arrived = |path: &str| service.requests().iter().filter(|it| it.uri.starts_with(path)).count();
    let answered = |peer: &Peer| peer.received(RESPONSE).iter().filter(|it| it.response().body == "ran").count();

    let held = gate.lock();
    for number in 0..=256 {
        controller.send(&Message::order(REQUEST, "s", ["api", "GET", &format!("/shim/{number}")], &[]));
    }
    let refused = controller.wait(RESPONSE, |_| true);
    assert_eq!((&*refused.head.id, refused.response().code), ("/shim/256", 503));
    assert!(refused.response().body.contains("256 requests"), "{:?}", refused.response());
    eventually("the shim's requests", || arrived("/shim/") == 256);
    for number in 0..=64 {
        manager.send(&Message::order(REQUEST, "root", ["helm", "GET", &format!("/manager/{number:02}")], &[]));
    }
    eventually("the manager's requests", || arrived("/manager/") >= 64);
    assert_eq!(arrived("/manager/64"), 0);
    drop(held);
    eventually("all to be answered", || (answered(&controller), answered(&manager)) == (256, 65));
}
