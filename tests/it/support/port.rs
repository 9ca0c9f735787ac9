//! Loopback ports that stay a test's own while nothing listens on them, so that a process can restart.

use std::{
    fmt,
    net::SocketAddr,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, UnixDatagram},
    },
};

use socket2::{Domain, Socket, Type};

/// Below kube-lab's ports, and below those that the kernel gives to outgoing connections.
const RANGE: std::ops::Range<u16> = 10_300..20_000;

/// Shows as `127.0.0.1:PORT`.
pub struct Port {
    number: u16,
    /// An abstract socket is a lock among all test processes that leaves no file and dies with its holder.
    _claim: UnixDatagram,
}

impl Port {
    pub fn claim() -> Self {
        let claim = |number: u16| {
            let name = net::SocketAddr::from_abstract_name(format!("clustercontroller-test-port-{number}"))?;
            let port = Self { number, _claim: UnixDatagram::bind_addr(&name)? };
            // It never listens, so a copy in a child that is being forked cannot keep the real listener out.
            let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            probe.set_reuse_address(true)?;
            probe.bind(&port.address().into())?;
            std::io::Result::Ok(port)
        };
        (0..1000).find_map(|_| claim(fastrand::u16(RANGE)).ok()).expect("a free port")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.number).into()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}
