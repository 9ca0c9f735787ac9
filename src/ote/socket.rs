//! Runs a plain link over its websocket.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, MissedTickBehavior, Sleep, timeout},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message as Frame,
        error::ProtocolError,
        protocol::{
            CloseFrame, WebSocketConfig,
            frame::{
                self,
                coding::{CloseCode, Data, OpCode},
            },
        },
    },
};

use super::{
    Command, Link, MAX_MESSAGE_BYTES, Message,
    allowance::Allowance,
    link::{Ends, Inbox, Queue, ended},
    wire::bad,
};
use crate::{
    limits::{KIB, MIB},
    message::{Code, Reason},
};

/// A long message leaves in fragments, so that its body is never copied whole and a ping can pass it.
const FRAGMENT_BYTES: usize = 64 * KIB;
/// OTE-Stack reads nothing while it runs a request, and gives its `helm` a minute.
const BUSY_FOR: Duration = Duration::from_secs(120);

/// How often a peer is pinged, and how long it may be silent.
#[derive(Clone, Copy)]
pub struct Pulse {
    every: Duration,
    silence: Duration,
}

impl Pulse {
    /// For a shim or a controller, which answer no ping while they work.
    pub const PATIENT: Self = Self { every: Duration::from_secs(15), silence: BUSY_FOR };

    /// For a child or a parent. A busy child is heard only by its table, once a second.
    pub fn of(heartbeat: Duration) -> Self {
        Self { every: heartbeat, silence: (heartbeat * 5 / 3).max(Duration::from_secs(5)) }
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Fails a read that has waited too long. Any byte counts as life, as one message may take minutes.
pub(super) struct Watched {
    io: Box<dyn Duplex>,
    silence: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

impl Watched {
    pub fn new(io: Box<dyn Duplex>, pulse: Pulse) -> Self {
        Self { io, silence: pulse.silence, waiting: None }
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Poll::Ready(read) = Pin::new(&mut self.io).poll_read(cx, buf) {
            self.waiting = None;
            return Poll::Ready(read);
        }
        let silence = self.silence;
        let waiting = self.waiting.get_or_insert_with(|| Box::pin(tokio::time::sleep(silence)));
        waiting
            .as_mut()
            .poll(cx)
            .map(|()| Err(io::Error::new(io::ErrorKind::TimedOut, format!("silent for {silence:.0?}"))))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

pub(super) type Socket = WebSocketStream<Watched>;

pub(super) fn config() -> WebSocketConfig {
    let limit = Some(MAX_MESSAGE_BYTES);
    WebSocketConfig::default()
        .read_buffer_size(4 * KIB)
        .write_buffer_size(0)
        .max_frame_size(limit)
        .max_message_size(limit)
}

pub(super) fn start(socket: Socket, pulse: Pulse) -> Link {
    let (link, Ends { inbox, queue, closing }) = Link::new();
    tokio::spawn(async move {
        let (mut sink, mut stream) = socket.split();
        let allowance = Mutex::new(Allowance::default());
        let reason = tokio::select! {
            // An owner that closes also drops its channels, and its reason is the better one.
            biased;
            reason = closing => reason.unwrap_or_else(|_| ended()),
            Err(reason) = read(&mut stream, &inbox, &allowance) => reason,
            Err(reason) = write(&mut sink, queue, pulse, &allowance) => reason,
        };
        // A close frame holds 123 bytes of text, which OTE-Stack logs.
        let text = reason.to_string();
        let goodbye = CloseFrame { code: CloseCode::Away, reason: text[..text.floor_char_boundary(123)].into() };
        let leave = async move {
            let _ = timeout(Duration::from_secs(1), sink.send(Frame::Close(Some(goodbye)))).await;
            drop((sink, stream));
        };
        let _ = tokio::join!(leave, inbox.send(Err(reason)));
    });
    link
}

fn lost(error: Error) -> Reason {
    match error {
        Error::Capacity(_) => {
            Reason::new(Code::TOO_LARGE, format!("the plain peer sent a message over {} MiB", MAX_MESSAGE_BYTES / MIB))
        }
        Error::Io(error) if error.kind() == io::ErrorKind::TimedOut => {
            Reason::new(Code::HEARTBEAT_TIMEOUT, format!("the plain link timed out: {error}"))
        }
        Error::Io(error) => Reason::new(Code::CONNECTION_LOST, format!("the plain link broke: {error}")),
        Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)
        | Error::ConnectionClosed
        | Error::AlreadyClosed => ended(),
        error => bad("websocket frames", error),
    }
}

async fn read(stream: &mut SplitStream<Socket>, inbox: &Inbox, allowance: &Mutex<Allowance>) -> Result<(), Reason> {
    let mut last_table = None;
    loop {
        let frame = stream.next().await.ok_or_else(ended)?.map_err(lost)?;
        allowance.lock().spend(Instant::now())?;
        // Many messages may come from one read, which alone would never let another task run.
        tokio::task::coop::consume_budget().await;
        let message = match frame {
            Frame::Binary(bytes) => Message::decode(bytes)?,
            Frame::Close(Some(goodbye)) if !goodbye.reason.is_empty() => {
                return Err(Reason::new(
                    Code::CONNECTION_LOST,
                    format!("the peer closed the link: {}", goodbye.reason),
                ));
            }
            Frame::Close(_) => return Err(ended()),
            Frame::Text(_) => return Err(bad("websocket frames", "a message is not binary")),
            _ => continue,
        };
        // The table comes whole every second. Only a change goes on, so that an idle link above stays idle.
        match message.head.command() {
            Command::SubTreeRoute if last_table.as_ref() == Some(&message.body) => continue,
            Command::SubTreeRoute => last_table = Some(message.body.clone()),
            Command::ClusterRegist | Command::ClusterUnregist => last_table = None,
            _ => {}
        }
        inbox.send(Ok(message)).await.map_err(|_| ended())?;
    }
}

async fn write(
    sink: &mut SplitSink<Socket, Frame>,
    mut queue: Queue,
    pulse: Pulse,
    allowance: &Mutex<Allowance>,
) -> Result<(), Reason> {
    let mut pings = tokio::time::interval_at(Instant::now() + pulse.every, pulse.every);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let (message, _room) = tokio::select! {
            Some(queued) = queue.recv() => queued,
            _ = pings.tick() => {
                send(sink, Frame::Ping(Bytes::new())).await?;
                continue;
            }
        };
        if message.head.command() == Command::ControlReq {
            allowance.lock().expect(message.head.selector.split(',').count());
        }
        let (mut first, mut rest) = (message.encode_start(), message.body);
        first.extend_from_slice(&rest.split_to(rest.len().min(FRAGMENT_BYTES)));
        let fragment = |bytes: Bytes, kind, last| Frame::Frame(frame::Frame::message(bytes, OpCode::Data(kind), last));
        send(sink, fragment(first.into(), Data::Binary, rest.is_empty())).await?;
        while !rest.is_empty() {
            if futures::FutureExt::now_or_never(pings.tick()).is_some() {
                send(sink, Frame::Ping(Bytes::new())).await?;
            }
            let next = rest.split_to(rest.len().min(FRAGMENT_BYTES));
            send(sink, fragment(next, Data::Continue, rest.is_empty())).await?;
        }
    }
}

async fn send(sink: &mut SplitSink<Socket, Frame>, frame: Frame) -> Result<(), Reason> {
    let stalled = |_| Reason::new(Code::TIMEOUT, format!("the plain peer has read nothing for {BUSY_FOR:?}"));
    timeout(BUSY_FOR, sink.send(frame)).await.map_err(stalled)?.map_err(lost)
}
