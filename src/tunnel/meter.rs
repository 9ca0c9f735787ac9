//! Counts the bytes under TLS, where a part of a record already shows that the peer lives.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use prometheus_client::metrics::counter::Counter;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Metrics, carrier::Io};
use crate::message::limits::KIB;

const MAX_HANDSHAKE_BYTES: usize = 64 * KIB;

pub struct Meter {
    io: Box<dyn Io>,
    /// What the peer may still send before the handshake is over.
    allowance: Option<usize>,
    heard: bool,
    received: Counter,
    sent: Counter,
}

impl Meter {
    pub fn new(io: Box<dyn Io>, metrics: &Metrics) -> Self {
        let (received, sent) = (metrics.received.clone(), metrics.sent.clone());
        Self { io, allowance: Some(MAX_HANDSHAKE_BYTES), heard: false, received, sent }
    }

    pub fn lift_limit(&mut self) {
        self.allowance = None;
    }

    pub fn take_heard(&mut self) -> bool {
        std::mem::take(&mut self.heard)
    }
}

impl AsyncRead for Meter {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.allowance == Some(0) {
            return Poll::Ready(Err(io::Error::other("the peer sent over 64 KiB before its handshake was complete")));
        }
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        let count = buf.filled().len() - before;
        self.heard |= count > 0;
        self.allowance = self.allowance.map(|left| left.saturating_sub(count));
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
