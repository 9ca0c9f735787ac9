//! Exposed services, and the limits of a request.

use std::{
    io::{Read, Write},
    sync::mpsc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::tools::*;
use crate::support::*;

const MIB: usize = 1 << 20;

#[track_caller]
fn assert_failed(result: &Value, outcome: &str, text: &str) {
    assert_eq!((&result["outcome"], &result["code"]), (&json!(outcome), &json!(502)), "{result}");
    assert_holds(&result["error"], text);
}

#[test]
fn a_request_reaches_an_exposed_service_and_nothing_else() {
    let elsewhere = Service::echo();
    let redirect = format!("HTTP/1.1 302 \r\nLocation: http://{elsewhere}/\r\nContent-Length: 0\r\n\r\n");
    let web = Service::start(move |request, stream| match request.uri.as_str() {
        "/away" => stream.write_all(redirect.as_bytes()),
        "/hang-up" => Ok(()),
        "/half" => stream.write_all(b"HTTP/1.1 200 \r\nContent-Length: 9\r\n\r\nhalf"),
        _ => respond(stream, 200, &request.body),
    });
    let (helm, closed) = (Service::start(|_, stream| respond(stream, 200, b"tiller")), Port::claim());
    let exposed = [format!("--expose=web={web}"), format!("--expose=closed={closed}")];
    let tree = Tree::start(&[&exposed[0], &exposed[1], "-t", &helm.to_string()]);

    let body = write(tree.root.scratch(), "body", "hello");
    let headers = ["-H", "Authorization: Basic mine", "-H", "Host: other", "-H", "Connection: x-hop", "-H", "X-Hop: 1"];
    let sent = tree.request(&[&["-d", "web", "-X", "PUT", "--body", &body, "/a%2Fb?c=d"], &headers[..]].concat());
    assert_eq!(sent["body"], "hello", "{sent}");
    let seen = &web.requests()[0];
    assert_eq!((&*seen.method, &*seen.uri, seen.header("host")), ("PUT", "/a%2Fb?c=d", Some(&*web.to_string())));
    assert_eq!(
        ["authorization", "x-hop", "content-type"].map(|name| seen.header(name)),
        [Some("Basic mine"), None, None]
    );
    assert_eq!(tree.request(&["-d", "helm", "/"])["body"], "tiller");

    assert_eq!(tree.request(&["-d", "web", "/away"])["code"], 302);
    for uri in [format!("http://{elsewhere}/"), format!("//{elsewhere}/"), format!("@{elsewhere}/"), "/a/../b".into()] {
        let refused = tree.root.cli(&["request", "-c", SITE, "-d", "web", &uri]);
        assert_ne!(refused.code, 0, "{refused:?}");
    }
    assert_eq!((web.requests().len(), elsewhere.requests().len()), (2, 0));

    let unknown = tree.request(&["-d", "db", "/"]);
    assert_eq!(unknown["code"], 404);
    assert_holds(&unknown["body"], "it has status, closed, helm, web");
    assert_holds(&tree.request(&["/version"])["body"], "runs without Kubernetes");

    assert_failed(&tree.request(&["-d", "closed", "/"]), "not-sent", "cannot reach closed");
    assert_failed(&tree.request(&["-d", "web", "-X", "POST", "/hang-up"]), "unknown", "gave no answer");
    assert_failed(&tree.request(&["-d", "web", "/half"]), "unknown", "broke off");
    assert_eq!(web.requests().len(), 4, "nothing is tried twice");
}

#[test]
fn a_limit_fails_one_request_and_a_cancel_reaches_the_service() {
    let (hung_up, hang_ups) = mpsc::channel();
    let web = Service::start(move |request, stream| match request.uri.as_str() {
        "/declared" => respond(stream, 200, &vec![b'x'; 9 * MIB + 1]),
        "/endless" => {
            stream.write_all(b"HTTP/1.1 200 \r\n\r\n")?;
            while stream.write_all(&[b'x'; 65536]).is_ok() {}
            hung_up.send(()).map_err(std::io::Error::other)
        }
        "/silent" | "/stalls" => {
            if request.uri == "/stalls" {
                stream.write_all(&[&b"HTTP/1.1 200 \r\n\r\n"[..], &[b'x'; 65536]].concat())?;
            }
            let _ = stream.read(&mut [0]);
            hung_up.send(()).map_err(std::io::Error::other)
        }
        _ => respond(stream, 200, &request.body),
    });
    let tree = Tree::start(&[&format!("--expose=web={web}"), "--max-answer", "9MiB"]);
    let dials = tree.link.accepted();
    let post = |length| {
        let body = write(tree.root.scratch(), "body", noise(length));
        tree.root.cli(&["request", "-c", SITE, "-d", "web", "-X", "POST", "--body", &body, "-o", "json", "/"])
    };

    let echoed = post(8 * MIB).json();
    assert!(BASE64_STANDARD.decode(echoed["bodyBase64"].as_str().unwrap()).unwrap() == noise(8 * MIB));
    let refused = post(8 * MIB + 1);
    assert!(refused.code != 0 && refused.stderr.contains("8 MiB"), "{refused:?}");

    assert_failed(&tree.request(&["-d", "web", "/declared"]), "unknown", "--max-answer");
    assert_failed(&tree.request(&["-d", "web", "/endless"]), "unknown", "--max-answer");
    hang_ups.recv_timeout(PATIENCE).unwrap();

    for uri in ["/silent", "/stalls"] {
        let asking =
            Process::spawn(&mut tree.root.operator(&["request", "-c", SITE, "-d", "web", "--timeout=1h", uri]));
        eventually("the request to arrive", || web.requests().last().unwrap().uri == uri);
        asking.kill();
        hang_ups.recv_timeout(PATIENCE).unwrap();
    }
    assert_eq!(tree.request(&["-d", "web", "/"])["code"], 200);
    assert_eq!(tree.link.accepted(), dials, "the link stayed up");
}
