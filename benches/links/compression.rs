//! What a list of pods and a watch of their changes cost a site's link beside `ssh -C`, and its memory.

mod pods;
mod ssh;

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpStream},
    process::Command,
};

use self::{
    pods::{PATH, Pods},
    ssh::Ssh,
};
use crate::{report::Row, support::*};

const WATCHES: usize = 500;
/// As many as fill the history of each watch.
const EVENTS: usize = 8;

/// One way for kubectl to reach the API server, with a tap on the link that would be metered.
struct Way<'a> {
    name: &'static str,
    link: &'a Tap,
    kubectl: Box<dyn Fn() -> Command + 'a>,
}

impl Way<'_> {
    fn list_bytes(&self) -> u64 {
        let list = || run((self.kubectl)().args(["get", "pods", "-o", "json"])).json();
        // The first call also asks what the cluster serves, which kubectl then keeps.
        list();
        let before = self.link.bytes();
        assert_eq!(list()["items"].as_array().unwrap().len(), pods::COUNT);
        self.link.bytes() - before
    }
}

/// Starts `kubectl proxy`, which serves the API in plain HTTP.
fn proxy(mut kubectl: Command) -> (Process, SocketAddr) {
    let process = Process::spawn(kubectl.args(["proxy", "--port=0"]));
    let address = process.wait_for_stdout("Starting to serve").rsplit(' ').next().unwrap().parse().unwrap();
    (process, address)
}

fn share(bytes: u64, of: u64) -> String {
    format!("{:.1} of {:.0} kB, 1/{:.1}", bytes as f64 / 1e3, of as f64 / 1e3, of as f64 / bytes as f64)
}

pub fn measure() -> Vec<Row> {
    let (lab, root) = (&Lab::start(), Controller::root(&[]));
    let kubectl = |options: &[&str]| {
        let options = Vec::from_iter(options.iter().map(|option| option.to_string()));
        Box::new(move || {
            let mut kubectl = lab.program("kubectl");
            kubectl.args(&options);
            kubectl
        })
    };
    let (_proxy, api) = proxy(kubectl(&["--kubeconfig", lab.kubeconfig(), "--disable-compression"])());
    let mut pods = Pods::create(api);

    let flags = ["-k", lab.kubeconfig(), "--inventory", "none", "--failover", "configured"];
    let relay = root.join_relay("relay", &root, &[]);
    let [(direct_link, site), (relayed_link, _site)] =
        [("direct", &root), ("relayed", &relay)].map(|(name, parent)| {
            let link = Tap::start(&parent.tunnel);
            let site = root.admit(Controller::site(name, &link, &root.token(&[])).with(&flags));
            (link, site)
        });
    let gateway = |cluster: &str| {
        let kubeconfig = root.scratch().join(cluster);
        std::fs::write(&kubeconfig, root.cli(&["kubeconfig", "-c", cluster, "--no-prefix"]).ok()).unwrap();
        kubectl(&["--kubeconfig", kubeconfig.to_str().unwrap()])
    };
    // TLS hides the bytes from ssh, so it does best with plain HTTP that the API server has not compressed.
    let (ssh_tls, ssh_plain) = (Ssh::forward_to(lab.address()), Ssh::forward_to(api));
    let ways = [
        Way { name: "a child of the root", link: &direct_link, kubectl: gateway("direct") },
        Way { name: "below a relay", link: &relayed_link, kubectl: gateway("relayed") },
        Way {
            name: "`ssh -C` to the API server",
            link: &ssh_tls.link,
            kubectl: kubectl(&["--kubeconfig", &lab.kubeconfig_via(&ssh_tls.port)]),
        },
        Way {
            name: "`ssh -C` to `kubectl proxy`",
            link: &ssh_plain.link,
            kubectl: kubectl(&["--server", &format!("http://{}", ssh_plain.port), "--disable-compression"]),
        },
    ];

    let mut rows = Vec::new();
    let (whole, listed) = (http_get(api, PATH).unwrap().1.len() as u64, ways.each_ref().map(Way::list_bytes));
    for (at, (way, bytes)) in ways.iter().zip(listed).enumerate() {
        let is_met = bytes <= (whole / 8).min(listed[2]).min(listed[3]);
        let (target, is_met) = if at < 2 { ("1/8, and no more than `ssh -C`", is_met) } else { ("", true) };
        rows.push(Row::new(format!("a list of 300 pods, {}", way.name), share(bytes, whole), target, is_met));
    }
    for (at, (way, (bytes, whole))) in ways.iter().zip(watch_bytes(&ways, &mut pods)).enumerate() {
        let (target, is_met) = if at < 2 { ("1/4", bytes <= whole / 4) } else { ("", true) };
        rows.push(Row::new(format!("a watch of 300 changes, {}", way.name), share(bytes, whole), target, is_met));
    }
    // For scale only: release 0.1.0 neither compresses nor seals.
    let older = Controller::site("older", &root.tunnel, &root.token(&[])).with(&flags).released();
    let [ours, without] = [site, root.admit(older)].map(|site| watch_kib(&site, gateway(&site.name)(), &mut pods));
    let case = format!("a site's memory for each of {WATCHES} watches");
    rows.push(Row::new(case, format!("{ours} KiB, and {without} KiB in 0.1.0"), "", true));
    rows
}

/// For each way, the bytes on its link and the bytes of the events. Each event arrives before the next is made.
fn watch_bytes(ways: &[Way; 4], pods: &mut Pods) -> [(u64, u64); 4] {
    let (uri, before) = (pods.watch_uri(), ways.each_ref().map(|way| way.link.bytes()));
    let proxies = ways.each_ref().map(|way| proxy((way.kubectl)()));
    let (mut watches, mut whole) = (proxies.each_ref().map(|(_, address)| watch(*address, &uri)), [0; 4]);
    for _ in 0..pods::COUNT {
        pods.change_one();
        watches.iter_mut().zip(&mut whole).for_each(|(watch, whole)| *whole += read_line(watch).len() as u64);
    }
    std::array::from_fn(|at| (ways[at].link.bytes() - before[at], whole[at]))
}

fn watch_kib(site: &Controller, kubectl: Command, pods: &mut Pods) -> u64 {
    let ((_proxy, address), uri, memory) = (proxy(kubectl), pods.watch_uri(), || site.status_bytes("RssAnon:"));
    let idle = memory();
    let mut watches = Vec::from_iter((0..WATCHES).map(|_| watch(address, &uri)));
    for _ in 0..EVENTS {
        pods.change_one();
        watches.iter_mut().for_each(|watch| drop(read_line(watch)));
    }
    memory().saturating_sub(idle) / 1024 / WATCHES as u64
}

/// Returns once the response has begun. HTTP/1.0, so that the body is not chunked.
fn watch(address: SocketAddr, uri: &str) -> BufReader<TcpStream> {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(format!("GET {uri} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).unwrap();
    let mut reader = BufReader::new(stream);
    let status = read_line(&mut reader);
    assert!(status.contains(" 200 "), "{status}");
    while read_line(&mut reader) != "\r\n" {}
    reader
}

fn read_line(reader: &mut impl BufRead) -> String {
    let mut line = String::new();
    assert!(reader.read_line(&mut line).unwrap() > 0, "the watch ended");
    line
}
