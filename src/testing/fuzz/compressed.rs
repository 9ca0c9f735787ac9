//! Compressed payloads and streams, as the other end of a seal could write them.

use bytes::Bytes;
use futures::FutureExt;

use super::{Parser, accepted};
use crate::{
    compression::{expand_payload, shrink_payload},
    limits::KIB,
    pipe::Pipe,
};

const LIMIT: usize = 64 * KIB;

fn text() -> Vec<u8> {
    (0..200).flat_map(|line| format!("line {line} of the text\n").into_bytes()).collect()
}

/// The input is tried as a frame, and as content.
pub const MESSAGE: Parser = Parser {
    check: |input| {
        assert!(accepted(expand_payload(input, LIMIT)).is_none_or(|content| content.capacity() <= LIMIT));
        if let Some(frame) = shrink_payload(input, LIMIT) {
            assert!(frame.len() < input.len() && expand_payload(&frame, input.len()).unwrap() == input);
        }
    },
    seeds: || vec![shrink_payload(&text(), LIMIT).unwrap(), text()],
};

/// What a link would take, if each of `parts` were written once the last had left.
fn encode<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let ((writer, link), mut wire) = (Pipe::pair(), Vec::new());
    link.compress_for_link();
    for part in parts {
        writer.push(Bytes::copy_from_slice(part));
        while let Some(Ok(Some(chunk))) = link.recv().now_or_never() {
            wire.extend(chunk);
        }
    }
    wire
}

/// What is read, if that ends cleanly. It stops at a few MiB, as a reader with a limit would.
fn decode(wire: &[u8], piece: usize) -> Option<Vec<u8>> {
    let ((link, reader), mut content) = (Pipe::pair(), Vec::new());
    reader.expand_from_link();
    for piece in wire.chunks(piece).map(Some).chain([None]) {
        piece.map_or_else(|| link.finish(), |piece| link.push(Bytes::copy_from_slice(piece)));
        while let Some(next) = reader.recv().now_or_never().filter(|_| content.len() < 64 * LIMIT) {
            let Some(chunk) = accepted(next)? else { return Some(content) };
            assert!(!chunk.is_empty() && chunk.len() <= wire.len().max(128 * KIB));
            content.extend(chunk);
        }
    }
    assert!(content.len() >= 64 * LIMIT, "a finished stream left its reader waiting");
    None
}

/// The first byte is the size of the pieces. The rest is tried as blocks, and as content.
pub const STREAM: Parser = Parser {
    check: |input| {
        let Some((&piece, bytes)) = input.split_first() else { return };
        let piece = usize::from(piece).max(1);
        assert_eq!(decode(bytes, piece), decode(bytes, usize::MAX));
        assert_eq!(decode(&encode(bytes.chunks(piece * 16)), piece).as_deref(), Some(bytes));
    },
    seeds: || {
        let blocks = [encode(text().chunks(700)), b"\0\0\0\x02ab\x02\0\0\x03cde\x02\x01\0\0f".to_vec(), text()];
        blocks.map(|blocks| [&[40][..], &blocks].concat()).into()
    },
};
