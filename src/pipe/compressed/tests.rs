use std::task::Waker;

use futures::FutureExt;

use super::*;
use crate::{
    limits::{KIB, MIB},
    message::Code,
    pipe::splice::out_of_pipe,
};

/// The writer, its link's end, the reader's link's end, and the reader.
fn ends() -> [Pipe; 4] {
    let ((writer, from), (to, reader)) = (Pipe::pair(), Pipe::pair());
    from.compress_for_link();
    reader.expand_from_link();
    [writer, from, to, reader]
}

fn next(pipe: &Pipe) -> Result<Option<Bytes>, Reason> {
    pipe.recv().now_or_never().expect("nothing has come")
}

fn carry(from: &Pipe, to: &Pipe) {
    while let Some(Ok(Some(chunk))) = from.recv().now_or_never() {
        to.push(chunk);
    }
}

/// Stretches that shrink to nothing, by half, and not at all.
fn mixed(random: &mut fastrand::Rng) -> Vec<u8> {
    let mut content = Vec::new();
    for _ in 0..random.usize(..5) {
        let (highest, length) = ([0, 15, 255][random.usize(..3)], 1 << random.usize(..18));
        content.extend(std::iter::repeat_with(|| random.u8(..=highest)).take(length));
    }
    content
}

#[test]
fn each_write_can_be_read_before_the_next() {
    let ([writer, from, to, reader], mut random) = (ends(), fastrand::Rng::with_seed(1));
    for _ in 0..40 {
        let (event, mut read) = (mixed(&mut random), Vec::new());
        writer.push(event.clone().into());
        carry(&from, &to);
        while let Some(chunk) = reader.recv().now_or_never() {
            read.extend(chunk.unwrap().unwrap());
        }
        assert!(read == event);
    }
}

#[test]
fn any_window_and_any_cutting_into_pieces_carry_a_stream_whole() {
    let cx = &mut Context::from_waker(Waker::noop());
    for seed in 0..100 {
        let ([writer, from, to, reader], mut random) = (ends(), fastrand::Rng::with_seed(seed));
        let (sent, window) = (mixed(&mut random), random.usize(100..20_000));
        let (mut unsent, mut credit, mut read) = (Bytes::from(sent.clone()), window, Vec::new());
        for step in 0.. {
            assert!(step < 100_000, "seed {seed} is stuck");
            match unsent.len() {
                0 => writer.finish(),
                length => writer.push(unsent.split_to(length.min(1 << random.usize(..17)))),
            }
            match from.poll_take(cx, credit.min(random.usize(..20_000))).map(Result::unwrap) {
                Poll::Ready(Some(piece)) => {
                    credit -= piece.len();
                    to.push(piece);
                }
                Poll::Ready(None) => to.finish(),
                Poll::Pending => {}
            }
            match reader.poll_take(cx, random.usize(..20_000)).map(Result::unwrap) {
                Poll::Ready(Some(chunk)) => read.extend(chunk),
                Poll::Ready(None) => break,
                Poll::Pending => {}
            }
            credit += to.take_consumed(Waker::noop());
        }
        assert!(read == sent && credit + to.take_consumed(Waker::noop()) == window, "seed {seed}");
    }
}

#[test]
fn what_a_slow_reader_has_not_reached_stays_compressed_and_uncredited() {
    let [writer, from, to, reader] = ends();
    writer.push(vec![0; 64 * MIB].into());
    carry(&from, &to);
    assert_eq!(to.take_consumed(Waker::noop()), 0);
    for _ in 0..3 {
        assert!(next(&reader).unwrap().unwrap().len() <= 128 * KIB);
        assert!((1..100).contains(&to.take_consumed(Waker::noop())));
    }
}

#[test]
fn only_a_whole_stream_ends_cleanly() {
    let gone = Reason::new(Code::OFFLINE, "gone");
    for (cut, finishes, end) in [(0, true, Ok(5000)), (1, true, Err(Code::PROTOCOL)), (0, false, Err(Code::OFFLINE))] {
        let [writer, from, to, reader] = ends();
        writer.push(vec![7; 5000].into());
        let wire = next(&from).unwrap().unwrap();
        to.push(wire.slice(..wire.len() - cut));
        finishes.then(|| to.finish());
        to.reset(gone.clone());
        assert_eq!(next(&reader).map(|chunk| chunk.unwrap().len()).map_err(|reason| reason.code), end);
        assert_eq!(next(&reader).map_err(|reason| reason.code), end.map(|_| None));
    }
}

#[test]
fn a_bad_block_resets_the_link_too() {
    let [_writer, _from, to, reader] = ends();
    reader.push("unsent".into());
    reader.finish();
    to.push("no block".into());
    let reason = next(&reader).unwrap_err();
    assert_eq!(next(&to), Err(reason));
}

#[tokio::test]
async fn a_connection_that_takes_little_at_a_time_gets_it_all() {
    let ([writer, from, to, reader], mut random) = (ends(), fastrand::Rng::with_seed(2));
    let sent = (0..10).flat_map(|_| mixed(&mut random)).collect::<Vec<_>>();
    writer.push(sent.clone().into());
    carry(&from, &to);
    to.finish();
    let ((mut near, mut far), mut read) = (tokio::io::duplex(1000), Vec::new());
    let (written, _) = tokio::join!(out_of_pipe(&reader, &mut near), tokio::io::copy(&mut far, &mut read));
    assert!(written.is_ok() && read == sent);
}
