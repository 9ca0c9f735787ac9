//! Bulk speed and request latency through real processes, over one hop and three, and over a long fat link.
//!
//! docs/performance.md gives the method.

mod backend;
mod long_link;
#[path = "../../tests/it/support/mod.rs"]
pub mod support;

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use backend::{Backend, CHUNK, SMALL_BYTES};
use support::{Controller, Port, Process};

const WARM_UP: Duration = Duration::from_secs(1);
const SPAN: Duration = Duration::from_secs(5);
/// A window doubles about once a round trip, and must first grow to fill the link.
const LONG_LINK_WARM_UP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Direction {
    FromSite,
    ToSite,
}

/// `clustercontroller forward` to the backend at one site.
struct Forward {
    _process: Process,
    port: Port,
}

impl Forward {
    fn start(root: &Controller, site: &str) -> Self {
        let port = Port::claim();
        let process = Process::spawn(&mut root.operator(&["forward", site, "bulk", "--listen", &port.to_string()]));
        process.wait_for_stdout(&port.to_string());
        Self { _process: process, port }
    }

    /// Moves bytes over one stream while `go_on` says so. It is told how many have reached their receiver.
    fn pump(&self, backend: &Backend, direction: Direction, mut go_on: impl FnMut(u64) -> bool) {
        let mut stream = TcpStream::connect(self.port.address()).unwrap();
        let (mut buffer, mut received) = (vec![0; CHUNK.len()], 0);
        let sunk = backend.begin(&mut stream, matches!(direction, Direction::FromSite));
        while go_on(received) {
            match direction {
                Direction::FromSite => match stream.read(&mut buffer).unwrap() {
                    0 => panic!("the stream ended"),
                    length => received += length as u64,
                },
                Direction::ToSite => {
                    stream.write_all(&CHUNK).unwrap();
                    received = sunk.load(Ordering::Relaxed);
                }
            }
        }
        // A reset, so that what is still in the buffers does not weigh on the next measurement.
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
    }

    fn bytes_per_second(&self, backend: &Backend, direction: Direction, warm_up: Duration, span: Duration) -> f64 {
        let (start, mut first, mut rate) = (Instant::now(), None, 0.0);
        self.pump(backend, direction, |received| {
            if start.elapsed() < warm_up {
                return true;
            }
            let (since, before) = *first.get_or_insert((Instant::now(), received));
            rate = (received - before) as f64 / since.elapsed().as_secs_f64();
            since.elapsed() < span
        });
        rate
    }
}

/// The median and the 99th percentile of small GETs through the gateway, one at a time on one connection.
#[tokio::main(flavor = "current_thread")]
async fn latency(root: &Controller, site: &str) -> String {
    let kubeconfig = kube::config::Kubeconfig::read_from(root.data_dir().join("admin.kubeconfig")).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.proxy_url = None;
    let client = kube::Client::try_from(config).unwrap();
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < WARM_UP + SPAN {
        let sent = Instant::now();
        let request = http::Request::get(format!("/clusters/{site}/small")).body(Vec::new()).unwrap();
        assert_eq!(client.request_text(request).await.unwrap().len(), SMALL_BYTES);
        if start.elapsed() > WARM_UP {
            samples.push(sent.elapsed());
        }
    }
    samples.sort();
    let millis = |percent: usize| samples[(samples.len() - 1) * percent / 100].as_secs_f64() * 1e3;
    format!("median {:.2} ms, p99 {:.2} ms ({} requests)", millis(50), millis(99), samples.len())
}

fn main() {
    let (root, backend) = (Controller::root(&[]), Backend::start());
    let flags = backend.site_flags(root.scratch());
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let one = root.join("one-hop", &root, &flags);
    let two = root.join("two-hops", &one, &[]);
    let _three = root.join("three-hops", &two, &flags);
    let directions = [(Direction::FromSite, "from the site"), (Direction::ToSite, "to the site")];

    for site in ["one-hop", "three-hops"] {
        let forward = Forward::start(&root, site);
        println!("{site}: small requests: {}", latency(&root, site));
        for (direction, named) in directions {
            let rate = forward.bytes_per_second(&backend, direction, WARM_UP, SPAN);
            println!("{site}: bulk {named}: {:.0} MB/s", rate / 1e6);
            let done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| forward.pump(&backend, direction, |_| !done.load(Ordering::Relaxed)));
                // On a thread of its own, so that the bulk stream ends even if this panics.
                let measured = scope.spawn(|| latency(&root, site)).join();
                done.store(true, Ordering::Relaxed);
                println!("{site}: small requests during bulk {named}: {}", measured.unwrap());
            });
        }
    }

    let link = long_link::start(root.tunnel.address());
    let _far = root.admit(Controller::site("far", &link, &root.token(&[])).with(&flags));
    let forward = Forward::start(&root, "far");
    for (direction, named) in directions {
        let rate = forward.bytes_per_second(&backend, direction, LONG_LINK_WARM_UP, 2 * SPAN);
        let percent = 100.0 * rate / long_link::BYTES_PER_SECOND;
        println!("50 Mbit/s, 600 ms: bulk {named}: {:.1} Mbit/s, {percent:.0}% of the link", rate * 8e-6);
        root.wait_answers("far");
    }
}
