//! Accepts TCP connections, and reserves the last file descriptors for other uses.
//!
//! If its children took every descriptor, a parent could neither write to its store nor accept an operator who wants to
//! move some of them. The kernel always gives the lowest free number, so a high one shows that all below it are in use.

use std::{
    io,
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd},
    time::Duration,
};

use rustix::process::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};

use super::handshake_limiter::{HandshakeLimiter, HandshakePermit};
use crate::{identity::now, rate_limit::RateLimiter};

/// The reserve is a quarter of the limit on open files, and at most this.
const MAX_RESERVE: u64 = 256;
const FAILURE_PAUSE: Duration = Duration::from_millis(20);
/// Gives the task of an evicted handshake time to close its socket.
const EVICTION_PAUSE: Duration = Duration::from_millis(2);

pub struct Acceptor {
    listener: TcpListener,
    handshake_limiter: HandshakeLimiter,
    warnings: RateLimiter<1>,
}

fn file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

fn is_in_reserve(socket: &impl AsRawFd) -> bool {
    let limit = file_limit();
    socket.as_raw_fd() as u64 >= limit - MAX_RESERVE.min(limit / 4)
}

impl Acceptor {
    pub fn new(listener: TcpListener, handshake_limiter: HandshakeLimiter) -> Self {
        Self { listener, handshake_limiter, warnings: RateLimiter::default() }
    }

    pub async fn next(&mut self) -> (TcpStream, SocketAddr, HandshakePermit) {
        loop {
            self.handshake_limiter.wait_for_room().await;
            let error = match self.listener.accept().await {
                Ok((socket, from)) => match self.keep_from_reserve(socket).await {
                    Ok(socket) => {
                        let from = SocketAddr::new(from.ip().to_canonical(), from.port());
                        return (socket, from, self.handshake_limiter.enter(from.ip()));
                    }
                    Err(error) => error,
                },
                Err(error) => {
                    self.handshake_limiter.evict();
                    sleep(FAILURE_PAUSE).await;
                    error
                }
            };
            if self.warnings.allows(now()) {
                tracing::warn!(
                    %error, limit = file_limit(),
                    "cannot accept a child; raise the hard limit on open files, or move children to a relay"
                );
            }
        }
    }

    /// Unauthenticated peers may hold the other descriptors, so one handshake is evicted before `socket` is refused.
    async fn keep_from_reserve(&self, socket: TcpStream) -> io::Result<TcpStream> {
        if !is_in_reserve(&socket) {
            return Ok(socket);
        }
        self.handshake_limiter.evict();
        sleep(EVICTION_PAUSE).await;
        let moved = socket.as_fd().try_clone_to_owned()?;
        if is_in_reserve(&moved) {
            return Err(io::Error::other("the last descriptors are kept for the store and for operators"));
        }
        TcpStream::from_std(moved.into())
    }
}
