//! The gateway before a stand-in API server, which shows what reached it and misbehaves on request.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
};

use serde_json::{Value, json};

use super::tools::*;
use crate::support::*;

const MIB: usize = 1 << 20;

fn asked(api: &Service) -> Vec<Received> {
    api.requests().into_iter().filter(|request| request.uri != "/base/version").collect()
}

#[track_caller]
fn assert_status(run: &Run, code: u16, reason: &str, text: &str) {
    let status: Value = run.json();
    let seen = (&status["kind"], &status["code"], &status["reason"]);
    assert_eq!(seen, (&json!("Status"), &json!(code), &json!(reason)), "{run:?}");
    assert_holds(&status["message"], text);
}

#[test]
fn no_path_header_or_redirect_leads_anywhere_else() {
    let api = Service::start(|request, stream| match request.header("x-location") {
        Some(location) => {
            let location = location.replace("HOST", request.header("host").unwrap());
            write!(stream, "HTTP/1.1 307 \r\nLocation: {location}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        }
        None => respond(stream, 200, b"{}"),
    });
    let (tree, _folder) = tree_with_api(&api, &[]);
    let (admin, ann) = (tree.admin(), tree.user("ann", "operator"));

    let forged = [
        "Authorization: Bearer forged",
        "X-Remote-User: forged",
        "X-Forwarded-For: forged",
        "Proxy-Authorization: forged",
        "Connection: x-hop, impersonate-user, authorization",
        "X-Hop: forged",
        "Sec-WebSocket-Protocol: base64url.bearer.authorization.k8s.io.forged, v5.channel.k8s.io",
        "X-Stream-Protocol-Version: v4",
        "X-Stream-Protocol-Version: v3",
    ];
    let headers: Vec<_> = forged.iter().flat_map(|header| ["-H", header]).collect();
    let uri = "/api/v1/namespaces/a/services/b:80/proxy/c%2Fd?e=..%2F&f";
    for (user, name) in [(&admin, None), (&ann, Some("clustercontroller:ann"))] {
        run(&mut user.curl(&format!("/clusters/{SITE}{uri}"), &headers)).ok();
        run(&mut user.command(&[&["request", "-c", SITE, uri], &headers[..]].concat())).ok();
        for seen in asked(&api).iter().rev().take(2) {
            assert_eq!(seen.uri, format!("/base{uri}"));
            assert!(!format!("{seen:?}").contains("forged"), "{seen:?}");
            assert_eq!(
                (seen.header("authorization"), seen.header("impersonate-user")),
                (Some("Bearer site-secret"), name)
            );
            assert_eq!(seen.header("impersonate-group"), name.map(|_| "clustercontroller:operators"));
            assert_eq!(seen.header("sec-websocket-protocol"), Some("v5.channel.k8s.io"));
            assert_eq!(seen.headers.iter().filter(|(name, _)| name == "x-stream-protocol-version").count(), 2);
        }
    }

    // Only a pod may get a cookie, and none that a browser keeps for the root's own origin.
    run(&mut admin.curl(&format!("/clusters/{SITE}{uri}"), &["-H", "Cookie: a=b"])).ok();
    tree.request(&["/api", "-H", "Cookie: a=b"]);
    assert!(asked(&api).iter().all(|seen| seen.header("cookie").is_none()));

    for trick in
        ["/../relay/api", "/%2e%2E/relay/api", "/..%2frelay", "/%252e%252e/x", "//other/api", "/api//v1", "/a%2f%5cb"]
    {
        assert_status(&run(&mut admin.curl(&format!("/clusters/{SITE}{trick}"), &[])), 400, "BadRequest", "path");
    }
    assert_status(&run(&mut admin.curl(&format!("/clusters/{SITE}%2f..%2frelay/api"), &[])), 400, "BadRequest", "name");
    let absolute = format!("http://{api}/clusters/{SITE}/api");
    assert_status(&run(&mut admin.curl("/", &["--request-target", &absolute])), 400, "BadRequest", "forward proxy");
    assert_status(
        &run(&mut admin.curl(&format!("/clusters/{SITE}/api"), &["-X", "TRACE"])),
        400,
        "BadRequest",
        "TRACE",
    );
    assert_status(&run(&mut admin.curl("/clusters/sho/api", &[])), 404, "NotFound", "sho");
    assert_status(&run(&mut ann.curl("/clusters/root/api", &[])), 403, "Forbidden", "root");
    assert_status(&run(&mut admin.curl("/clusters/relay/api", &[])), 502, "ServiceUnavailable", "without Kubernetes");
    assert_eq!(asked(&api).len(), 6);

    let redirect = |location: &str| {
        let args = ["-H", &format!("X-Location: {location}"), "-w", "%header{location}"];
        run(&mut admin.curl(&format!("/clusters/{SITE}/logs"), &args))
    };
    for own in ["/base/logs/", "http://HOST/base/logs/", "logs/"] {
        assert_eq!(redirect(own).ok(), format!("/clusters/{SITE}/logs/"));
    }
    for away in ["../relay/api", "https://clustercontroller/v1/users", "http://HOST/other"] {
        assert_status(&redirect(away), 502, "ServiceUnavailable", "redirects outside");
    }

    tree.site.terminate();
    tree.root.wait_offline(SITE);
    assert_status(&run(&mut admin.curl(&format!("/clusters/{SITE}"), &[])), 503, "ServiceUnavailable", "offline");
}

fn chunk(stream: &mut TcpStream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
}

const CHUNKED: &[u8] = b"HTTP/1.1 200 \r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n";

/// Far below what passes, and above what the links may buffer.
#[track_caller]
fn assert_memory_is_bounded(tree: &Tree, before: [u64; 3]) {
    for (peak, before) in peaks(tree).into_iter().zip(before) {
        assert!(peak < before + 48 * MIB as u64, "a process grew from {before} to {peak} bytes");
    }
}

fn peaks(tree: &Tree) -> [u64; 3] {
    [&tree.root, &tree.relay, &tree.site].map(|process| process.peak_memory_bytes())
}

#[test]
fn large_lists_arrive_intact_in_bounded_memory() {
    let list = Arc::new(noise(100_000_000));
    let served = list.clone();
    let api = Service::start(move |request, stream| match request.uri.as_str() {
        "/base/list" => {
            stream.write_all(CHUNKED)?;
            served.chunks(100_003).chain([&[][..]]).try_for_each(|piece| chunk(stream, piece))
        }
        "/base/page" => respond(stream, 200, &vec![b'x'; 9 * MIB]),
        _ => respond(stream, 200, &request.body),
    });
    let (tree, folder) = tree_with_api(&api, &["--max-answer", "10MiB"]);
    let (admin, dials, before) = (tree.admin(), tree.link.accepted(), peaks(&tree));

    let saved = folder.path().join("list");
    run(&mut admin.curl(&format!("/clusters/{SITE}/list"), &["-f", "-o", saved.to_str().unwrap()])).ok();
    assert!(std::fs::read(saved).unwrap() == *list);
    let object = format!("@{}", write(folder.path(), "object", noise(3_000_000)));
    for framing in ["X-Framing: length", "Transfer-Encoding: chunked"] {
        let echoed =
            run(&mut admin.curl(&format!("/clusters/{SITE}/echo"), &["--data-binary", &object, "-H", framing]));
        assert!(echoed.bytes == noise(3_000_000), "{framing}: {}", echoed.stderr);
    }
    assert_memory_is_bounded(&tree, before);

    // A refusal comes long before the upload's end, and must not be lost to a reset.
    for _ in 0..20 {
        let refused = run(&mut admin.curl("/clusters/absent/echo", &["--data-binary", &object, "-H", "Expect:"]));
        assert_status(&refused, 404, "NotFound", "absent");
    }

    // Together these are more than any one message may hold.
    let _other = tree.root.join("shop-2", &tree.relay, &["-k", folder.path().join("kubeconfig").to_str().unwrap()]);
    let pages = tree.root.request(&["-c", "shop*", "/page"]);
    assert_eq!(pages.iter().map(|page| page["body"].as_str().unwrap().len()).collect::<Vec<_>>(), [9 * MIB; 2]);
    assert_holds(&tree.request(&["/list"])["error"], "--max-answer");
    assert_eq!((&tree.request(&["/small"])["code"], tree.link.accepted()), (&json!(200), dials));
}

#[test]
fn a_reader_that_stops_or_leaves_costs_only_its_own_stream() {
    let written = Arc::new(AtomicU64::new(0));
    let (counter, (ended, ends)) = (written.clone(), mpsc::channel());
    let api = Service::start(move |request, stream| {
        if request.uri == "/base/log" {
            stream.write_all(CHUNKED)?;
            let piece = random_bytes(1, 32768);
            while chunk(stream, &piece).is_ok() {
                counter.fetch_add(32768, Ordering::Relaxed);
            }
        } else if request.uri.starts_with("/base/quiet") {
            stream.write_all(CHUNKED).and_then(|()| chunk(stream, b"{}\n"))?;
            if request.uri != "/base/quiet/dies" {
                let _ = stream.read(&mut [0]);
            }
        } else {
            return respond(stream, 200, b"{}");
        }
        ended.send(()).map_err(io::Error::other)
    });
    let (tree, _folder) = tree_with_api(&api, &[]);
    let (admin, dials, before) = (tree.admin(), tree.link.accepted(), peaks(&tree));
    let curl = |path: &str| admin.curl(&format!("/clusters/{SITE}{path}"), &[]);
    let is_freed = || ends.recv_timeout(PATIENCE).unwrap();

    let mut stalled = curl("/log").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the log to stop while small requests pass", || {
        let was = written.load(Ordering::Relaxed);
        (0..10).for_each(|_| assert_eq!(run(&mut curl("/small")).ok(), "{}"));
        was > 0 && written.load(Ordering::Relaxed) == was
    });
    assert_memory_is_bounded(&tree, before);
    assert!(tree.root.metric("window_bytes") > 0.0);
    let paused_at = written.load(Ordering::Relaxed);
    let mut output = stalled.stdout.take().unwrap();
    assert_eq!(io::copy(&mut output.by_ref().take(2 * paused_at), &mut io::sink()).unwrap(), 2 * paused_at);
    stalled.kill().and_then(|()| stalled.wait()).unwrap();
    is_freed();

    let following = |path: &str| {
        let process = Process::spawn(&mut curl(path));
        process.wait_for_stdout("{}");
        process
    };
    following("/quiet").kill();
    is_freed();
    assert_eq!(tree.link.accepted(), dials);

    assert_ne!(run(curl("/quiet/dies").arg("--fail")).code, 0, "an API server that dies is no clean end");
    is_freed();
    // The API server takes it in any case.
    let (log, watch) = (following("/quiet"), following("/quiet?watch=True"));
    tree.link.cut();
    let (log, watch) = (log.finish(), watch.finish());
    assert!(log.code != 0 && log.stdout == "{}\n" && watch.code != 0, "{log:?}\n{watch:?}");
    assert_eq!(watch.json_lines()[1]["type"], "ERROR");
    is_freed();
    is_freed();
}
