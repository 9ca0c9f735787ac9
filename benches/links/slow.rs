//! A small request beside bulk, at 64 kbit/s with round trips of 1.6 s. Every case has a site and a link of its own.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    report::Row,
    support::{Controller, Pace, Port, Process, Server, Service, Tap, random_bytes},
};

const SLOW: Pace = Pace { bits_per_second: 64e3, one_way: Duration::from_millis(800) };
/// From the start of the bulk to the first request, and to the start of the count of its bytes.
const WARM_UP: Duration = Duration::from_secs(5);
const SPAN: Duration = Duration::from_secs(90);
/// Long enough that each request finds a link which has carried only bulk.
const PAUSE: Duration = Duration::from_secs(3);
/// More than the link carries in the whole run.
const LONG_MESSAGE_BYTES: usize = 2 << 20;

struct Case {
    name: &'static str,
    /// How many streams carry bulk down, and up.
    streams: [usize; 2],
    has_long_message: bool,
}

const CASES: [Case; 6] = [
    Case { name: "a stream down", streams: [1, 0], has_long_message: false },
    Case { name: "a stream up", streams: [0, 1], has_long_message: false },
    Case { name: "a stream each way", streams: [1, 1], has_long_message: false },
    Case { name: "four streams up", streams: [0, 4], has_long_message: false },
    Case { name: "four streams each way", streams: [4, 4], has_long_message: false },
    Case { name: "a long message down", streams: [0, 0], has_long_message: true },
];

pub fn measure() -> Vec<Row> {
    let root = &Controller::root(&[]);
    thread::scope(|scope| {
        let running = Vec::from_iter(
            CASES
                .iter()
                .enumerate()
                .map(|(index, case)| scope.spawn(move || run(root, &format!("site-{index}"), case))),
        );
        running.into_iter().flat_map(|case| case.join().unwrap()).collect()
    })
}

fn run(root: &Controller, site: &str, case: &Case) -> [Row; 2] {
    let received: [Arc<AtomicUsize>; 2] = Default::default();
    let received_down = received[0].clone();
    let (sink, source) = (Server::start(move |stream| count(stream, &received_down)), Server::start(flood));
    let echo = Service::echo();
    let link = SLOW.link(&root.tunnel);
    let tap = Tap::start(&link);
    let exposed = [format!("echo={echo}"), format!("sink={sink}"), format!("source={source}")];
    let args = exposed.each_ref().map(|it| ["--expose", it]).concat();
    let site = root.admit(Controller::site(site, &tap, &root.token(&[])).with(&args));
    let ask = || {
        let result = &root.request(&["-c", &site.name, "-d", "echo", "--timeout", "2m", "/"])[0];
        assert_eq!(result["code"], 200, "{result}");
        result["millis"].as_f64().unwrap() / 1000.0
    };
    let alone = (0..3).map(|_| ask()).fold(f64::MAX, f64::min);

    let [(_down, to_sink), (_up, to_source)] = ["sink", "source"].map(|name| forward(root, &site.name, name));
    for _ in 0..case.streams[0] {
        let stream = connect(to_sink.address());
        thread::spawn(move || flood(stream));
    }
    for _ in 0..case.streams[1] {
        let (stream, received) = (connect(to_source.address()), received[1].clone());
        thread::spawn(move || count(stream, &received));
    }
    let _message = case.has_long_message.then(|| send_long_message(root, &site));
    thread::sleep(WARM_UP);

    // A message shows at the site only once it is whole, so its bytes are counted on the link, with their headers.
    let counts = || match case.has_long_message {
        true => vec![tap.bytes() as usize],
        false => (0..2).filter(|way| case.streams[*way] > 0).map(|way| received[way].load(Relaxed)).collect(),
    };
    let (start, before, mut times) = (Instant::now(), counts(), Vec::new());
    while start.elapsed() < SPAN {
        times.push(ask());
        thread::sleep(PAUSE);
    }
    let capacity = start.elapsed().as_secs_f64() * SLOW.bytes_per_second();
    let shares = Vec::from_iter(counts().iter().zip(before).map(|(after, before)| (after - before) as f64 / capacity));

    times.sort_by(f64::total_cmp);
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    let waits = format!("median {median:.1} s, worst {worst:.1} s of {}; {alone:.2} s alone", times.len());
    let filled = Vec::from_iter(shares.iter().map(|share| format!("{:.0}%", share * 100.0))).join(" and ");
    [
        Row::new(format!("64 kbit/s: a request beside {}", case.name), waits, "3 times alone", worst <= 3.0 * alone),
        Row::new(format!("64 kbit/s: the share of {}", case.name), filled, "80%", shares.iter().all(|it| *it >= 0.8)),
    ]
}

fn forward(root: &Controller, site: &str, destination: &str) -> (Process, Port) {
    let port = Port::claim();
    let process = Process::spawn(&mut root.operator(&["forward", site, destination, "--listen", &port.to_string()]));
    process.wait_for_stdout(&port.to_string());
    (process, port)
}

fn connect(address: SocketAddr) -> TcpStream {
    TcpStream::connect(address).expect("the forward listens")
}

fn send_long_message(root: &Controller, site: &Controller) -> Process {
    let path = site.scratch().join("body");
    std::fs::write(&path, random_bytes(1, LONG_MESSAGE_BYTES)).unwrap();
    let args = ["request", "-c", &site.name, "-d", "echo", "-X", "PUT", "--timeout", "10m", "/", "--body"];
    Process::spawn(root.operator(&args).arg(path))
}

/// Writes until the connection breaks.
fn flood(mut stream: TcpStream) -> io::Result<()> {
    loop {
        stream.write_all(&random_bytes(fastrand::u64(..), 64 * 1024))?;
    }
}

fn count(mut stream: TcpStream, received: &AtomicUsize) -> io::Result<()> {
    let mut buffer = [0; 16 * 1024];
    while let length @ 1.. = stream.read(&mut buffer)? {
        received.fetch_add(length, Relaxed);
    }
    Ok(())
}
