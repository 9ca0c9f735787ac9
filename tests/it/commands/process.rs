//! Starting, watching and stopping a controller, and what every command has in common.

use std::{net::SocketAddr, process::Stdio};

use rustix::process::Signal;
use serde_json::Value;

use super::words;
use crate::support::*;

#[test]
fn some_commands_need_no_root() {
    let version = run(binary().args(words("version -o json"))).json();
    assert_eq!((&version["version"], &version["wireVersions"]), (&env!("CARGO_PKG_VERSION").into(), &[1].into()));
    assert!(run(binary().arg("version")).ok().contains(version["commit"].as_str().unwrap()));

    let script = run(binary().args(["completions", "bash"])).ok();
    let ask = "COMP_WORDS=(clustercontroller task re); COMP_CWORD=2; _clustercontroller clustercontroller re task";
    let completed = run_with_input(&mut tool("bash"), format!("{script}\n{ask}; echo $COMPREPLY").as_bytes());
    assert_eq!(completed.ok(), "retry");
}

#[test]
fn a_wrong_call_exits_2_and_repeats_no_secret() {
    let token = "cc1.0123456789ab.c2VjcmV0c2VjcmV0";
    for (arguments, cause) in [
        (format!("-p parent -token {token}"), "error"),
        (format!("-p parent {token}"), "error"),
        (format!("-p parent --token {token}"), "cut short or mistyped"),
        (format!("-p parent --heartbeat {token}"), "not a duration"),
        ("-p wss://user:c2VjcmV0@host:x".to_owned(), "--parent-cluster"),
        ("--config /missing.toml".to_owned(), "cannot read /missing.toml"),
        ("-k /missing.yaml".to_owned(), "/missing.yaml"),
        ("request /".to_owned(), "give -c LIST, -l LABELS or --all"),
        ("request --all -c a /".to_owned(), "cannot be used with"),
        ("request -c /a /".to_owned(), "no closing slash"),
        ("request --all -H Bearer-c2VjcmV0 /".to_owned(), "header 1 is malformed"),
        ("request --all --body /dev/zero /".to_owned(), "at most 8 MiB"),
        ("request --all --ttl 1h /".to_owned(), "--queue"),
        ("cluster label a tier".to_owned(), "KEY=VALUE"),
        ("token create --replace".to_owned(), "--name"),
        ("--data-dir /x tree".to_owned(), "options go after the command"),
        ("task get ../users".to_owned(), "not a task id"),
    ] {
        let refused = run(binary().args(words(&arguments)));
        assert!(!refused.fails(2, cause).stderr.contains("c2VjcmV0") && refused.stdout.is_empty(), "{refused:?}");
    }
    let help = run(binary().arg("--help").env("CLUSTERCONTROLLER_TOKEN", token)).ok();
    assert!(help.contains("--token") && !help.contains("c2VjcmV0"), "{help}");
}

#[test]
fn a_reader_that_has_left_causes_no_panic() {
    for (arguments, code) in [("version", 1), ("completions zsh", 1), ("--help", 0)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = binary().args(words(arguments)).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        // Another test's fork may hold the reader for a moment, and then the write succeeds.
        assert!([Some(code), Some(0)].contains(&output.status.code()) && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn a_root_on_any_free_ports_says_where_it_listens() {
    let mut root = Controller::new("root");
    let config = root.scratch().join("root.toml");
    std::fs::write(&config, "\u{feff}log-format = 'json'\r\nfailover = 'any'\r\n").unwrap();
    root.args.extend(["--config".to_owned(), config.display().to_string()]);
    for flag in ["--tunnel-listen", "--api-listen", "--metrics-listen"] {
        root.set(flag, "127.0.0.1:0");
    }
    let line: Value = serde_json::from_str(&root.spawn().wait_for_log(r#""listener":"metrics""#)).unwrap();
    let metrics: SocketAddr = line["address"].as_str().unwrap().parse().unwrap();
    eventually("the root to be ready", || http_get(metrics, "/readyz").unwrap().0 == 200);
    assert_eq!(http_get(metrics, "/healthz").unwrap(), (200, "ok\n".to_owned()));
    assert_eq!(http_get(metrics, "/").unwrap().0, 404);
    let _idle: Vec<_> = (0..100).map(|_| std::net::TcpStream::connect(metrics).unwrap()).collect();
    let (_, text) = http_get(metrics, "/metrics").unwrap();
    assert!(text.contains("\nclustercontroller_ready 1\n") && text.ends_with("# EOF\n"), "{text}");
    assert_eq!(root.json(&["cluster", "list"])[0]["name"], "root");

    run(&mut root.command(&[])).fails(1, "in use by another clustercontroller");
    let taken = metrics.to_string();
    Controller::new("root").with(&["--api-listen", &taken]).spawn().finish().fails(1, "give --api-listen another");

    root.signal(Signal::INT);
    let stopped = root.finish();
    assert_eq!((stopped.code, stopped.stdout.as_str()), (0, ""));
    assert!(stopped.stderr.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{stopped:?}");
    assert!(stopped.stderr.contains("line 2: failover is ignored"), "{stopped:?}");
    root.cli(&["tree"]).fails(1, "cannot reach the root");
    let site = ["-n", "a", "-p", &taken];
    run(root.command(&site).env("CLUSTERCONTROLLER_TOKEN", "")).fails(2, "holds a root");
}

#[test]
fn a_clean_stop_tells_the_parent_and_the_children() {
    let root = Controller::root(&[]);
    let mut relay = Controller::new("relay").with(&["-p", &root.tunnel.to_string()]);
    let file = relay.scratch().join("token");
    relay.set("--token-file", file.display());
    relay.spawn().finish().fails(2, "is missing or empty");
    let token = root.token(&[]);
    std::fs::write(&file, format!("# for the relay\r\n{token}\r\n")).unwrap();
    let mut relay = root.admit(relay);
    let site = root.join("site", &relay, &["--failover", "configured"]);

    assert_eq!(relay.terminate().code, 0);
    assert!(!relay.log().contains(&token[20..]));
    assert_eq!(root.wait_offline("relay")["reasonCode"], "shutdown");
    site.wait_for_log("relay was stopped");
    site.wait_unready("");
    assert_eq!(http_get(site.metrics.address(), "/healthz").unwrap().0, 200);

    std::fs::remove_file(&file).unwrap();
    relay.start();
    root.wait_below("site", "relay");
}
