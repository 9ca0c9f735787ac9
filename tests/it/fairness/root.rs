//! One user fills the root's memory for answers, its windows or its audit trail.

use std::{
    io::{Read, Write},
    path::Path,
    sync::{Arc, Mutex},
};

use serde_json::json;

use super::{call, hold, results};
use crate::{fleet::curl::Credentials, limits::tools::*, support::*};

/// Whether the root has a file open in its data folder that has no name.
fn has_spilled(root: &Controller) -> bool {
    let files = std::fs::read_dir(format!("/proc/{}/fd", root.pid())).unwrap().flatten();
    let mut targets = files.flat_map(|file| file.path().read_link());
    targets.any(|path| path.starts_with(root.data_dir()) && path.to_string_lossy().ends_with("(deleted)"))
}

#[test]
fn twelve_slow_answers_of_8_mib_hold_up_no_other_and_what_spills_to_disk_arrives_whole() {
    let (gate, body) = (Arc::new(Mutex::new(())), content("binary", 8 * MIB));
    let (held, waiting, sent) = (gate.lock(), gate.clone(), body.clone());
    let server = server(move |request, stream| {
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", sent.len())?;
        stream.write_all(&sent[..7 * MIB])?;
        drop((request.uri == "/slow").then(|| waiting.lock()));
        stream.write_all(&sent[7 * MIB..])
    });
    let root = Controller::root(&[]);
    let config = write(&root, "api.kubeconfig", kubeconfig(json!({"server": format!("http://{server}")})));
    let _site = root.join("site", &root, &["-k", &config, "--inventory=none"]);

    let slow = hold(&root, ["vera", "viewer"], 12, &call("site", "api", "GET", "/slow"));
    eventually("the answers to outgrow the user's memory", || has_spilled(&root));
    for user in [Credentials::admin(&root), Credentials::user(&root, &["viktor", "--role", "viewer"])] {
        assert_each(&results(&user, &call("site", "api", "GET", "/fast")), "site", |it| body_of(it) == body);
    }
    drop(held);
    for mut wire in slow {
        assert!(body_of(&serde_json::from_str(&wire.reply().1).unwrap()) == body);
    }
    eventually("the disk to be freed", || !has_spilled(&root));
}

#[test]
fn stalled_downloads_fill_only_their_users_share_of_the_windows() {
    raise_open_files();
    let source = Server::start(|mut stream| {
        socket2::SockRef::from(&stream).set_send_buffer_size(8192)?;
        loop {
            stream.write_all(&[b'x'; 8192])?;
        }
    });
    let (root, exposed) = (Controller::root(&[]), format!("--expose=source={source}"));
    let sites = Vec::from_iter((0..8).map(|number| root.join(&format!("shop-{number}"), &root, &[&exposed])));
    let [olga, otto] = ["olga", "otto"].map(|name| {
        Wire::tls(Path::new(&write(&root, name, root.cli(&["user", "add", name, "--role", "operator"]).ok())))
    });
    let stall = |tls, site: &Controller| {
        let mut wire = Wire::forward(&root, tls, &site.name, "source");
        wire.read_exact(&mut [0; 8 * KIB]).unwrap();
        wire
    };
    let share = (100 * MIB) as f64;
    let _stalled = Vec::from_iter(sites.iter().flat_map(|site| [site; 130]).map(|site| stall(&olga, site)));
    eventually("the share to be full", || root.metric("window_bytes") >= share);

    let mut other = stall(&otto, &sites[0]);
    // A link keeps its windows small for a while after a stream opens, however much is read meanwhile.
    let windows = eventually("the other user's window to grow", || {
        other.skip(8 * MIB);
        let windows = root.metric("window_bytes") as usize;
        if windows >= 100 * MIB + 100 * KIB { Ok(windows) } else { Err(windows) }
    });
    assert!(windows < 110 * MIB, "one user has more than a share: {windows}");
}

#[test]
fn a_flood_of_refused_calls_leaves_the_entries_of_other_users_in_the_audit_trail() {
    let mut root = Controller::root(&[]);
    let tls = Wire::tls(Path::new(&write(&root, "vera", root.cli(&["user", "add", "vera", "--role", "viewer"]).ok())));
    let mut wire = Wire::connect(&root, &tls);
    for _ in 0..10_100 {
        wire.post("/v1/tokens", "{}");
        assert_eq!(wire.reply().0, 403);
    }
    for _ in ["before a restart", "after it"] {
        let entries = Credentials::admin(&root).call("GET", "/v1/audit?limit=20000", "").json();
        let entries = entries.as_array().unwrap();
        assert_eq!(
            (entries.len(), &entries[0]["user"], &entries[0]["action"]),
            (10_000, &json!("admin"), &json!("user.add"))
        );
        root.terminate().ok();
        root.start();
        root.wait_ready();
    }
}
