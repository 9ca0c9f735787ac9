//! A satellite link in user space: a TCP forwarder that paces bytes and delays them.
//!
//! It ends TCP on both sides, so it tries the tunnel's own windows, and not the kernel's congestion control.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::{
    bulk::{Direction, Transfer},
    paths::{Site, ours},
    report::Table,
    support::Server,
};

const BYTES_PER_SECOND: f64 = 50e6 / 8.0;
pub const ONE_WAY: Duration = Duration::from_millis(300);
/// How far reading may run ahead of the link, so that a sleep that overshoots does not leave the link idle.
const QUEUE: Duration = Duration::from_millis(20);
/// A window doubles about once a round trip, and must first grow to fill the link.
const WARM_UP: Duration = Duration::from_secs(10);
const SPAN: Duration = Duration::from_secs(10);

/// Both directions at once, each to a site of its own over a link of its own.
pub fn measure(site: &Site) -> Table {
    let root = ours::root(site);
    let link = start(root.tunnel.address());
    let running = [("from", Direction::FromSite), ("to", Direction::ToSite)].map(|(name, direction)| {
        let far = ours::join(site, &root, name, &link, &[]);
        let (forward, port) = ours::forward(&root, name);
        (direction, Transfer::start(&site.backend, port.address(), direction), (forward, port, far))
    });
    let [before, after] = [WARM_UP, SPAN].map(|time| {
        thread::sleep(time);
        running.each_ref().map(|(_, transfer, _)| transfer.received())
    });
    let mut table = Table::new("A long fat link", ["50 Mbit/s, 600 ms", "payload", "share of the link"]);
    for (index, (direction, transfer, _path)) in running.into_iter().enumerate() {
        transfer.stop();
        let rate = (after[index] - before[index]) / SPAN.as_secs_f64();
        let (payload, share) =
            (format!("{:.1} Mbit/s", rate * 8e-6), format!("{:.0}%", 100.0 * rate / BYTES_PER_SECOND));
        table.push([direction.to_string(), payload, share]);
    }
    table
}

pub fn start(target: SocketAddr) -> Server {
    Server::start(move |client| {
        let server = TcpStream::connect(target)?;
        server.set_nodelay(true)?;
        thread::scope(|scope| {
            scope.spawn(|| carry(&client, &server));
            carry(&server, &client);
        });
        Ok(())
    })
}

fn carry(mut from: &TcpStream, mut to: &TcpStream) {
    // The pace bounds what is in flight, so this channel needs no bound of its own.
    let (sender, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = in_flight.iter().try_for_each(|(due, bytes)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
            to.shutdown(Shutdown::Both)
        });
        let (mut buffer, mut free_at) = ([0; 16 * 1024], Instant::now());
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            free_at = free_at.max(Instant::now()) + Duration::from_secs_f64(length as f64 / BYTES_PER_SECOND);
            if sender.send((free_at + ONE_WAY, buffer[..length].to_vec())).is_err() {
                break;
            }
            thread::sleep(free_at.saturating_duration_since(Instant::now() + QUEUE));
        }
        drop(sender);
    });
}
