//! Limits on calls, users and settings, at their edge and far past it, in processes whose memory is capped.

use std::{fs, io::Write};

use serde_json::{Value, json};

use super::tools::{KIB, MIB, kubeconfig};
use crate::{fleet::curl::Credentials, support::*};

/// A process that needs more ends at once. The operator's commands of a root get the same cap.
fn capped(mut controller: Controller) -> Controller {
    controller.wrapper = vec!["prlimit".into(), format!("--data={}", 512 * MIB)];
    // Each thread's stack counts.
    controller.env("TOKIO_WORKER_THREADS", "2")
}

#[test]
fn a_call_at_a_limit_is_served_and_one_far_past_it_is_refused_by_name() {
    let web = Service::start(|request, stream| {
        let length = request.uri.strip_prefix("/header/").map_or(0, |length| length.parse().unwrap());
        write!(stream, "HTTP/1.1 200 \r\nA: {}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", "x".repeat(length))
    });
    let root = capped(Controller::new("root")).started();
    root.wait_ready();
    let site = Controller::site("site", &root.tunnel, &root.token(&[])).with(&["--expose", &format!("web={web}")]);
    let (_site, admin) = (root.admit(capped(site)), Credentials::admin(&root));

    let ask = |targets: Value, uri: &str| json!({"targets": targets, "request": {"destination": "web", "uri": uri}});
    let site = |uri: &str| ask(json!({"clusters": "site"}), uri);
    let with = |field: &str, value: String| {
        let mut call = site("/");
        call[field] = value.into();
        call.to_string()
    };
    let headers = |count| {
        site("/")
            .to_string()
            .replace("\"uri\"", &format!(r#""headers":{{"a":[{}""]}},"uri""#, "\"\",".repeat(count - 1)))
    };
    let import = |length: usize| {
        let config = kubeconfig(json!({"server": format!("http://{web}")}));
        json!({"name": "cloud", "kubeconfig": format!("{config}\n#{}", "x".repeat(length))}).to_string()
    };
    let values = |count: usize| format!(r#"{{"labels": {{{}"a": ""}}}}"#, r#""a": "", "#.repeat(count - 1));
    type Row<'a> = (&'a str, &'a dyn Fn(usize) -> String, usize, &'a [usize], &'a str);
    let rows: &[Row] = &[
        ("tokens", &|n| json!({"name": "a".repeat(n)}).to_string(), 253, &[254, MIB], "253 characters"),
        ("tokens", &|n| format!("{{}}{}", " ".repeat(n - 2)), 64 * MIB, &[64 * MIB + 1], "64 MiB"),
        (
            "users",
            &|n| json!({"name": "u", "role": "viewer", "labels": "a,".repeat(n / 2 - 1) + "aa"}).to_string(),
            4 * KIB,
            &[MIB],
            "4096 bytes",
        ),
        ("tokens", &values, 200_000, &[200_001], "200000 values"),
        ("clusters", &import, 511 * KIB, &[512 * KIB, 8 * MIB], "512 KiB"),
        ("requests", &headers, 256, &[257, 100_000], "256 headers"),
        ("requests", &headers, 1, &[20 * MIB], "200000 values"),
        ("requests", &|n| site(&"/a".repeat(n / 2)).to_string(), 63 * KIB, &[64 * KIB, 8 * MIB], "64 KiB"),
        ("requests", &|n| site(&format!("/header/{n}")).to_string(), 14 * KIB, &[16 * KIB, 100 * KIB], "15 KiB"),
        (
            "requests",
            &|n| ask(json!({"labels": "!a,".repeat(n / 3) + "!a"}), "/").to_string(),
            63 * KIB,
            &[30 * MIB],
            "64 KiB",
        ),
        (
            "requests",
            &|n| ask(json!({"clusters": format!("/site|{}/", "a".repeat(n))}), "/").to_string(),
            15 * KIB,
            &[8 * MIB],
            "16 KiB",
        ),
        ("requests", &|n| with("timeout", format!("{n}h")), 24, &[25, 1 << 40], "24h"),
        ("tasks", &|n| with("ttl", format!("{n}d")), 365, &[366, 1 << 30], "365d"),
    ];
    for (route, body, most, past, limit) in rows {
        let call = |size| admin.call("POST", &format!("/v1/{route}"), &body(size));
        let served = call(*most);
        let first: Value = serde_json::from_str(served.body.lines().next().unwrap()).unwrap();
        assert!(served.code == 200 && first["error"].is_null(), "at {limit}: {served:?}");
        for size in *past {
            let refused = call(*size);
            assert!(refused.json()["error"].to_string().contains(limit), "{size} is past {limit}: {refused:?}");
        }
        if *route == "clusters" {
            root.cli(&["cluster", "remove", "cloud"]).ok();
        }
    }
    root.wait_answers("site");
}

#[test]
fn a_user_holds_up_to_their_share_and_the_calls_past_it_are_refused_by_name() {
    const PAST: usize = 32;
    let (service, gate) = Service::gated();
    let root = capped(Controller::new("root").with(&["--expose", &format!("work={service}")])).started();
    root.wait_ready();
    let tls = root.admin_tls();
    // Starts more calls than the limit allows, and gives those that were not refused.
    let crowd = |most: usize, what: &str, call: &str| {
        let start = |_| {
            let mut wire = Wire::connect(&root, &tls);
            wire.send(call);
            wire
        };
        let mut wires = Vec::from_iter((0..most + PAST).map(start));
        eventually(what, || {
            wires.retain_mut(|wire| !wire.has_heard(format!("admin has {most} {what}")));
            if wires.len() == most { Ok(()) } else { Err(wires.len()) }
        });
        wires
    };
    let post = |route: &str, length: usize, start: &str| {
        format!("POST /v1/{route} HTTP/1.1\r\nHost: root\r\nContent-Length: {length}\r\n\r\n{start}")
    };

    let held = gate.lock();
    let ask = r#"{"targets": {"clusters": "root"}, "request": {"destination": "work", "uri": "/"}, "timeout": "10m"}"#;
    let running = crowd(256, "requests running", &post("requests", ask.len(), ask));
    drop(held);
    running.into_iter().for_each(|mut wire| wire.wait_for(br#""code":200"#));

    // The last of these bytes may still be on their way when the next upload begins, so either can be the one refused.
    let start = " ".repeat(32 * MIB + 16 * KIB + 1);
    let mut uploads = [(); 2].map(|()| Wire::connect(&root, &tls));
    uploads.iter_mut().for_each(|wire| wire.send(post("tokens", start.len() + 2, &start)));
    let refusal = "admin has 64.0 MiB of uploads under way";
    let refused = eventually(refusal, || uploads.iter_mut().position(|wire| wire.has_heard(refusal)));
    root.token(&[]);
    uploads[1 - refused].send("{}");
    uploads[1 - refused].wait_for(b"HTTP/1.1 200");

    let forward = "GET /v1/clusters/root/forward?target=work HTTP/1.1\r\nHost: root\r\n\
                   Connection: Upgrade\r\nUpgrade: clustercontroller-link\r\n\r\n";
    crowd(256, "forwards running", forward).into_iter().for_each(|mut wire| wire.wait_for(b"HTTP/1.1 101"));
}

#[test]
fn a_setting_at_a_limit_is_taken_and_one_far_past_it_is_refused_by_name() {
    let root = Controller::root(&[]);
    let (token, mut site) = (root.token(&[]), capped(Controller::new("site").with(&["-p", &root.tunnel.to_string()])));
    let full = |name: &str, start: &str| {
        let path = root.scratch().join(name);
        fs::write(&path, format!("{start}\n{}", "#".repeat(MIB - start.len() - 1))).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let names = |count| Vec::from_iter((0..count).map(|number| format!("n{number}"))).join(",");
    for (flag, most, past, limit) in [
        ("--token-file", full("token", &token), "/dev/zero", "1 MiB"),
        ("--config", full("config", ""), "/dev/zero", "1 MiB"),
        ("--heartbeat", "100ms".into(), "1ms", "between 100ms and 1h"),
        ("--heartbeat", "1h".into(), "1000h", "between 100ms and 1h"),
        ("--inventory-namespaces", names(32), &names(10_000), "at most 32"),
    ] {
        site.set(flag, past);
        run(&mut site.command(&["doctor"])).fails(2, limit);
        site.set(flag, most);
        run(&mut site.command(&["doctor"])).ok();
    }
    let admin = fs::read_to_string(root.data_dir().join("admin.kubeconfig")).unwrap();
    site.cli(&["tree", "--credentials", &full("admin", &admin)]).ok();
    site.cli(&["tree", "--credentials", "/dev/zero"]).fails(1, "1 MiB");
}

#[test]
fn each_command_takes_its_longest_time() {
    let root = Controller::root(&["--action", "nothing=true"]);
    let failed = root.cli(&["request", "--queue", "-c", "root", "-d", "none", "/"]).ok();
    root.cli(&["task", "wait", &failed]).fails(1, "");
    for (command, most, past) in [
        ("request -c root -d status / --timeout", "24h", "24h1s"),
        ("request -c root -d status / --queue --timeout", "24h", "24h1s"),
        ("request -c root -d status / --queue --ttl", "365d", "365d1s"),
        ("action run nothing -c root --timeout", "23h", "23h1s"),
        ("action run nothing -c root --queue --timeout", "23h", "23h1s"),
        ("action run nothing -c root --queue --ttl", "365d", "365d1s"),
        (&format!("task retry {failed} --ttl"), "365d", "365d1s"),
    ] {
        let with = |time| root.cli(&Vec::from_iter(command.split(' ').chain([time])));
        with(past).fails(2, &format!("at most {most}"));
        with(most).ok();
    }
}
