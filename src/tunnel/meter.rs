//! Counts the bytes under TLS, where a part of a record already shows that the peer lives.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use prometheus_client::metrics::counter::Counter;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Metrics, ReadAhead, carrier::Io};
use crate::limits::KIB;

const MAX_HANDSHAKE_BYTES: usize = 64 * KIB;

/// What a link and the meter under its TLS tell each other.
#[derive(Default)]
pub struct Pulse {
    heard: AtomicBool,
    is_linked: AtomicBool,
}

impl Pulse {
    pub fn hear(&self) {
        self.heard.store(true, Relaxed);
    }

    pub fn take_heard(&self) -> bool {
        self.heard.swap(false, Relaxed)
    }

    pub fn lift_limit(&self) {
        self.is_linked.store(true, Relaxed);
    }
}

pub struct Meter {
    io: ReadAhead<Box<dyn Io>>,
    /// What the peer may still send before the handshake is over.
    allowance: usize,
    pub pulse: Arc<Pulse>,
    received: Counter,
    sent: Counter,
}

impl Meter {
    pub fn new(io: Box<dyn Io>, metrics: &Metrics) -> Self {
        let (received, sent) = (metrics.received.clone(), metrics.sent.clone());
        Self { io: ReadAhead::new(io), allowance: MAX_HANDSHAKE_BYTES, pulse: Arc::default(), received, sent }
    }
}

impl AsyncRead for Meter {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.allowance == 0 && !self.pulse.is_linked.load(Relaxed) {
            return Poll::Ready(Err(io::Error::other("the peer sent over 64 KiB before its handshake was complete")));
        }
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        let count = buf.filled().len() - before;
        if count > 0 {
            self.pulse.hear();
        }
        self.allowance = self.allowance.saturating_sub(count);
        self.received.inc_by(count as u64);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Meter {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, parts))?;
        self.sent.inc_by(count as u64);
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
