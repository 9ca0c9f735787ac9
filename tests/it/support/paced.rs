//! A slow or long link in user space: a TCP forwarder that paces bytes and delays them.
//!
//! It ends TCP on both sides, so it tries the tunnel's own windows, and not the kernel's congestion control. Put a
//! [`Tap`](super::Tap) on the receiver's side of it to count or cut what has crossed.

use std::{
    fmt,
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use super::Server;

/// How far reading may run ahead of the link, so that a sleep that overshoots does not leave the link idle.
const READ_AHEAD: Duration = Duration::from_millis(20);
/// A slow link delivers packet by packet.
const PACKET_BYTES: usize = 1400;

/// Each direction of each connection has this to itself.
#[derive(Clone, Copy)]
pub struct Pace {
    pub bits_per_second: f64,
    pub one_way: Duration,
}

impl Pace {
    pub fn bytes_per_second(self) -> f64 {
        self.bits_per_second / 8.0
    }

    /// A link to `target`, which shows as the address to dial in its place.
    pub fn link(self, target: impl fmt::Display) -> Server {
        let target = target.to_string();
        Server::start(move |client| {
            let server = TcpStream::connect(&target)?;
            server.set_nodelay(true)?;
            thread::scope(|scope| {
                scope.spawn(|| self.carry(&client, &server));
                self.carry(&server, &client);
            });
            Ok(())
        })
    }

    fn carry(self, mut from: &TcpStream, mut to: &TcpStream) {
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
            let step = ((self.bytes_per_second() / 400.0) as usize).clamp(PACKET_BYTES, 16 * 1024);
            let (mut buffer, mut free_at) = (vec![0; step], Instant::now());
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let crossing = Duration::from_secs_f64(length as f64 / self.bytes_per_second());
                free_at = free_at.max(Instant::now()) + crossing;
                if sender.send((free_at + self.one_way, buffer[..length].to_vec())).is_err() {
                    break;
                }
                thread::sleep(free_at.saturating_duration_since(Instant::now() + READ_AHEAD));
            }
            drop(sender);
        });
    }
}
