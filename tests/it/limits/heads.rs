//! The URI and the headers of a request, and the headers of its answer.

use std::io::Write;

use serde_json::Value;

use super::tools::*;
use crate::{fleet::curl::Credentials, support::*};

/// Answers `/head/COUNT/BYTES` with as many headers, which take as many bytes. To all else it says how long the URI
/// was, and how many headers named `x-...` came with how many bytes.
fn head_server() -> Server {
    server(|request, stream| match request.uri.strip_prefix("/head/").and_then(|rest| rest.split_once('/')) {
        Some((count, bytes)) => {
            let last = "content-length: 0\r\nconnection: close\r\n";
            let (count, bytes): (usize, usize) = (count.parse().unwrap(), bytes.parse().unwrap());
            let lines = headers(count - 2, bytes - last.len() - 4 * (count - 2)).join("\r\n");
            stream.write_all(format!("HTTP/1.1 200 \r\n{lines}\r\n{last}\r\n").as_bytes())
        }
        None => {
            let ours = Vec::from_iter(request.headers.iter().filter(|(name, _)| name.starts_with("x-")));
            let bytes: usize = ours.iter().map(|(name, value)| name.len() + value.len()).sum();
            respond(stream, 200, format!("{} {} {bytes}", request.uri.len(), ours.len()).as_bytes())
        }
    })
}

/// Lines whose names and values together have this many bytes.
fn headers(count: usize, bytes: usize) -> Vec<String> {
    let value = |number| "v".repeat(bytes / count - 6 + if number == 0 { bytes % count } else { 0 });
    (0..count).map(|number| format!("x-{number:04}: {}", value(number))).collect()
}

fn uri(length: usize) -> String {
    format!("/{}", "a".repeat(length - 1))
}

fn flags(count: usize, bytes: usize) -> impl Iterator<Item = String> {
    headers(count, bytes).into_iter().map(|header| format!("-H{header}"))
}

#[test]
fn a_request_has_256_headers_and_64_kib_with_its_uri_by_every_route() {
    let server = head_server();
    let Fleet { root, .. } = &Fleet::start(&server, &["--expose", &format!("web={server}")]);
    let longest = 64 * KIB - 2;
    // A plain link carries no headers.
    for (clusters, destination, length, count, bytes) in [
        (EVERY, "api", longest, 0, 0),
        ("site", "web", longest, 0, 0),
        (NATIVE, "api", 2, 256, longest),
        ("site", "web", 2, 1, longest),
    ] {
        let ask = |length, count, queue: &[&str]| {
            let mut command =
                root.operator(&["request", "-o", "json", "-c", clusters, "-d", destination, &uri(length)]);
            run(command.args(queue).args(flags(count, bytes)))
        };
        let arrived = |result: &Value| result["body"] == format!("{length} {count} {bytes}");
        assert_each(&ask(length, count, &[]).json_lines(), clusters, arrived);
        let task = ask(length, count, &["--queue"]).json();
        assert_each(&task_results(root, task["id"].as_str().unwrap()), clusters, arrived);
        for queue in [&[][..], &["--queue"]] {
            ask(length + 1, count, queue).fails(1, "64 KiB");
        }
    }

    let admin = Credentials::admin(root);
    for cluster in NATIVE.split(',') {
        let call = |length, count, bytes| {
            let mut curl = admin.curl("GET", &format!("/clusters/{cluster}{}", uri(length)));
            run(curl.args(["-HAccept:", "-HUser-Agent:", "-w", " %{http_code}"]).args(flags(count, bytes))).ok()
        };
        // `Host` is one of the headers.
        assert_eq!(call(2, 255, 63 * KIB), format!("2 255 {} 200", 63 * KIB), "{cluster}");
        assert_eq!(call(64 * KIB - 32, 0, 0), format!("{} 0 0 200", 64 * KIB - 32), "{cluster}");
        for refusal in [call(2, 256, 2 * KIB), call(2, 1, 64 * KIB)] {
            assert!(refusal.contains("at most 256 headers, and 64 KiB"), "{cluster}: {refusal}");
        }
        assert_eq!(call(64 * KIB, 0, 0), "414");
    }
}

#[test]
fn an_answer_has_256_headers_and_15_kib_by_every_route() {
    let server = head_server();
    let Fleet { root, .. } = &Fleet::start(&server, &[]);
    for (count, bytes, limit) in [
        (3, 15 * KIB, None),
        (256, 15 * KIB, None),
        (3, 16 * KIB, Some("15 KiB")),
        (3, MIB, Some("15 KiB")),
        (257, 4 * KIB, Some("256 headers")),
    ] {
        let ask = ["-c", EVERY, &format!("/head/{count}/{bytes}")];
        let task = root.cli(&[&["request", "--queue"], &ask[..]].concat()).ok();
        for results in [root.request(&ask), task_results(root, &task)] {
            assert_each(&results, EVERY, |result| match limit {
                None => result["code"] == 200,
                Some(limit) => result["code"] == 502 && says(result, limit),
            });
        }
    }
    let admin = Credentials::admin(root);
    for cluster in NATIVE.split(',') {
        let head = run(admin.curl("GET", &format!("/clusters/{cluster}/head/256/{}", 15 * KIB)).arg("-i")).ok();
        assert_eq!(head.lines().filter(|line| line.starts_with("x-0")).count(), 254, "{cluster}: {head:.400}");
    }
}
