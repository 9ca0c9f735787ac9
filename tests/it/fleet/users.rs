//! What users see, when their streams end, and what the audit trail keeps.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

use super::curl::Credentials;
use crate::support::*;

#[test]
fn no_command_shows_a_user_a_name_outside_their_labels() {
    let root = Controller::root(&[]);
    let relay = root.join("secret-relay", &root, &[]);
    let _shop = root.join("shop", &relay, &["--failover", "configured"]);
    root.cli(&["cluster", "label", "shop", "team=a"]).ok();
    let user = Credentials::user(&root, &["otto", "--role", "operator", "-l", "team=a"]);
    assert_eq!(user.cli(&["cluster", "list", "-o", "json"]).json()[0]["path"], json!(["root", "(hidden)", "shop"]));

    let look = || {
        for command in [
            &["tree"][..],
            &["cluster", "list"],
            &["cluster", "get", "shop"],
            &["request", "--all", "-d", "status", "/"],
            &["request", "-c", "s*", "-d", "api", "/version"],
            &["kubeconfig"],
        ] {
            for format in [&[][..], &["-o", "json"]] {
                let run = user.cli(&[command, format].concat());
                let output = format!("{}{}", run.stdout, run.stderr);
                assert!(output.contains("shop") && !output.contains("secret-relay"), "{run:?}");
            }
        }
    };
    look();
    relay.kill();
    root.wait_offline("shop");
    look();
    let refused = user.cli(&["request", "-c", "shop", "-d", "status", "/", "-o", "json"]).stdout;
    assert!(refused.contains("shop is offline since") && refused.contains("cut off behind (hidden)"), "{refused}");
    root.cli(&["cluster", "remove", "secret-relay"]).ok();
    look();
}

#[test]
fn open_streams_end_with_their_users_rights() {
    let echo = Server::start(|stream| std::io::copy(&mut &stream, &mut &stream).map(drop));
    let root = Controller::root(&[]);
    let _shop = root.join("shop", &root, &["--expose", &format!("echo={echo}")]);
    root.cli(&["cluster", "label", "shop", "team=a"]).ok();
    let echoes = |mut stream: &TcpStream| stream.write_all(b"x").and_then(|()| stream.read_exact(&mut [0]));
    let open = |args: &[&str]| {
        let (user, port) = (Credentials::user(&root, &[args, &["--role", "operator"]].concat()), Port::claim());
        let forward = Process::spawn(&mut user.command(&["forward", "shop", "echo", "--listen", &port.to_string()]));
        let stream = eventually("the forward to listen", || TcpStream::connect(port.address()));
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        echoes(&stream).unwrap();
        (stream, user, forward, port)
    };
    let (expiring, kept) = (open(&["expiring", "--ttl", "15s"]), open(&["kept"]));
    let (removed, renewed, moved) = (open(&["removed"]), open(&["renewed"]), open(&["moved", "-l", "team=a"]));

    root.cli(&["user", "remove", "removed"]).ok();
    root.cli(&["user", "add", "renewed", "--role", "viewer"]).fails(1, "--replace");
    Credentials::user(&root, &["renewed", "--role", "viewer", "--replace"]).cli(&["tree"]).ok();
    root.cli(&["cluster", "label", "shop", "team=b"]).ok();
    for ((stream, user, ..), cause) in
        [(&removed, "was removed"), (&renewed, "new credentials"), (&moved, "no cluster named"), (&expiring, "expired")]
    {
        // Quiet streams end too, so nothing is written.
        let end = (&*stream).read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{cause}: {end:?}");
        user.cli(&["cluster", "get", "shop"]).fails(1, cause);
    }
    echoes(&kept.0).unwrap();
}

#[test]
fn the_audit_trail_keeps_deeds_and_refusals_across_a_restart_and_no_secret() {
    let (service, mut root) = (Service::echo(), Controller::root(&[]));
    let _shop = root.join("shop", &root, &["--expose", &format!("till={service}")]);
    let operator = Credentials::user(&root, &["otto", "--role", "operator"]);
    let put = ["request", "--all", "-d", "till", "-X", "PUT", "-H", "Key: hush", "--body", "-", "/price?key=hush"];
    run_with_input(&mut operator.command(&put), b"hush").ok();
    operator.cli(&["cluster", "list"]).ok();
    operator.cli(&["cluster", "remove", "shop"]).fails(1, "needs the admin role");
    operator.call("POST", "/v1/requests", r#"{"targets":"hush"}"#).refuses(400, "not the JSON");
    Credentials::none(&root).call("GET", "/v1/users", "").refuses(401, "no client certificate");
    let token = root.token(&[]);
    Credentials::admin(&root).call("DELETE", &format!("/v1/tokens/{token}"), "").refuses(404, "no token");

    let log = root.terminate().stderr;
    root.start();
    root.wait_ready();
    let brief = |entry: &Value| json!([entry["action"], entry["clusters"], entry["detail"], entry["code"]]);
    let entries = root.json(&["audit", "--user", "otto"]);
    assert_eq!(
        Vec::from_iter(entries.as_array().unwrap().iter().map(brief)),
        [
            json!(["request", ["shop"], "till PUT /price", 200]),
            json!(["cluster.remove", ["shop"], "DELETE /v1/clusters/shop", 403]),
            json!(["request", [], "POST /v1/requests", 400]),
        ]
    );
    assert_eq!(entries[0]["outcome"], "1 succeeded");
    assert_eq!(root.json(&["audit", "-c", "shop", "--limit", "1"])[0], entries[1]);
    for trail in [log, root.cli(&["audit"]).ok(), root.json(&["audit"]).to_string()] {
        for kept in ["till PUT /price", "1 succeeded", "needs the admin role", "no client certificate", "otto --role"] {
            assert!(trail.contains(kept), "{kept:?} is not in {trail}");
        }
        assert!(!trail.contains("hush") && !trail.contains(token.rsplit('.').next().unwrap()), "{trail}");
    }
}
