//! Our own paths, with every setting at its default.

use std::fmt::Display;

use super::{Path, Site};
use crate::{
    load::Entry,
    protocol::Protocol,
    support::{Controller, Port, Process},
};

/// Makes the controller run the chosen binary, in place of the one that was built with the benchmark.
fn with_binary(site: &Site, mut controller: Controller) -> Controller {
    controller.wrapper = ["sh", "-c", r#"shift; exec "$0" "$@""#, site.binary.to_str().unwrap()].map(Into::into).into();
    controller
}

pub fn root(site: &Site) -> Controller {
    let root = with_binary(site, Controller::new("root")).started();
    root.wait_ready();
    root
}

pub fn join(site: &Site, root: &Controller, name: &str, parent: impl Display, args: &[&str]) -> Controller {
    let exposed = ["--expose", &format!("backend={}", site.backend.port)];
    root.admit(with_binary(site, Controller::site(name, parent, &root.token(&[])).with(&exposed).with(args)))
}

/// The root, the relays, and the cluster `site`, each below the one before.
fn chain(site: &Site, relays: usize) -> Vec<Controller> {
    let mut chain = vec![root(site)];
    for name in (0..relays).map(|number| format!("relay-{number}")).chain(["site".into()]) {
        chain.push(join(site, &chain[0], &name, &chain[chain.len() - 1].tunnel, &[]));
    }
    chain
}

/// `clustercontroller forward` to the backend at one cluster.
pub fn forward(root: &Controller, cluster: &str) -> (Process, Port) {
    let port = Port::claim();
    let process = Process::spawn(&mut root.operator(&["forward", cluster, "backend", "--listen", &port.to_string()]));
    process.wait_for_stdout(&port.to_string());
    (process, port)
}

pub fn streams(site: &Site, relays: usize) -> Path {
    let chain = chain(site, relays);
    let (process, port) = forward(&chain[0], "site");
    let pids = chain.iter().map(|controller| controller.pid()).chain([process.pid()]).collect();
    Path::new(Entry::http(port.address()), pids, (process, port, chain))
}

pub fn requests(site: &Site) -> Path {
    let chain = chain(site, 1);
    let (address, tls) = (chain[0].api.address(), Some(chain[0].admin_tls()));
    let entry = Entry { address, tls, protocol: Protocol::Api, is_multiplexed: false };
    Path::new(entry, chain.iter().map(|controller| controller.pid()).collect(), chain)
}
