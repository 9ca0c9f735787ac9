//! A websocket and a multiplexer whose peer sends anything.

use std::{
    io::Cursor,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::{Message, WebSocket, protocol::Role};

use super::{Parser, accepted};
use crate::{
    channel::ClusterMessage,
    limits::{KIB, MAX_PIECE_BYTES},
    message::{Code, Kind, Reason, Route, codec},
    pipe::Pipe,
    tunnel::{FlowId, Frame, Mux, Side, Socket},
};

/// What a stream may carry before any credit.
const FIRST_WINDOW_BYTES: usize = 4 * KIB;

/// The side, how many bytes arrive at a time, and then the bytes. We read what a whole websocket library would.
pub const WEBSOCKET: Parser = Parser {
    check: |input| {
        let [side, width, bytes @ ..] = input else { return };
        let (side, role) = [(Side::Parent, Role::Server), (Side::Child, Role::Client)][usize::from(side % 2)];
        let (near, mut far) = tokio::io::duplex(usize::from(*width).max(1));
        let mut ours = Socket::new(Box::new(near), side, Default::default());
        let mut theirs = WebSocket::from_raw_socket(Cursor::new(bytes.to_vec()), role, None);
        let mut arriving = Box::pin(async move { far.write_all(bytes).await }).fuse();
        loop {
            let _ = (&mut arriving).now_or_never();
            // Each try is dropped unless it is ready, which must lose nothing.
            match ours.receive().now_or_never().map(accepted) {
                Some(Some(message)) => assert_eq!(theirs.read().ok(), Some(Message::Binary(message))),
                Some(None) => return,
                None => {}
            }
        }
    },
    seeds: || {
        let long = [&b"\0\x07\x82\xfe\0\x80mask"[..], &[7; 128], b"\x88\x80mask"].concat();
        vec![long, b"\x01\x01\x82\x02hi\x82\x7f\0\0\0\0\0\0\0\x01x\x89\0".to_vec()]
    },
};

/// The first byte is the side. Each step after it is an action, a length and that many bytes.
pub const MULTIPLEXER: Parser = Parser { check: multiplexer, seeds };

#[derive(Default)]
struct Ledger {
    pipes: Vec<Pipe>,
    granted: usize,
    taken: usize,
}

impl Ledger {
    fn keep(&mut self, pipe: Option<Pipe>) {
        self.granted += pipe.as_ref().map_or(0, |_| FIRST_WINDOW_BYTES);
        self.pipes.extend(pipe);
    }

    fn take_all(&mut self) {
        for pipe in &self.pipes {
            while let Poll::Ready(Ok(Some(chunk))) = pipe.poll_take(&mut Context::from_waker(Waker::noop()), KIB) {
                self.taken += chunk.len();
            }
        }
        assert!(self.taken <= self.granted, "{} bytes came in on {} of credit", self.taken, self.granted);
    }

    fn write(&mut self, mux: &mut Mux) {
        let mut batch = Vec::new();
        mux.write_batch(&mut batch, usize::MAX);
        let mut batch = Bytes::from(batch);
        while !batch.is_empty() {
            if let Frame::Credit(FlowId(4..), bytes) = Frame::read(&mut batch).expect("it writes whole frames").0 {
                self.granted += bytes as usize;
            }
        }
    }
}

fn multiplexer(input: &[u8]) {
    let Some((side, mut input)) = input.split_first() else { return };
    let (mut mux, mut ledger) = (Mux::new([Side::Parent, Side::Child][usize::from(side % 2)]), Ledger::default());
    let mut now = Duration::ZERO;
    while let [action, length, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min((*length).into()));
        let [first, second] = [0, 1].map(|at| usize::from(bytes.get(at).copied().unwrap_or(0)));
        let (mut batch, pipe) = (Vec::new(), ledger.pipes.get(first));
        match action % 9 {
            0 => batch = bytes.to_vec(),
            // More data than an input could hold.
            1 => {
                let length = MAX_PIECE_BYTES.min(second * 100);
                batch =
                    [codec::encode(&Frame::Data(FlowId(first as u64), length as u32)).into(), vec![0; length]].concat();
            }
            2 => {
                let (near, far) = Pipe::pair();
                let message =
                    ClusterMessage::raw(Kind::REQUEST, 1, Route::Request(vec![]), vec![0; first * 200].into());
                accepted(mux.send(ClusterMessage { stream: Some(far), ..message }));
                ledger.keep(Some(near));
            }
            3 => _ = accepted(mux.send(ClusterMessage::cancel(1))),
            4 => ledger.write(&mut mux),
            5 => ledger.take_all(),
            6 => pipe
                .into_iter()
                .for_each(|pipe| if second == 0 { pipe.finish() } else { pipe.push(vec![0; second * 100].into()) }),
            7 if pipe.is_some() => drop(ledger.pipes.remove(first)),
            _ if second == 0 => mux.sweep(),
            _ => {
                now += Duration::from_millis(second as u64);
                mux.handle_time(now);
            }
        }
        if accepted(mux.handle_batch(batch.into(), |message| ledger.keep(message.stream))).is_none() {
            break;
        }
    }
    ledger.take_all();
    ledger.write(&mut mux);
    mux.abort(&Reason::new(Code::CONNECTION_LOST, "the link ended"));
    for pipe in &ledger.pipes {
        let read = pipe.poll_take(&mut Context::from_waker(Waker::noop()), KIB);
        assert!(read.is_ready(), "a reader waits for ever on a link that has ended");
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let frames = |frames: &[(Frame, &[u8])]| {
        let bytes = Vec::from_iter(frames.iter().flat_map(|(frame, bytes)| [&codec::encode(frame), *bytes].concat()));
        [vec![0, bytes.len() as u8], bytes].concat()
    };
    let head = ClusterMessage::raw(Kind::ANSWER, 1, Route::Hop, Bytes::new()).encode_head();
    let (open, write, take, sweep) = (vec![2, 1, 100], vec![4, 0], vec![5, 0], vec![8, 0]);
    let script = |side: u8| {
        let (lane, theirs, ours) = (FlowId(1), FlowId(5 - u64::from(side)), FlowId(4 + u64::from(side)));
        let steps = [
            vec![side],
            frames(&[(Frame::Ping, b""), (Frame::Data(lane, 1), b"x"), (Frame::Abandon(lane), b"")]),
            frames(&[(Frame::Message(lane, head.len() as u32, Some(theirs)), &head), (Frame::Blocked(theirs), b"")]),
            open.clone(),
            frames(&[(Frame::Credit(FlowId(2), 50_000), b"")]),
            vec![1, 2, theirs.0 as u8, 40],
            take.clone(),
            write.clone(),
            vec![6, 2, 1, 200],
            frames(&[(Frame::Credit(ours, 9000), b""), (Frame::Yield(theirs, 1), b""), (Frame::Fin(theirs), b"")]),
            write.clone(),
            sweep.clone(),
            vec![7, 1, 0],
            frames(&[(Frame::End(theirs, None), b""), (Frame::Close(Reason::new(Code::SHUTDOWN, "bye")), b"")]),
        ];
        steps.concat()
    };
    vec![script(0), script(1)]
}
