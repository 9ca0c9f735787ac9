//! A chain of HAProxy processes in TCP mode, with mutual TLS between each and the next.

use super::{Path, Site, serve};
use crate::{load::Entry, support::Port};

const GLOBAL: &str = "
global
  maxconn 1000
  tune.bufsize 262144
  ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
  ssl-default-server-ciphersuites TLS_AES_128_GCM_SHA256
defaults
  mode tcp
  timeout connect 10s
  timeout client 1h
  timeout server 1h
";
const TLS: &str = "ssl ssl-min-ver TLSv1.3 crt peer.pem ca-file ca.pem verify required";

pub fn start(site: &Site, hops: usize) -> Path {
    let ports = Vec::from_iter((0..=hops).map(|_| Port::claim()));
    let processes = ports.iter().enumerate().map(|(index, port)| {
        let bind = if index == 0 { port.to_string() } else { format!("{port} {TLS}") };
        let next = ports.get(index + 1).map_or(site.backend.port.to_string(), |next| format!("{next} {TLS}"));
        let config = site.file(&format!("{GLOBAL}listen hop\n  bind {bind}\n  server next {next}\n"));
        serve(site.command("haproxy").arg("-db").arg("-f").arg(config), port)
    });
    // The last starts first, so that none finds its server down.
    let processes = processes.rev().collect();
    Path::of_peer(Entry::http(ports[0].address()), processes, ports)
}
