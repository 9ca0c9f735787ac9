//! Accepts callers, and keeps the last file descriptors from them.
//!
//! A parent whose children had taken every descriptor could neither store anything nor be told by an operator to shed
//! some. The kernel always gives the lowest free number, so a high one shows that all below it are in use.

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

/// Of a small limit, a quarter is kept.
const MAX_RESERVE: u64 = 256;
const FAILURE_PAUSE: Duration = Duration::from_millis(20);
/// For an evicted caller to close its socket.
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
            self.handshake_limiter.await_turn().await;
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

    /// Strangers may hold the other descriptors, so one gives way before the caller is turned away.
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
