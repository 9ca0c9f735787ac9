//! The operator API as curl meets it.

use std::{io::Write, net::TcpStream};

use serde_json::{Value, json};

use super::curl::Credentials;
use crate::support::*;

#[test]
fn every_wrong_call_gets_one_error_that_names_its_cause() {
    let root = Controller::root(&[]);
    let admin = Credentials::admin(&root);
    let request = |targets: Value, request: Value| json!({ "targets": targets, "request": request }).to_string();
    let to = |targets| request(targets, json!({ "uri": "/" }));
    let of = |spec| request(json!({ "clusters": "root" }), spec);
    let paced = |field: &str, value: Value| {
        json!({ "targets": { "clusters": "root" }, "request": { "uri": "/" }, field: value }).to_string()
    };
    for (body, code, cause) in [
        ("{".to_owned(), 400, "EOF"),
        ("[".repeat(100_000), 400, "not the JSON"),
        (to(json!({})), 400, "no cluster is named"),
        (to(json!({ "all": true, "labels": "a" })), 400, "cannot be narrowed"),
        (to(json!({ "cluster": "a" })), 400, "unknown field `cluster`"),
        (to(json!({ "clusters": "" })), 400, "is empty"),
        (to(json!({ "labels": "" })), 400, "not a label selector"),
        (to(json!({ "clusters": "/(/" })), 400, "unclosed group"),
        (to(json!({ "clusters": "root,nobody" })), 404, "no cluster named nobody"),
        (to(json!({ "clusters": "*" })), 404, "match no cluster"),
        (to(json!({ "all": true })), 404, "match no cluster"),
        (of(json!({ "uri": "http://elsewhere/" })), 400, "one slash"),
        (of(json!({ "uri": "/", "method": "G T" })), 400, "not a method"),
        (of(json!({ "uri": "/", "headers": { "a": ["b\r\nc: d"] } })), 400, "header \"a\""),
        (of(json!({ "uri": "/", "headers": { "a".repeat(60_000): vec![""; 100_000] } })), 413, "64 KiB"),
        (of(json!({ "uri": "/", "bodyBase64": "!" })), 400, "not base64"),
        (of(json!({ "uri": "/", "body": "x".repeat((8 << 20) + 1) })), 413, "at most 8 MiB"),
        (paced("timeout", json!("soon")), 400, "not a duration"),
        (paced("timeout", json!("500000y")), 400, "at most 24h"),
        (paced("concurrency", json!(0)), 400, "1 or more"),
    ] {
        admin.call("POST", "/v1/requests", &body).refuses(code, cause);
    }
    for (method, path, body, code, cause) in [
        ("GET", "/v2/clusters", "", 404, "no such route"),
        ("PUT", "/v1/tokens", "", 405, "POST, GET"),
        ("GET", "/v1/clusters?label=a", "", 400, "unknown field `label`"),
        ("GET", "/v1/clusters/a%1bb", "", 400, "\"a\\u{1b}b\" is not a cluster name"),
        ("GET", "/v1/clusters/%ff", "", 400, "UTF-8"),
        ("DELETE", "/v1/clusters/root", "", 400, "cannot be removed"),
        ("PATCH", "/v1/clusters/nobody", "{}", 404, "no cluster named"),
        ("POST", "/v1/tokens", r#"{"name":"root"}"#, 400, "root's own"),
        ("POST", "/v1/tokens", r#"{"replace":true}"#, 400, "give it a name"),
        ("POST", "/v1/tokens", r#"{"uses":0}"#, 400, "0 uses"),
        ("POST", "/v1/tokens", r#"{"labels":{"a b":"c"}}"#, 400, "not a label key"),
        ("POST", "/v1/users", r#"{"name":"admin","role":"viewer"}"#, 400, "built-in"),
        ("POST", "/v1/users", r#"{"name":"a\"\n","role":"viewer"}"#, 400, "not a user name"),
        ("POST", "/v1/users", r#"{"name":"a","role":"admin","labels":"a"}"#, 400, "operator role"),
        ("POST", "/v1/users", r#"{"name":"a","role":"viewer","labels":""}"#, 400, "not a label selector"),
    ] {
        admin.call(method, path, body).refuses(code, cause);
    }
    assert_eq!(admin.call("GET", "/v1/tokens", "").json(), json!([]));
    assert_eq!(admin.call("GET", "/v1/users", "").json(), json!([]));

    let saved_on_windows = admin.call("POST", "/v1/tokens", "\u{feff}{\r\n \"ttl\": \"500000y\"\r\n}\r\n").json();
    assert_eq!(saved_on_windows["expires"], "9999-12-31T23:59:59.999Z");
}

#[test]
fn strangers_are_told_why_and_cannot_keep_an_admin_out() {
    let (root, other) = (Controller::root(&[]), Controller::root(&[]));
    Credentials::none(&root).call("GET", "/v1/clusters", "").refuses(401, "no client certificate");
    Credentials::admin(&other).against(&root).call("GET", "/v1/clusters", "").refuses(401, "not from this fleet");
    let (code, body) = http_get(root.api.address(), "/v1/clusters").unwrap();
    assert!(code == 400 && body.contains("use https://"), "{code} {body}");

    // Each is stuck at the start of a handshake.
    let stall = |_| TcpStream::connect(root.api.address()).and_then(|mut it| it.write_all(&[22, 3, 1]).map(|()| it));
    let _stalled: Vec<_> = (0..600).map(stall).collect::<Result<_, _>>().unwrap();
    let served = Credentials::admin(&root).call("GET", "/v1/openapi.json", "").json();
    assert_eq!(served, serde_json::from_str::<Value>(include_str!("../../../docs/openapi.json")).unwrap());
}
