//! Bodies and answers, at each kind of cluster.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::tools::*;
use crate::{fleet::curl::Credentials, support::*};

const BODY: usize = 8 * MIB;
/// The clusters that can have actions.
const ACTING: &str = "relay,root,site";

#[test]
fn a_body_of_8_mib_arrives_whole_by_every_command_at_every_kind_of_cluster() {
    let server = content_server();
    let Fleet { root, .. } = &Fleet::start(&server, &["--action", "sum=sha256sum"]);
    let (request, action) = (["request", "-X", "PUT", "/sum"], ["action", "run", "sum"]);
    // Escaped content costs six times the others, so it takes each command and each route once, not each pair.
    for (command, queued, clusters, kinds) in [
        (&request[..], false, EVERY, &["binary", "escaped"][..]),
        (&request, true, EVERY, &["binary"]),
        (&action, false, ACTING, &["text"]),
        (&action, true, ACTING, &["escaped"]),
    ] {
        let send = |body: &[u8]| {
            let mut command = root.operator(command);
            command.args(["-c", clusters, "--timeout", "10m", "--body", "-", "-o", "json"]);
            run_with_input(command.args(queued.then_some("--queue")), body)
        };
        for kind in kinds {
            let body = content(kind, BODY);
            let sent = send(&body);
            let results =
                if queued { task_results(root, sent.json()["id"].as_str().unwrap()) } else { sent.json_lines() };
            let expected = sum(&body);
            assert_each(&results, clusters, |result| result.to_string().contains(&expected));
        }
        send(&content("text", BODY + 1)).fails(2, "at most 8 MiB");
    }

    let admin = Credentials::admin(root);
    let over = BASE64_STANDARD.encode(content("binary", BODY + 1));
    let call = format!(r#"{{"targets": {{"all": true}}, "request": {{"uri": "/", "bodyBase64": "{over}"}}}}"#);
    for route in ["/v1/requests", "/v1/tasks"] {
        admin.call("POST", route, &call).refuses(413, "at most 8 MiB");
    }
}

#[test]
fn an_answer_of_64_mib_arrives_whole_and_a_plain_link_carries_31() {
    let server = content_server();
    let Fleet { root, .. } = &Fleet::start(&server, &[]);
    for (cluster, kind, length) in [
        ("site", "binary", 64 * MIB),
        ("cloud", "text", 64 * MIB),
        ("plain", "text", 31 * MIB),
        ("shimmed", "text", 31 * MIB),
    ] {
        let asked = root.cli(&["request", "-c", cluster, "--timeout", "10m", &format!("/{kind}/{length}")]);
        assert!(asked.bytes == content(kind, length), "{} bytes from {cluster}: {}", asked.bytes.len(), asked.stderr);
    }
    for (clusters, length, limit) in [(NATIVE, 64 * MIB, "limit of 64.0 MiB"), (PLAIN, 31 * MIB, "31 MiB")] {
        let results = root.request(&["-c", clusters, "--timeout", "10m", &format!("/text/{}", length + 1)]);
        assert_each(&results, clusters, |result| result["code"] == 502 && says(result, limit));
    }
}

#[test]
fn the_gateway_and_forwards_carry_more_than_any_request() {
    const LENGTH: usize = 65 * MIB;
    let server = content_server();
    let Fleet { root, .. } = &Fleet::start(&server, &["--expose", &format!("web={server}")]);
    let (admin, (_forward, address)) = (Credentials::admin(root), forward(root, "site", "web"));
    let (bytes, download) = (content("text", LENGTH), format!("/text/{LENGTH}"));
    let (file, expected) = (write(root, "upload", &bytes), sum(&bytes));
    let through = |way: &str, path: &str| match way {
        "forward" => {
            let mut curl = tool("curl");
            curl.args(["-sS", &format!("http://{address}{path}")]);
            curl
        }
        cluster => admin.curl("PUT", &format!("/clusters/{cluster}{path}")),
    };
    for way in ["site", "forward"] {
        assert!(run(&mut through(way, &download)).bytes == bytes, "{way}");
        assert_eq!(run(through(way, "/sum").args(["-H", "Expect:", "-T", &file])).ok(), expected, "{way}");
    }
    // A plain link has no streams, so there the limits of a request hold.
    for cluster in PLAIN.split(',') {
        let upload = |body: &[u8]| {
            let mut curl = through(cluster, "/sum");
            run_with_input(curl.args(["-H", "Content-Type: application/json", "--data-binary", "@-"]), body).ok()
        };
        assert_eq!(upload(&bytes[..BODY]), sum(&bytes[..BODY]), "{cluster}");
        let refusal = upload(&bytes[..=BODY]);
        assert!(refusal.contains("at most 8 MiB"), "{cluster}: {refusal}");
    }
}

#[test]
fn a_task_keeps_1_mib_of_each_answer_and_its_page_shows_256_kib() {
    let server = content_server();
    let Fleet { root, .. } = &Fleet::start(&server, &[]);
    let mut id = String::new();
    for (clusters, kind, length) in [(EVERY, "binary", MIB), ("site", "escaped", MIB), (EVERY, "text", MIB + 1)] {
        id = root.cli(&["request", "--queue", "-c", clusters, "--timeout", "10m", &format!("/{kind}/{length}")]).ok();
        let kept = content(kind, MIB);
        let is_kept = |result: &Value| body_of(result) == kept && result["truncated"] == (length > MIB);
        assert_each(&task_results(root, &id), clusters, is_kept);
    }

    let browser = Credentials::none(root);
    let session = sign_in(&browser, &root.cli(&["ui", "--no-open"]).ok()).unwrap();
    let shown = run(browser.curl("GET", &format!("/ui/tasks/{id}/site")).args(session)).json();
    assert_each(&[shown], "site", |shown| body_of(shown) == content("text", 256 * KIB) && shown["truncated"] == true);
}

#[test]
fn an_action_keeps_80_kib_of_each_output_whether_or_not_it_is_queued() {
    let root = Controller::root(&[]);
    let _site = root.join("site", &root, &["--action", "echo=sh -c '{ tee /dev/fd/3 | cat >&2; } 3>&1'"]);
    for (length, gap) in [(80 * KIB, ""), (80 * KIB + 7, "\n[7 bytes left out]\n")] {
        let output = String::from_utf8(content("escaped", length)).unwrap();
        let kept = format!("{}{gap}{}", &output[..16 * KIB], &output[length - 64 * KIB..]);
        let act = ["action", "run", "echo", "-c", "site", "--body", &write(&root, "input", &output)];
        let queued = task_results(&root, &root.cli(&[&act[..], &["--queue"]].concat()).ok());
        for ran in [root.json(&act), serde_json::from_slice(&body_of(&queued[0])).unwrap()] {
            assert!(ran["stdout"] == kept && ran["stderr"] == kept, "{length}");
            assert_eq!(ran["truncated"], json!(!gap.is_empty()));
        }
    }
}
