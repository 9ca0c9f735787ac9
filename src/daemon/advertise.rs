//! Works out where others can dial a listener.

use std::net::{Ipv4Addr, SocketAddr};

use crate::net::Address;

/// What was given; else the address that is bound; else, for every interface, the one on the default route.
pub fn advertised(given: Option<&Address>, bound: SocketAddr) -> Address {
    if let Some(given) = given {
        return given.clone();
    }
    if !bound.ip().is_unspecified() {
        return bound.into();
    }
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let on = |ip: Ipv4Addr| Address::from(SocketAddr::from((ip, bound.port())));
    let by_name = || Address::with_default_port(rustix::system::uname().nodename().to_str().ok()?, bound.port()).ok();
    let outward = outward_ip(&read("/proc/net/route"), &read("/proc/net/fib_trie"));
    outward.map(on).or_else(by_name).unwrap_or_else(|| on(Ipv4Addr::LOCALHOST))
}

/// Finds this machine's address that is nearest to its default gateway, in the kernel's routing tables.
fn outward_ip(routes: &str, trie: &str) -> Option<Ipv4Addr> {
    let gateway = routes.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "00000000", gateway, ..] => Some(u32::from_be(u32::from_str_radix(gateway, 16).ok()?)),
        _ => None,
    });
    let lines = trie.lines().map(str::trim);
    let local = lines.clone().zip(lines.skip(1)).filter(|(_, next)| *next == "/32 host LOCAL");
    let local = local.filter_map(|(line, _)| line.strip_prefix("|-- ")?.parse::<Ipv4Addr>().ok());
    local.filter(|ip| !ip.is_loopback() && !ip.is_link_local()).min_by_key(|ip| ip.to_bits() ^ gateway.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_beside_the_gateway_beats_a_bridge() {
        let gateway = u32::from_ne_bytes([192, 168, 1, 1]);
        let routes =
            format!("Iface\tDestination\tGateway\ndocker0\t000011AC\t00000000\neth0\t00000000\t{gateway:08X}\t3");
        let leaf = |ip, kind| format!("     |-- {ip}\n        /32 {kind}\n");
        let trie = [
            leaf("127.0.0.1", "host LOCAL"),
            leaf("172.17.0.1", "host LOCAL"),
            leaf("192.168.1.0", "link BROADCAST"),
            leaf("192.168.1.40", "host LOCAL"),
        ];
        assert_eq!(outward_ip(&routes, &trie.concat()), Some(Ipv4Addr::new(192, 168, 1, 40)));
        assert_eq!(outward_ip("", &trie[0]), None);
    }
}
