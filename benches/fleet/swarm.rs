//! The processes that hold the sites. Each is this program again, and ends when its standard input closes.

use std::{io::Read, process::Command};

use clustercontroller::Swarm;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{Controller, Port, Process};

const COMMAND: &str = "--swarm";
const PROCESSES: usize = 2;

/// Comes first in `main`. Gives the benchmark's arguments, unless this process was started to hold sites.
pub fn arguments() -> Option<Vec<String>> {
    // Cargo adds `--bench`.
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    if arguments.first().is_some_and(|first| first == COMMAND) {
        run(&arguments[1..]);
        return None;
    }
    Some(arguments)
}

/// `clusters` sites, of which `relays` dial `parent` and share the rest. With none, all dial it.
pub fn start(root: &Controller, parent: &Port, clusters: usize, relays: usize) -> Vec<Process> {
    let (relay_token, shop_token) = (root.token(&["--relay"]), root.token(&["--label", "region=eu"]));
    let start = |share: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([COMMAND, &parent.to_string(), &relay_token, &shop_token]);
        // A real site has a machine's caches to itself. Large pages make up for a little of that, and glibc gives them
        // only to its main heap.
        command.env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1:glibc.malloc.top_pad=67108864");
        Process::spawn(command.args([share, clusters, relays].map(|number| number.to_string())))
    };
    (0..PROCESSES).map(start).collect()
}

pub fn shop(number: usize) -> String {
    format!("shop-{number:06}")
}

fn run(arguments: &[String]) {
    let [root, relay_token, shop_token, share, clusters, relays] = arguments else { panic!("see `start`") };
    let [share, clusters, relays] = [share, clusters, relays].map(|number| number.parse::<usize>().unwrap());
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(0);
    });
    // This scheduler runs a woken task next, so a site handles a message while its state is in the cache.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build().unwrap().block_on(async {
        let (swarm, ours) = (Swarm::default(), |count| (share..count).step_by(PROCESSES));
        let named = ours(relays).map(|number| (format!("relay-{number:03}"), root.clone()));
        let mut parents = swarm.add_relays(relay_token, named).await;
        parents.extend((relays == 0).then(|| root.clone()));
        // Neighbours by name hang below different relays, which is the worst order for a request to all.
        swarm.add_shops(shop_token, ours(clusters - relays).map(shop).zip(parents.into_iter().cycle())).await;
        std::future::pending().await
    })
}
