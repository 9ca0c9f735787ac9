//! Connects to the first of a host's addresses that answers, and tunes the socket for the multiplexer.

use std::{io, net::SocketAddr, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::net::TcpStream;

use super::within;
use crate::message::{Code, Reason};

const DEADLINE: Duration = Duration::from_secs(10);
/// How long one address has to itself before the next is tried beside it, as RFC 8305 recommends.
const STAGGER: Duration = Duration::from_millis(250);

pub struct Connected {
    pub stream: TcpStream,
    pub local: SocketAddr,
    pub remote: SocketAddr,
}

pub async fn connect(addresses: &[SocketAddr]) -> Result<Connected, Reason> {
    let race = async {
        let mut waiting = addresses.iter();
        let mut running = FuturesUnordered::new();
        let mut failures = Vec::new();
        loop {
            running.extend(waiting.next().map(|&address| async move { (address, attempt(address).await) }));
            tokio::select! {
                finished = running.next() => match finished {
                    Some((_, Ok(connected))) => return Ok(connected),
                    Some((address, Err(error))) => failures.push((address, error)),
                    None => return Err(explain(&failures)),
                },
                () = tokio::time::sleep(STAGGER), if waiting.len() > 0 => {}
            }
        }
    };
    within(DEADLINE, Code::TCP, race, |late| {
        let tried: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        format!(
            "the TCP connection to {} timed out after {late}; check that the host is up and that no firewall drops \
             the port, or set HTTPS_PROXY if this network needs a proxy",
            tried.join(" and ")
        )
    })
    .await
}

async fn attempt(remote: SocketAddr) -> io::Result<Connected> {
    let stream = TcpStream::connect(remote).await?;
    let local = stream.local_addr()?;
    // Redialling a closed local port in the ephemeral range sooner or later connects the socket to itself, which would
    // also keep the parent from binding that port.
    if local == remote {
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    tune(&stream);
    Ok(Connected { stream, local, remote })
}

fn explain(failures: &[(SocketAddr, io::Error)]) -> String {
    let remedy = if failures.iter().any(|(_, error)| error.kind() == io::ErrorKind::ConnectionRefused) {
        "check that it is running, and listens on that address and port"
    } else {
        "check this machine's network, routes and firewall"
    };
    let tried: Vec<_> = failures.iter().map(|(address, error)| format!("{address} ({})", error.kind())).collect();
    format!("no TCP connection to {}; {remedy}", tried.join(" or "))
}

/// A link works without either option, only with more delay, so a kernel that lacks one is no reason to refuse it.
pub fn tune(stream: &TcpStream) {
    let tuned = stream.set_nodelay(true);
    // Unsent bytes in the kernel cannot be overtaken, so a long queue there would undo the multiplexer's priorities.
    #[cfg(target_os = "linux")]
    let tuned = tuned.and(socket2::SockRef::from(stream).set_tcp_notsent_lowat(32 * 1024));
    if let Err(error) = tuned {
        tracing::debug!(%error, "cannot tune the socket");
    }
}
