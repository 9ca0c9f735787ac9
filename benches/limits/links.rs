//! What all the links of a process share.

use std::io::Write;

use serde_json::{Value, json};
use socket2::SockRef;

use crate::{
    root::{MIB, Root, timed},
    support::{Controller, Lab, Process, Server, Wire},
    swarm,
};

const ONLINE: &str = "clusters{state=\"online\"}";

/// Sites that are paused, below a root that will not notice for an hour.
fn silent_sites(root: &mut Root, count: usize) -> Vec<Process> {
    root.start_ready(&["--heartbeat", "1h"]);
    let sites = swarm::start(root, &root.tunnel, count, 0);
    root.wait_count(ONLINE, count);
    // Each is asked for its inventory as it attaches.
    root.wait_count("cluster_states{state=\"linked\"}", count + 1);
    root.wait_count("owed_answers", 0);
    sites.iter().for_each(Process::pause);
    sites
}

fn request(targets: Value, body: &str) -> String {
    let request = json!({"destination": "status", "uri": "/", "body": body});
    json!({"targets": targets, "request": request, "timeout": "24h"}).to_string()
}

pub fn requests(root: &mut Root) -> String {
    const CALLS: usize = 200;
    let (sites, tls, body) = (silent_sites(root, CALLS), root.admin_tls(), "x".repeat(8 * MIB - 1024));
    let ask = |number| {
        let mut wire = Wire::connect(root, &tls);
        wire.post("/v1/requests", &request(json!({"clusters": swarm::shop(number)}), &body));
        wire.wait_for(b"HTTP/1.1 200");
        wire
    };
    let mut held = Vec::from_iter((0..32).map(ask));
    root.wait_count("owed_answers", held.len());
    let refused = timed(|| (held.len()..CALLS).for_each(|number| ask(number).wait_for(b"holds 256 MiB of requests")));
    sites.iter().for_each(Process::resume);
    held.iter_mut().for_each(|wire| wire.wait_for(b"\"outcome\":\"answered\""));
    format!("32 of 8 MiB wait for paused sites and are then answered; {} more refused in {refused}", CALLS - 32)
}

pub fn owed(root: &mut Root) -> String {
    const CLUSTERS: usize = 1000;
    const EACH: usize = 250;
    let (sites, call) = (silent_sites(root, CLUSTERS), request(json!({"all": true}), ""));
    let crowd = |user: usize| {
        let path = root.scratch().join("user");
        std::fs::write(&path, root.cli(&["user", "add", &format!("user-{user}"), "--role", "viewer"]).ok()).unwrap();
        let tls = Wire::tls(&path);
        let ask = |_| {
            let mut wire = Wire::connect(root, &tls);
            wire.post("/v1/requests", &call);
            wire
        };
        Vec::from_iter((0..EACH).map(ask))
    };
    let held = Vec::from_iter((0..8).flat_map(crowd));
    root.wait_count("owed_answers", 2_000_000);
    let is_refused = |mut wire: Wire| assert_eq!(wire.reply().1.matches("limit of 2000000 answers").count(), CLUSTERS);
    let refused = timed(|| (8..16).flat_map(crowd).for_each(is_refused));
    let cancelled = timed(|| {
        drop(held);
        root.wait_count("owed_answers", 0);
    });
    sites.iter().for_each(Process::resume);
    root.cli(&["request", "--all", "-d", "status", "/"]).ok();
    format!("2000 requests wait for 1000 paused sites, as many refused in {refused}; all cancelled in {cancelled}")
}

pub fn windows(root: &mut Root) -> String {
    const SITES: usize = 30;
    const STREAMS: usize = 120;
    root.start_ready(&[]);
    let source = Server::start(|mut stream| {
        // All these sockets share one kernel, and its memory for them.
        SockRef::from(&stream).set_send_buffer_size(8192)?;
        loop {
            stream.write_all(&[b'x'; 8192])?;
        }
    });
    let (exposed, tls) = (format!("--expose=source={source}"), root.admin_tls());
    let sites = Vec::from_iter((0..SITES).map(|number| root.join(&swarm::shop(number), root, &[&exposed])));
    let open = |site: &Controller| {
        let mut wire = Wire::connect(root, &tls);
        wire.send(format!(
            "GET /v1/clusters/{}/forward?target=source HTTP/1.1\r\nHost: root\r\nConnection: Upgrade\r\n\
             Upgrade: clustercontroller-forward\r\n\r\n",
            site.name
        ));
        wire.skip(1024);
        wire
    };
    let stalled = Vec::from_iter(sites.iter().flat_map(|site| [site; STREAMS]).map(open));
    root.wait_count("window_bytes", 256 * MIB);
    let last = timed(|| open(&sites[0]).skip(MIB));
    root.wait_answers("shop-*");
    assert!(root.metric("window_bytes") > (255 * MIB) as f64, "the stalled streams ended early");
    drop(stalled);
    root.wait_count("window_bytes", 0);
    format!("{} readers of {SITES} sites stop; one more gets 1 MiB in {last}, and all sites answer", SITES * STREAMS)
}

pub fn carried(follower: &mut Root) -> String {
    const MOST: usize = 8192;
    let lab = Lab::start();
    let flags = ["-e", "-k", lab.kubeconfig(), "--follower-mode", "proxy"];
    let leader = Controller::root(&flags);
    follower.start_ready(&flags);
    let _sites = swarm::start(&leader, &follower.tunnel, 2 * MOST, 0);
    follower.wait("the limit to be reached", || leader.metric(ONLINE) == MOST as f64);
    follower.wait_for_log("carries its limit of 8192 links");
    let answers = leader.request(&["--all", "-d", "status", "/"]);
    assert_eq!(answers.iter().filter(|result| result["code"] == 200).count(), MOST);
    format!("of {} sites that dial a follower, {MOST} attach and answer", 2 * MOST)
}
