//! Joins a pipe to a connection, so that a half-close and a reset each cross as what they are.

use std::{future::poll_fn, io, time::Duration};

use bytes::BytesMut;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Interest},
    net::TcpStream,
};
use tokio_util::sync::CancellationToken;

use crate::message::{Code, Reason, limits::KIB, pipe::Pipe, text};

/// Only a connection that fills the small buffer gets the large one, so that many quiet ones cost little.
const SMALL_READ_BYTES: usize = 2 * KIB;
const BULK_READ_BYTES: usize = 64 * KIB;

pub type Reader<'a> = &'a mut (dyn AsyncRead + Send + Unpin);
pub type Writer<'a> = &'a mut (dyn AsyncWrite + Send + Unpin);

/// Runs until both directions have ended. After an error the pipe has been reset, and the caller must break the
/// connection rather than close it.
pub async fn splice(pipe: &Pipe, reader: Reader<'_>, writer: Writer<'_>) -> Result<(), Reason> {
    both_ways(pipe, into_pipe(reader, pipe), out_of_pipe(pipe, writer)).await
}

/// [`splice`] for a caller that has something to do first in one direction, while the other already flows.
pub async fn both_ways(
    pipe: &Pipe,
    inward: impl Future<Output = Result<(), Reason>>,
    outward: impl Future<Output = Result<(), Reason>>,
) -> Result<(), Reason> {
    let spliced = tokio::select! {
        biased;
        both = futures::future::try_join(inward, outward) => both.map(drop),
        // A write to a peer that has stopped reading would never learn of it.
        reason = was_reset(pipe) => Err(reason),
    };
    spliced.inspect_err(|reason| pipe.abort(reason.clone()))
}

/// [`splice`] for a TCP connection, which an error resets.
pub async fn splice_tcp(pipe: &Pipe, mut tcp: TcpStream) -> Result<(), Reason> {
    // Armed from the start, so that a process that stops or dies does not seem to have finished either.
    let _ = tcp.set_zero_linger();
    let (mut reader, mut writer) = tcp.split();
    let written = CancellationToken::new();
    let inward = async {
        into_pipe(&mut reader, pipe).await?;
        watch_half_closed(reader.as_ref(), &written).await.map_err(broken)
    };
    let outward = async { out_of_pipe(pipe, &mut writer).await.inspect(|()| written.cancel()) };
    both_ways(pipe, inward, outward).await?;
    socket2::SockRef::from(&tcp).set_linger(None).map_err(broken)
}

/// A stream may be quiet for days, so only the kernel's probes can tell that its client is gone.
pub fn tune(tcp: &TcpStream) {
    let probes = socket2::TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    let _ = tcp.set_nodelay(true);
    let _ = socket2::SockRef::from(tcp).set_tcp_keepalive(&probes);
}

/// Fails if a connection that has been read to its end breaks before all is `written` to it, which no read would show.
/// A peer that has closed for good answers the kernel's probes with a reset.
pub async fn watch_half_closed(tcp: &TcpStream, written: &CancellationToken) -> io::Result<()> {
    tokio::select! {
        biased;
        () = written.cancelled() => Ok(()),
        _ = tcp.ready(Interest::ERROR) => Err(io::ErrorKind::ConnectionReset.into()),
    }
}

pub async fn into_pipe(reader: Reader<'_>, pipe: &Pipe) -> Result<(), Reason> {
    let mut buffer = BytesMut::with_capacity(SMALL_READ_BYTES);
    loop {
        let read = tokio::select! {
            biased;
            read = reader.read_buf(&mut buffer) => read.map_err(broken)?,
            // Whether it left cleanly is for the other direction to find.
            _ = pipe.abandoned() => return Ok(()),
        };
        if read == 0 {
            pipe.finish();
            return Ok(());
        }
        if pipe.send(buffer.split().freeze()).await.is_err() {
            return Ok(());
        }
        buffer.reserve(if read < SMALL_READ_BYTES { SMALL_READ_BYTES } else { BULK_READ_BYTES });
    }
}

pub async fn out_of_pipe(pipe: &Pipe, writer: Writer<'_>) -> Result<(), Reason> {
    while let Some(chunk) = pipe.recv().await? {
        writer.write_all(&chunk).await.map_err(broken)?;
        writer.flush().await.map_err(broken)?;
    }
    writer.shutdown().await.map_err(broken)
}

/// Waits for the other end to leave without having finished.
pub async fn was_reset(pipe: &Pipe) -> Reason {
    pipe.abandoned().await;
    match poll_fn(|cx| pipe.poll_take(cx, 0)).await {
        Err(reason) => reason,
        Ok(_) => std::future::pending().await,
    }
}

pub fn broken(error: io::Error) -> Reason {
    let cause = match error.kind() {
        // How TLS shows a connection that was dropped, in words that point to its manual.
        io::ErrorKind::UnexpectedEof => "it was cut".into(),
        _ => text::causes(&error),
    };
    Reason::new(Code::CONNECTION_LOST, format!("the connection broke: {cause}"))
}

#[cfg(test)]
mod tests {
    use tokio::{io::DuplexStream, task::JoinHandle};

    use super::*;

    /// The far end of a pipe, and a peer whose connection holds only a few bytes.
    fn spliced() -> (Pipe, DuplexStream, JoinHandle<Result<(), Reason>>) {
        let ((near, far), (io, peer)) = (Pipe::pair(), tokio::io::duplex(8));
        let (mut reader, mut writer) = tokio::io::split(io);
        (far, peer, tokio::spawn(async move { splice(&near, &mut reader, &mut writer).await }))
    }

    #[tokio::test(start_paused = true)]
    async fn a_reset_ends_a_write_that_its_peer_never_takes() {
        let (far, _peer, splicing) = spliced();
        far.push(vec![0; 100].into());
        tokio::time::sleep(Duration::from_secs(1)).await;
        far.reset(Reason::new(Code::OFFLINE, "gone"));
        assert_eq!(splicing.await.unwrap(), Err(Reason::new(Code::OFFLINE, "gone")));
    }

    #[tokio::test]
    async fn a_peer_that_half_closes_and_then_vanishes_frees_a_quiet_stream() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let ((near, far), (tcp, _)) = (Pipe::pair(), listener.accept().await.unwrap());
        tokio::spawn(async move { splice_tcp(&near, tcp).await });
        peer.shutdown().await.unwrap();
        assert_eq!((far.recv().await, far.left()), (Ok(None), None));
        peer.set_zero_linger().unwrap();
        drop(peer);
        let left = tokio::time::timeout(Duration::from_secs(120), far.abandoned()).await.unwrap();
        assert_eq!(left.code, Code::CONNECTION_LOST);
    }

    #[tokio::test]
    async fn an_end_that_finishes_and_leaves_is_still_heard_in_full() {
        let (far, mut peer, splicing) = spliced();
        far.push(vec![7; 100].into());
        far.finish();
        drop(far);
        let mut heard = Vec::new();
        peer.read_to_end(&mut heard).await.unwrap();
        assert_eq!((heard, splicing.await.unwrap()), (vec![7; 100], Ok(())));
    }
}
