//! Two multiplexers back to back, with no runtime.

use std::{
    collections::VecDeque,
    task::{Context, Poll, Waker},
};

use super::*;
use crate::{
    limits::{KIB, MIB},
    message::{Kind, message_id},
};

struct End {
    mux: Mux,
    inbox: VecDeque<ClusterMessage>,
    /// Batches on their way to this end.
    wire: VecDeque<Bytes>,
}

impl End {
    fn new(side: Side) -> Self {
        Self { mux: Mux::new(side), inbox: VecDeque::new(), wire: VecDeque::new() }
    }

    fn write_to(&mut self, peer: &mut Self) -> bool {
        let mut batch = Vec::new();
        self.mux.write_batch(&mut batch, usize::MAX);
        assert!(batch.len() <= MAX_BATCH_BYTES);
        let wrote = !batch.is_empty();
        peer.wire.extend(wrote.then(|| batch.into()));
        wrote
    }

    fn read(&mut self) -> bool {
        let batch = self.wire.pop_front();
        batch.map(|batch| self.mux.handle_batch(batch, |message| self.inbox.push_back(message)).unwrap()).is_some()
    }
}

fn link() -> (End, End) {
    (End::new(Side::Parent), End::new(Side::Child))
}

fn cross(a: &mut End, b: &mut End) -> bool {
    cross_in(Duration::from_millis(300), a, b)
}

/// Half a round trip: each end sends all that its credit allows, and then both read.
fn cross_in(delay: Duration, a: &mut End, b: &mut End) -> bool {
    while a.write_to(b) | b.write_to(a) {}
    a.mux.handle_time(a.mux.conditions.now + delay);
    b.mux.handle_time(b.mux.conditions.now + delay);
    let moved = !a.wire.is_empty() || !b.wire.is_empty();
    while a.read() | b.read() {}
    moved
}

fn settle(a: &mut End, b: &mut End) {
    while cross(a, b) {}
}

pub(super) fn request(id: u64, bytes: usize) -> ClusterMessage {
    ClusterMessage::raw(Kind::REQUEST, id, Route::Request(vec![]), vec![id as u8; bytes].into())
}

pub(super) fn answer(id: u64, bytes: usize) -> ClusterMessage {
    ClusterMessage::raw(Kind::ANSWER, id, Route::Answer(vec![]), vec![id as u8; bytes].into())
}

pub(super) fn with_stream(mut message: ClusterMessage) -> (ClusterMessage, Pipe) {
    let (near, far) = Pipe::pair();
    message.stream = Some(far);
    (message, near)
}

fn open(parent: &mut End, child: &mut End) -> (Pipe, Pipe) {
    open_as(&Owner::FLEET, parent, child)
}

fn open_as(owner: &Owner, parent: &mut End, child: &mut End) -> (Pipe, Pipe) {
    let (message, near) = with_stream(request(message_id(owner, 0), 0));
    parent.mux.send(message).unwrap();
    settle(parent, child);
    (near, child.inbox.pop_back().unwrap().stream.unwrap())
}

fn take(pipe: &Pipe, most: usize) -> Poll<Result<Option<Bytes>, Reason>> {
    pipe.poll_take(&mut Context::from_waker(Waker::noop()), most)
}

pub(super) fn take_all(pipe: &Pipe) -> usize {
    let next = || if let Poll::Ready(Ok(chunk)) = take(pipe, usize::MAX) { chunk } else { None };
    std::iter::from_fn(next).map(|chunk| chunk.len()).sum()
}

fn ids(end: &mut End) -> Vec<u64> {
    end.inbox.drain(..).map(|message| message.head.id).collect()
}

#[test]
fn control_goes_first_and_a_large_message_holds_up_no_small_one() {
    let (mut parent, mut child) = link();
    parent.mux.send(request(1, 8 * MIB)).unwrap();
    parent.mux.send(request(2, 10)).unwrap();
    parent.mux.send(ClusterMessage::raw(Kind::PATH, 3, Route::Hop, Bytes::new())).unwrap();
    parent.write_to(&mut child);
    child.read();
    assert_eq!(ids(&mut child), [3, 2]);
    settle(&mut parent, &mut child);
    assert_eq!(child.inbox[0].payload, vec![1; 8 * MIB]);
}

#[test]
fn a_small_piece_that_waits_does_not_keep_a_large_batch() {
    let (mut parent, mut child) = link();
    let (_near, far) = open(&mut parent, &mut child);
    let mut batch = Vec::new();
    Frame::Data(FlowId(4), 4096).write(&mut batch);
    batch.resize(batch.len() + 4096, 7);
    while batch.len() < MAX_BATCH_BYTES {
        Frame::Pong.write(&mut batch);
    }
    let batch = Bytes::from(batch);
    child.mux.handle_batch(batch.clone(), drop).unwrap();
    assert!(batch.is_unique());
    assert_eq!(take_all(&far), 4096);
}

#[test]
fn a_cancel_withdraws_a_request_that_is_half_sent() {
    let (mut parent, mut child) = link();
    parent.mux.send(request(1, MIB)).unwrap();
    parent.mux.send(request(2, MIB)).unwrap();
    cross(&mut parent, &mut child);
    parent.mux.send(ClusterMessage::cancel(1)).unwrap();
    settle(&mut parent, &mut child);
    assert_eq!(child.inbox[0].payload, vec![2; MIB]);
    assert_eq!(ids(&mut child), [2]);
}

#[test]
fn a_full_queue_refuses_requests_and_names_those_that_never_left() {
    let mut mux = Mux::new(Side::Parent);
    let sent: Vec<_> = (0..5).map(|id| mux.send(request(id, 8 * MIB)).map_err(|reason| reason.code)).collect();
    assert_eq!(sent, [Ok(()), Ok(()), Ok(()), Err(Code::OVERLOADED), Err(Code::OVERLOADED)]);
    assert!(mux.closing().is_none());
    assert_eq!(mux.abort(&Reason::new(Code::CONNECTION_LOST, "")), [0, 1, 2]);
}

#[test]
fn a_user_who_fills_the_queue_neither_keeps_out_nor_delays_another() {
    let (mut parent, mut child) = link();
    let (hog, other) = (message_id(&Owner::user("hog"), 0), message_id(&Owner::user("other"), 0));
    let queued = (hog..).take_while(|id| parent.mux.send(request(*id, MIB)).is_ok()).count();
    assert_eq!(queued, 27);
    parent.mux.send(request(other, 8 * MIB)).unwrap();
    let mut arrived = Vec::new();
    while cross(&mut parent, &mut child) {
        arrived.extend(ids(&mut child));
    }
    assert!(arrived[..2].contains(&other));
    arrived.retain(|id| *id != other);
    assert_eq!(arrived, Vec::from_iter(hog..hog + 27));
}

#[test]
fn a_window_is_given_back_with_its_last_byte_though_the_reader_stays() {
    let (mut parent, mut child) = link();
    let (reader, writer) = open(&mut parent, &mut child);
    writer.push(vec![0; 50 * KIB].into());
    writer.finish();
    drop(writer);
    settle(&mut parent, &mut child);
    assert_eq!(parent.mux.budgets.windows.used(), 46 * KIB);
    assert_eq!((take_all(&reader), parent.mux.budgets.windows.used()), (50 * KIB, 0));
}

#[test]
fn messages_that_are_held_earn_no_credit() {
    let (mut parent, mut child) = link();
    (0..100).for_each(|id| child.mux.send(answer(id, 8 * KIB)).unwrap());
    settle(&mut parent, &mut child);
    assert_eq!(parent.inbox.len(), 3);
    let mut seen = Vec::new();
    while !parent.inbox.is_empty() {
        seen.extend(ids(&mut parent));
        settle(&mut parent, &mut child);
    }
    assert_eq!(seen, (0..100).collect::<Vec<_>>());
}

#[test]
fn a_stalled_reader_stops_only_its_own_stream() {
    let (mut parent, mut child) = link();
    let (stalled, stalled_writer) = open(&mut parent, &mut child);
    let (reader, writer) = open(&mut parent, &mut child);
    stalled_writer.push(vec![0; 4 * MIB].into());
    writer.push(vec![0; 4 * MIB].into());
    let mut read = 0;
    while cross(&mut parent, &mut child) {
        read += take_all(&reader);
    }
    assert_eq!(read, 4 * MIB);
    assert_eq!(take_all(&stalled), 128 * KIB);
}

#[test]
fn a_window_grows_to_fill_a_long_fat_link_and_is_given_back_when_idle() {
    let (mut parent, mut child) = link();
    let (reader, writer) = open(&mut parent, &mut child);
    writer.push(vec![0; 24 * MIB].into());
    let mut round_trip = || {
        cross(&mut parent, &mut child);
        let read = take_all(&reader);
        cross(&mut parent, &mut child);
        read
    };
    let read: Vec<_> = (0..8).map(|_| round_trip()).collect();
    assert!(read[4] > 50_000_000 / 8 * 6 / 10, "50 Mbit/s at 600 ms: {read:?}");
    assert_eq!(read.iter().sum::<usize>(), 24 * MIB);
    assert!(parent.mux.budgets.windows.used() > 0);
    while child.mux.wants_sweep() {
        child.mux.sweep();
        settle(&mut parent, &mut child);
    }
    assert_eq!(parent.mux.budgets.windows.used(), 0);
}

#[test]
fn a_window_is_no_larger_than_its_round_trip_can_use_and_makes_way_for_small_exchanges() {
    let plenty = Bytes::from(vec![0; 8 * MIB]);
    // No window takes more of the budget than it leaves, and the other stream has had its first step.
    let half = (16 * MIB - 124 * KIB) / 2 + 4 * KIB;
    for (micros, alone, sharing) in [(50, MIB, 32 * KIB), (2000, 2_500_000, 500_000), (600_000, half, half)] {
        let (mut parent, mut child) = link();
        let ((reader, writer), (ear, mouth)) = (open(&mut parent, &mut child), open(&mut parent, &mut child));
        let mut settled = |chatter: &'static str| {
            let pause = parent.mux.conditions.now + INTERACTIVE_FOR;
            parent.mux.handle_time(pause);
            let round_trip = |_| {
                writer.push(plenty.clone());
                if !chatter.is_empty() {
                    mouth.push(chatter.into());
                }
                cross_in(Duration::from_micros(micros / 2), &mut parent, &mut child);
                let read = take_all(&reader);
                take_all(&ear);
                cross_in(Duration::from_micros(micros / 2), &mut parent, &mut child);
                read
            };
            Vec::from_iter((0..7).map(round_trip))[6]
        };
        settled("");
        assert_eq!(["", "key", ""].map(settled), [alone, sharing, alone], "{micros} µs");
    }
}

#[test]
fn a_half_close_a_reset_and_a_lost_link_each_arrive_as_what_they_are() {
    let (mut parent, mut child) = link();
    let (near, far) = open(&mut parent, &mut child);
    near.finish();
    settle(&mut parent, &mut child);
    assert_eq!(take(&far, 9), Poll::Ready(Ok(None)));
    far.push("still".into());
    settle(&mut parent, &mut child);
    assert_eq!(take(&near, 9), Poll::Ready(Ok(Some("still".into()))));
    let broke = Reason::new(Code::DESTINATION, "it broke");
    far.reset(broke.clone());
    settle(&mut parent, &mut child);
    assert_eq!(take(&near, 9), Poll::Ready(Err(broke)));

    let (near, _far) = open(&mut parent, &mut child);
    let lost = Reason::new(Code::CONNECTION_LOST, "lost");
    parent.mux.abort(&lost);
    assert_eq!(take(&near, 9), Poll::Ready(Err(lost)));
}

#[test]
fn past_the_limit_of_streams_a_parent_refuses_and_a_child_waits() {
    let (mut parent, mut child) = link();
    let (hog, other, admin) = (Owner::user("hog"), Owner::user("other"), Owner::admin("admin"));
    let mut held: Vec<_> = (0..1024).map(|_| open_as(&hog, &mut parent, &mut child)).collect();
    let (message, refused) = with_stream(request(message_id(&hog, 0), 0));
    assert_eq!(parent.mux.send(message).unwrap_err().code, Code::OVERLOADED);
    assert_eq!(refused.left().unwrap().code, Code::OVERLOADED);
    held.pop();
    settle(&mut parent, &mut child);
    held.push(open_as(&hog, &mut parent, &mut child));
    // However many users take all that they can, an admin has room, and the peer's limit is kept.
    for user in 0..20 {
        let id = message_id(&Owner::user(&user.to_string()), 0);
        while parent.mux.send(with_stream(request(id, 0)).0).is_ok() {}
    }
    assert_eq!(parent.mux.budgets.streams.used(), 1536 - 153);
    parent.mux.send(with_stream(request(message_id(&admin, 0), 0)).0).unwrap();

    let ((mut parent, mut child), share) = (link(), 1706);
    for sequence in 0..=share {
        child.mux.send(with_stream(answer(message_id(&hog, sequence), 0)).0).unwrap();
    }
    let mut answers = Vec::new();
    while cross(&mut parent, &mut child) {
        answers.extend(parent.inbox.drain(..).map(|message| message.stream));
    }
    child.mux.send(answer(9999, 0)).unwrap();
    child.mux.send(with_stream(answer(message_id(&other, 0), 0)).0).unwrap();
    settle(&mut parent, &mut child);
    assert_eq!((answers.len() as u64, ids(&mut parent)), (share, vec![9999, message_id(&other, 0)]));
    answers.pop();
    settle(&mut parent, &mut child);
    assert_eq!(ids(&mut parent), [message_id(&hog, share)]);
}

#[test]
fn a_cancel_withdraws_an_own_answer_and_an_answer_that_waits_for_a_stream_slot_keeps_no_credit() {
    let ((mut parent, mut child), credit) = (link(), Arc::new(()));
    let passed_up = |message| ClusterMessage { hold: Some(Box::new(credit.clone())), ..message };
    for message in [answer(1, 10), passed_up(answer(2, 10)), passed_up(with_stream(answer(3, 10)).0)] {
        child.mux.send(message).unwrap();
    }
    assert_eq!(Arc::strong_count(&credit), 2);
    assert_eq!([1, 2, 3].map(|id| child.mux.withdraw(id)), [true, false, false]);
    settle(&mut parent, &mut child);
    assert_eq!(ids(&mut parent), [2, 3]);
}

#[test]
fn a_peer_that_breaks_a_rule_is_found_out() {
    let piece = |flow, length: usize| {
        let mut batch = Vec::new();
        Frame::Data(FlowId(flow), length as u32).write(&mut batch);
        [batch, vec![0; length]].concat()
    };
    let frame = |frame: Frame| crate::message::codec::encode(&frame).to_vec();
    for (batch, fault) in [
        ([piece(0, 16 * KIB), piece(0, 1)].concat(), "message is too long"),
        (piece(1, 16 * KIB + 1), "too long"),
        (frame(Frame::Data(FlowId(1), u32::MAX)), "cut short"),
        (piece(9, 1), "unknown stream"),
        (piece(4, 16 * KIB).repeat(9), "more than its credit"),
        (frame(Frame::Yield(FlowId(0), 1 << 20)), "credit that it lacks"),
        (frame(Frame::Credit(FlowId(0), u32::MAX)), "more credit"),
        (frame(Frame::End(FlowId(4), None)).repeat(2), "twice"),
        (vec![200], "malformed"),
    ] {
        let (mut parent, mut child) = link();
        let _stream = open(&mut parent, &mut child);
        let reason = parent.mux.handle_batch(batch.into(), drop).unwrap_err();
        assert!(reason.code == Code::PROTOCOL && reason.to_string().contains(fault), "{fault}: {reason}");
    }
}

#[test]
fn damaged_batches_cause_no_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..2000 {
        let (mut parent, mut child) = link();
        let (message, near) = with_stream(request(1, 5));
        near.push("bytes".into());
        near.finish();
        parent.mux.send(message).unwrap();
        parent.write_to(&mut child);
        let mut batch = child.wire.pop_front().unwrap().to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..batch.len());
            batch[at] = if rng.bool() { rng.u8(..12) } else { rng.u8(..) };
        }
        refused += usize::from(child.mux.handle_batch(batch.into(), drop).is_err());
        child.write_to(&mut parent);
    }
    assert!(refused > 1000);
}

/// One end of a stream, whose bytes count up so that the other end can check them.
struct Talker {
    pipe: Pipe,
    written: usize,
    read: usize,
    finished: bool,
}

#[test]
fn under_any_schedule_bytes_arrive_in_order_and_everything_is_freed() {
    const LENGTH: usize = 100 * KIB;
    let pattern = Bytes::from((0..LENGTH).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    let talker = |pipe| Talker { pipe, written: 0, read: 0, finished: false };
    let mut completed = 0;
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut parent, mut child) = link();
        let mut talkers = Vec::new();
        for step in 0..3000 {
            let (here, there) = if rng.bool() { (&mut parent, &mut child) } else { (&mut child, &mut parent) };
            match rng.u8(..100) {
                0 if step < 1500 => {
                    let is_parent = here.mux.side == Side::Parent;
                    let (message, near) =
                        with_stream(if is_parent { request(step, 40 * KIB) } else { answer(step, 9) });
                    here.mux.send(message).unwrap();
                    talkers.push(talker(near));
                }
                1 => here.mux.sweep(),
                2..20 => drop(here.write_to(there)),
                20..38 => drop(here.read()),
                38..45 => talkers.extend(here.inbox.pop_front().and_then(|message| message.stream).map(talker)),
                choice if !talkers.is_empty() => {
                    let at = rng.usize(..talkers.len());
                    let talker = &mut talkers[at];
                    let end = LENGTH.min(talker.written + rng.usize(..20 * KIB));
                    talker.pipe.push(pattern.slice(talker.written..end));
                    talker.written = end;
                    if end == LENGTH && !std::mem::replace(&mut talker.finished, true) {
                        talker.pipe.finish();
                    }
                    let is_over = match take(&talker.pipe, rng.usize(1..32 * KIB)) {
                        Poll::Ready(Ok(Some(chunk))) => {
                            assert_eq!(chunk, pattern[talker.read..][..chunk.len()], "seed {seed}");
                            talker.read += chunk.len();
                            false
                        }
                        Poll::Ready(Ok(None)) => {
                            assert_eq!(talker.read, LENGTH, "seed {seed}");
                            completed += usize::from(talker.finished);
                            talker.finished
                        }
                        other => other.is_ready(),
                    };
                    if is_over || (choice == 99 && rng.u8(..4) == 0) {
                        talkers.swap_remove(at);
                    }
                }
                _ => {}
            }
        }
        talkers.clear();
        for _ in 0..40 {
            settle(&mut parent, &mut child);
            for end in [&mut parent, &mut child] {
                end.inbox.clear();
                end.mux.sweep();
            }
        }
        for end in [&parent, &child] {
            assert!(!end.mux.is_busy(), "seed {seed}");
            let LinkBudgets { windows, streams, send_queue, .. } = &end.mux.budgets;
            assert_eq!(
                [end.mux.peer_streams, windows.used(), streams.used(), send_queue.used()],
                [0; 4],
                "seed {seed}"
            );
        }
    }
    assert!(completed > 500, "only {completed} streams ran to their end");
}
