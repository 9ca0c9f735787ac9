//! Runs a plain link over its websocket.
//!
//! tungstenite encodes and decodes the frames, but its own stream is not used. That reads each message whole before
//! anyone can count it against a budget, and keeps a buffer the size of the longest frame until the link ends.

use std::{
    hash::{BuildHasher, RandomState},
    io::Cursor,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, WriteHalf},
    sync::mpsc,
    time::{Instant, MissedTickBehavior, timeout},
};
use tokio_tungstenite::tungstenite::protocol::{
    CloseFrame, Role,
    frame::{
        Frame, FrameHeader,
        coding::{CloseCode, Control, Data, OpCode},
    },
};

use super::{Inbox, Link, LinkEnds, Queue, ended, rate::MessageRate};
use crate::{
    identity::random,
    limits::{KIB, MIB},
    message::{Code, Reason},
    ote::{
        budgets::{Account, Reservation},
        wire::{Command, MAX_MESSAGE_BYTES, Message, bad},
    },
    tunnel::transport::Io,
};

/// A long message leaves in fragments, so that its body is never copied whole and a ping can pass it.
const FRAGMENT_BYTES: usize = 64 * KIB;
/// OTE-Stack reads nothing while it runs a request, and gives its `helm` a minute.
const BUSY_FOR: Duration = Duration::from_secs(120);
/// The longest payload of a ping, a pong or a close, by RFC 6455.
const MAX_CONTROL_BYTES: usize = 125;

/// How often a peer is pinged, and how long it may be silent.
#[derive(Clone, Copy)]
pub struct KeepAlive {
    interval: Duration,
    timeout: Duration,
}

impl KeepAlive {
    /// For a shim or a controller, which answer no ping while they work.
    pub const PATIENT: Self = Self { interval: Duration::from_secs(15), timeout: BUSY_FOR };

    /// For a child or a parent. A busy child answers no ping, but still sends its table of routes each second.
    pub fn of(heartbeat: Duration) -> Self {
        Self { interval: heartbeat, timeout: (heartbeat * 5 / 3).max(Duration::from_secs(5)) }
    }
}

/// `unread` is what came in behind the HTTP handshake.
pub(super) fn start(io: Box<dyn Io>, unread: Vec<u8>, role: Role, keep_alive: KeepAlive, account: Account) -> Link {
    let (link, LinkEnds { inbox, queue, closing }) = Link::new(account.clone());
    tokio::spawn(async move {
        let ((input, output), (ping_sender, pings), rate) = (io::split(io), mpsc::channel(1), Mutex::default());
        let input = BufReader::with_capacity(4 * KIB, Cursor::new(unread).chain(input));
        let mut reader = Reader { input, role, timeout: keep_alive.timeout, pings: ping_sender, rate: &rate };
        let mut writer = Writer { output, role, unsent: Bytes::new() };
        let reason = tokio::select! {
            // An owner that closes the link also drops its channels, and the reason that it gave says more.
            biased;
            reason = closing => reason.unwrap_or_else(|_| ended()),
            Err(reason) = reader.run(&inbox, &account) => reason,
            Err(reason) = writer.run(queue, pings, keep_alive.interval, &rate) => reason,
        };
        drop(reader);
        // OTE-Stack logs the text of a close frame. Its code takes two bytes of the payload.
        let text = reason.to_string();
        let text = text[..text.floor_char_boundary(MAX_CONTROL_BYTES - 2)].into();
        let close = Frame::close(Some(CloseFrame { code: CloseCode::Away, reason: text }));
        let say_goodbye = async move { drop(timeout(Duration::from_secs(1), writer.send(close)).await) };
        let _ = tokio::join!(say_goodbye, inbox.send(Err(reason)));
    });
    link
}

fn broken(error: io::Error) -> Reason {
    Reason::new(Code::CONNECTION_LOST, format!("the plain link broke: {error}"))
}

struct Reader<'a, R> {
    input: R,
    role: Role,
    timeout: Duration,
    /// For the writer to answer.
    pings: mpsc::Sender<Vec<u8>>,
    rate: &'a Mutex<MessageRate>,
}

impl<R: AsyncRead + Unpin> Reader<'_, R> {
    async fn run(&mut self, inbox: &Inbox, account: &Account) -> Result<(), Reason> {
        let (hasher, mut last_table) = (RandomState::new(), None);
        loop {
            let message = self.message(account).await?;
            self.rate.lock().count(Instant::now())?;
            // One read may bring many messages, and the socket alone would then seldom yield to other tasks.
            tokio::task::coop::consume_budget().await;
            // The table of routes comes whole every second. Passing on only a changed one keeps the links above idle.
            match message.head.command() {
                Command::SubTreeRoute => {
                    let table = hasher.hash_one(&message.body);
                    if last_table.replace(table) == Some(table) {
                        continue;
                    }
                }
                Command::ClusterRegist | Command::ClusterUnregist => last_table = None,
                _ => {}
            }
            inbox.send(Ok(message)).await.map_err(|_| ended())?;
        }
    }

    /// The next data message. Control frames may come before it, and between its fragments.
    async fn message(&mut self, account: &Account) -> Result<Message, Reason> {
        let (mut bytes, mut reservation) = (Vec::new(), None::<Reservation>);
        loop {
            let (header, length) = self.header().await?;
            match (header.opcode, &mut reservation) {
                (OpCode::Control(kind), reservation) if header.is_final && length <= MAX_CONTROL_BYTES => {
                    if let Some(reservation) = reservation {
                        // Only checks the message's deadline, which pings must not put off.
                        reservation.grow(0, MAX_MESSAGE_BYTES).await?;
                    }
                    self.control(kind, &header, length).await?;
                    continue;
                }
                (OpCode::Data(Data::Binary), None) | (OpCode::Data(Data::Continue), Some(_)) => {}
                (OpCode::Data(Data::Text), _) => return Err(bad("websocket frames", "a message is not binary")),
                _ => return Err(bad("websocket frames", "a frame is out of place, or too long for its kind")),
            }
            let (start, end) = (bytes.len(), bytes.len().saturating_add(length));
            if end > MAX_MESSAGE_BYTES {
                let text = format!("the plain peer sent a message over {} MiB", MAX_MESSAGE_BYTES / MIB);
                return Err(Reason::new(Code::TOO_LARGE, text));
            }
            let mut growing = reservation.take().unwrap_or_else(|| Reservation::new(account));
            loop {
                let piece = FRAGMENT_BYTES.min(end - bytes.len());
                growing.grow(piece, if header.is_final { end } else { MAX_MESSAGE_BYTES }).await?;
                self.read(&mut bytes, piece).await?;
                if bytes.len() == end {
                    break;
                }
            }
            unmask(&mut bytes[start..], &header);
            if header.is_final {
                let Message { head, body } = Message::decode(bytes.into())?;
                return Ok(Message { head, body: growing.attach_to(body) });
            }
            reservation = Some(growing);
        }
    }

    /// With the length of the frame's payload.
    async fn header(&mut self) -> Result<(FrameHeader, usize), Reason> {
        let mut bytes = Vec::new();
        let (header, length) = loop {
            self.read(&mut bytes, 1).await?;
            match FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(|error| bad("websocket frames", error))? {
                Some(parsed) => break parsed,
                None => continue,
            }
        };
        if header.rsv1 || header.rsv2 || header.rsv3 || header.mask.is_some() != (self.role == Role::Server) {
            return Err(bad("websocket frames", "a frame has reserved bits, or only the wrong side masks"));
        }
        Ok((header, length.try_into().unwrap_or(usize::MAX)))
    }

    async fn control(&mut self, kind: Control, header: &FrameHeader, length: usize) -> Result<(), Reason> {
        let mut payload = Vec::new();
        self.read(&mut payload, length).await?;
        unmask(&mut payload, header);
        match kind {
            // One pong that waits is answer enough.
            Control::Ping => drop(self.pings.try_send(payload)),
            Control::Close if length > 2 => {
                let text = format!("the peer closed the link: {}", String::from_utf8_lossy(&payload[2..]));
                return Err(Reason::new(Code::CONNECTION_LOST, text));
            }
            Control::Close => return Err(ended()),
            _ => {}
        }
        self.rate.lock().count(Instant::now())
    }

    /// Appends exactly `length` bytes. The timeout is for each read, since a long message may take minutes.
    async fn read(&mut self, bytes: &mut Vec<u8>, length: usize) -> Result<(), Reason> {
        let (mut input, silence) = ((&mut self.input).take(length as u64), self.timeout);
        let silent =
            |_| Reason::new(Code::HEARTBEAT_TIMEOUT, format!("the plain link timed out: silent for {silence:.0?}"));
        bytes.reserve(length);
        while input.limit() > 0 {
            if timeout(silence, input.read_buf(bytes)).await.map_err(silent)?.map_err(broken)? == 0 {
                return Err(ended());
            }
        }
        Ok(())
    }
}

fn unmask(payload: &mut [u8], header: &FrameHeader) {
    let Some(mask) = header.mask else { return };
    let wide_mask = u128::from_ne_bytes(std::array::from_fn(|index| mask[index % 4]));
    let (words, rest) = payload.as_chunks_mut();
    words.iter_mut().for_each(|word| *word = (u128::from_ne_bytes(*word) ^ wide_mask).to_ne_bytes());
    rest.iter_mut().enumerate().for_each(|(index, byte)| *byte ^= mask[index % 4]);
}

struct Writer {
    output: WriteHalf<Box<dyn Io>>,
    role: Role,
    /// What is left of a frame whose `send` was cancelled. It must go out before the close frame.
    unsent: Bytes,
}

impl Writer {
    async fn run(
        &mut self,
        mut queue: Queue,
        mut peer_pings: mpsc::Receiver<Vec<u8>>,
        interval: Duration,
        rate: &Mutex<MessageRate>,
    ) -> Result<(), Reason> {
        let mut pings = tokio::time::interval_at(Instant::now() + interval, interval);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The part of a body that has not been sent yet, and the permits of its message.
        let (mut rest, mut _permits) = (Bytes::new(), None);
        loop {
            let (kind, start) = tokio::select! {
                biased;
                Some(payload) = peer_pings.recv() => {
                    self.send(Frame::pong(payload)).await?;
                    continue;
                }
                _ = pings.tick() => {
                    self.send(Frame::ping(Bytes::new())).await?;
                    continue;
                }
                () = async {}, if !rest.is_empty() => (Data::Continue, Vec::new()),
                Some((message, permits)) = queue.recv() => {
                    if message.head.command() == Command::ControlReq {
                        rate.lock().expect_answers(message.head.selector.split(',').count());
                    }
                    let start = message.encode_start();
                    (rest, _permits) = (message.body, Some(permits));
                    (Data::Binary, start)
                }
            };
            let fragment = [&start[..], &rest.split_to(rest.len().min(FRAGMENT_BYTES))].concat();
            self.send(Frame::message(fragment, OpCode::Data(kind), rest.is_empty())).await?;
            if rest.is_empty() {
                (rest, _permits) = (Bytes::new(), None);
            }
        }
    }

    async fn send(&mut self, mut frame: Frame) -> Result<(), Reason> {
        frame.header_mut().mask = (self.role == Role::Client).then(random);
        let mut bytes = self.unsent.to_vec();
        frame.format(&mut bytes).expect("a Vec takes every write");
        self.unsent = bytes.into();
        let stalled = |_| Reason::new(Code::TIMEOUT, format!("the plain peer has read nothing for {BUSY_FOR:?}"));
        timeout(BUSY_FOR, self.output.write_all_buf(&mut self.unsent)).await.map_err(stalled)?.map_err(broken)?;
        self.unsent = Bytes::new();
        self.output.flush().await.map_err(broken)
    }
}
