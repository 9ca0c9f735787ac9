//! Addresses to dial and to listen on.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::text;

pub const DEFAULT_TUNNEL_PORT: u16 = 8287;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("\"{address}\" is not an address: {fault}; write host:port, or [v6]:port")]
pub struct AddressError {
    address: String,
    fault: &'static str,
}

fn refuse(address: &str, fault: &'static str) -> AddressError {
    // What comes before an `@` may be a password.
    let shown = address.rsplit_once('@').map_or_else(|| address.to_owned(), |(_, rest)| format!("...@{rest}"));
    AddressError { address: text::line(&shown), fault }
}

/// Splits into a host, which may be empty, and a port, which may be absent.
fn split(address: &str) -> Result<(&str, Option<u16>), AddressError> {
    let (host, port) = if address.contains("://") {
        return Err(refuse(address, "it takes no scheme"));
    } else if let Some(rest) = address.strip_prefix('[') {
        let (host, rest) = rest.split_once(']').ok_or_else(|| refuse(address, "the bracket is not closed"))?;
        host.parse::<Ipv6Addr>().map_err(|_| refuse(address, "the brackets hold no IPv6 address"))?;
        match rest.strip_prefix(':') {
            None if !rest.is_empty() => return Err(refuse(address, "only :port may follow the brackets")),
            port => (host, port),
        }
    } else if address.matches(':').count() > 1 {
        return Err(refuse(address, "an IPv6 address goes in brackets"));
    } else {
        let (host, port) = address.split_once(':').map_or((address, None), |(host, port)| (host, Some(port)));
        if host.len() > 253 || !host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b)) {
            return Err(refuse(address, "the host is neither a DNS name nor an IP address"));
        }
        if !host.is_empty() && host.bytes().all(|b| b.is_ascii_digit()) {
            return Err(refuse(address, "a port needs a colon before it"));
        }
        (host, port)
    };
    let port = port.map(str::parse).transpose().map_err(|_| refuse(address, "the port is not a number up to 65535"))?;
    Ok((host, port))
}

fn join(f: &mut fmt::Formatter<'_>, host: &str, port: u16) -> fmt::Result {
    if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
}

/// Somewhere to dial. The host is resolved on each dial, never here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// Parses an address whose port may be left out. `:port` is this machine.
    pub fn with_default_port(address: &str, default: u16) -> Result<Self, AddressError> {
        Self::parse(address, Some(default))
    }

    fn parse(address: &str, default: Option<u16>) -> Result<Self, AddressError> {
        let (host, port) = split(address.trim())?;
        if host.is_empty() && port.is_none() {
            return Err(refuse(address, "it is empty"));
        }
        match port.or(default) {
            None => Err(refuse(address, "it has no port")),
            Some(0) => Err(refuse(address, "port 0 cannot be dialled")),
            Some(port) => Ok(Self { host: if host.is_empty() { "127.0.0.1" } else { host }.to_owned(), port }),
        }
    }

    /// A DNS name or an IP address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(address: &str) -> Result<Self, AddressError> {
        Self::parse(address, None)
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(address: String) -> Result<Self, AddressError> {
        address.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(f, &self.host, self.port)
    }
}

/// Somewhere to listen. An empty host is every interface, and port 0 any free port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenAddress {
    host: String,
    port: u16,
}

impl ListenAddress {
    /// Binds at once, so that a taken port is found before anything else starts. Needs a tokio runtime.
    pub fn bind(&self) -> std::io::Result<tokio::net::TcpListener> {
        use std::net::{Ipv4Addr, ToSocketAddrs};
        let on = |ip: IpAddr| bind(SocketAddr::new(ip, self.port));
        if self.host.is_empty() {
            // A kernel without IPv6 refuses the first; a taken port must not be retried as half the interfaces.
            return on(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
                std::io::ErrorKind::AddrInUse => Err(error),
                _ => on(Ipv4Addr::UNSPECIFIED.into()),
            });
        }
        let found = (self.host.as_str(), self.port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        bind(found.ok_or_else(|| std::io::Error::other("the host has no address"))?)
    }
}

fn bind(address: SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let socket = socket2::Socket::new(socket2::Domain::for_address(address), socket2::Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    // Deep enough for a whole fleet that redials at once; the kernel lowers it to its own limit.
    socket.listen(4096)?;
    tokio::net::TcpListener::from_std(socket.into())
}

impl FromStr for ListenAddress {
    type Err = AddressError;

    fn from_str(address: &str) -> Result<Self, AddressError> {
        let (host, port) = split(address.trim())?;
        Ok(Self { host: host.to_owned(), port: port.ok_or_else(|| refuse(address, "it has no port"))? })
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(f, &self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_without_a_port_gets_the_default() {
        for (given, meant) in [
            ("hub.example", "hub.example:8287"),
            (" 10.0.0.1:9 ", "10.0.0.1:9"),
            ("[::1]", "[::1]:8287"),
            ("[fe80::1]:443", "[fe80::1]:443"),
            (":9000", "127.0.0.1:9000"),
        ] {
            assert_eq!(Address::with_default_port(given, DEFAULT_TUNNEL_PORT).unwrap().to_string(), meant);
        }
    }

    #[test]
    fn each_fault_is_named() {
        for (given, fault) in [
            ("", "empty"),
            ("hub", "no port"),
            ("8287", "colon"),
            ("hub:99999", "65535"),
            ("hub:0", "port 0"),
            ("::1:80", "brackets"),
            ("[::1", "not closed"),
            ("[hub]:1", "no IPv6"),
            ("[::1]80", "only :port"),
            ("http://hub:1", "scheme"),
            ("a b:1", "DNS name"),
        ] {
            let error = given.parse::<Address>().unwrap_err().to_string();
            assert!(error.contains(fault), "{given:?}: {error}");
        }
    }

    #[test]
    fn a_password_is_not_repeated_in_the_error() {
        assert!(!"me:hunter2@hub:1".parse::<Address>().unwrap_err().to_string().contains("hunter2"));
    }
}
