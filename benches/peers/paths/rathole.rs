//! Pairs of rathole's server and client over secure websockets. One process cannot be both, so each hop takes two.

use super::{Path, Site, serve};
use crate::{
    load::Entry,
    support::{Port, Process},
};

pub fn start(site: &Site, hops: usize) -> Path {
    let (mut processes, mut ports, mut target) = (Vec::new(), Vec::new(), site.backend.port.address());
    let rathole = |side: &str, address: String, tls: &str, service: String| {
        let config = site.file(&format!(
            "[{side}]\n{address}\ndefault_token = 'bench'\n\
             [{side}.transport]\ntype = 'websocket'\ntcp.nodelay = true\nwebsocket.tls = true\ntls = {{ {tls} }}\n\
             [{side}.services.backend]\n{service}\nnodelay = true\n"
        ));
        let mut command = site.command("rathole");
        command.env("RUST_LOG", "error").arg(config);
        command
    };
    for _ in 0..hops {
        let (link, entry) = (Port::claim(), Port::claim());
        let tls = "pkcs12 = 'peer.p12', pkcs12_password = 'bench'";
        let mut server = rathole("server", format!("bind_addr = '{link}'"), tls, format!("bind_addr = '{entry}'"));
        processes.push(serve(&mut server, &link));
        let tls = "trusted_root = 'ca.pem', hostname = 'localhost'";
        let mut client = rathole("client", format!("remote_addr = '{link}'"), tls, format!("local_addr = '{target}'"));
        processes.push(Process::spawn(&mut client));
        target = entry.address();
        ports.extend([link, entry]);
    }
    Path::of_peer(Entry::http(target), processes, ports)
}
