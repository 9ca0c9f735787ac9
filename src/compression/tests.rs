use bytes::Bytes;

use super::*;
use crate::{limits::MIB, testing::random_bytes};

fn encode(encoder: &mut Encoder, input: &mut Bytes) -> Output {
    encoder.encode(|max| input.split_to(max.min(input.len())))
}

fn decode(decoder: &mut Decoder, mut wire: Bytes) -> Result<Bytes, Reason> {
    decoder.decode(|max| wire.split_to(max.min(wire.len()))).map(|output| output.bytes)
}

fn block(kind: u8, bytes: &[u8]) -> Bytes {
    [&[kind], &(bytes.len() as u32).to_be_bytes()[1..], bytes].concat().into()
}

/// The frame was made with the `zstd` command. Every later release must read these.
#[test]
fn the_released_blocks_keep_their_meaning() {
    let mut decoder = Decoder::default();
    assert_eq!(decode(&mut decoder, b"\0\0\0\x24abcdefghijklmnopqrstuvwxyz0123456789"[..].into()).unwrap().len(), 36);
    let frame = b"\x28\xb5\x2f\xfd\x20\x25\x45\x00\x00\x10\x61\x21\x01\x00\x0e\xa9\x84";
    assert_eq!(decode(&mut decoder, block(1, frame)).unwrap(), "abcdefghijklmnopqrstuvwxyz0123456789!");
    assert_eq!(decoder.decode(|_| b"\x02\x01\0\x03"[..].into()).unwrap().verbatim, 65_539);
}

#[test]
fn a_frame_is_held_to_its_limit_whatever_it_states() {
    let frame = compress(&[7; 5000]);
    assert_eq!(expand_payload(&frame, 5000), Ok(vec![7; 5000]));
    assert_eq!(expand_payload(&frame, 4999).unwrap_err().code, Code::TOO_LARGE);
    assert_eq!(decompress(&frame, 4999).unwrap_err().code, Code::TOO_LARGE);

    let mut understated = frame.clone();
    understated[6] = 0;
    let unstated = zstd::encode_all(&vec![0; 10 * MIB][..], 3).unwrap();
    for bad in [understated, unstated, frame.repeat(2), frame[..frame.len() - 1].to_vec(), Vec::new()] {
        assert_eq!(expand_payload(&bad, MIB).unwrap_err().code, Code::PROTOCOL);
    }
}

#[test]
fn a_long_payload_is_compressed_if_a_part_of_it_shrinks() {
    assert_eq!(shrink_payload(&random_bytes(1, MIB), MIB), None);
    let mixed = [random_bytes(1, MIB), vec![0; MIB / 4]].concat();
    assert!(expand_payload(&shrink_payload(&mixed, 2 * MIB).unwrap(), 2 * MIB).unwrap() == mixed);
    assert_eq!(shrink_payload(&mixed, MIB), None);
}

#[test]
fn a_block_that_breaks_a_rule_is_refused() {
    let refusal = |wire| decode(&mut Decoder::default(), wire).unwrap_err().code;
    assert_eq!(refusal(block(1, &compress(&vec![0; 128 * KIB + 1]))), Code::TOO_LARGE);
    for bad in [block(3, b"a"), block(0, b""), block(2, b""), block(0, &[0; 16 * KIB + 1]), block(1, &compress(b""))] {
        assert_eq!(refusal(bad), Code::PROTOCOL);
    }
}

#[test]
fn an_event_refers_to_the_last_of_its_own_stream_and_of_no_other() {
    let (mut encoder, mut decoder, event) =
        (Encoder::default(), Decoder::default(), Bytes::from(random_bytes(1, 3000)));
    let [first, second] = [(); 2].map(|()| encode(&mut encoder, &mut event.clone()).bytes);
    assert!(first.len() > event.len() && second.len() < 40);
    assert_eq!(encode(&mut Encoder::default(), &mut event.clone()).bytes, first);
    assert!(decode(&mut Decoder::default(), second.clone()).is_err());
    assert_eq!([first, second].map(|wire| decode(&mut decoder, wire).unwrap()), [event.clone(), event]);
}

#[test]
fn little_of_what_does_not_shrink_is_tried_and_what_follows_it_shrinks_again() {
    let mut input = Bytes::from([random_bytes(1, 32 * MIB), vec![0; 32 * MIB]].concat());
    let (mut encoder, mut encoded, mut passed) = (Encoder::default(), 0, 0);
    while !input.is_empty() {
        let Output { bytes, verbatim } = encode(&mut encoder, &mut input);
        (encoded, passed) = (encoded + bytes.len(), passed + input.split_to(verbatim).len());
    }
    assert!(encoded < MIB / 2 && passed < 34 * MIB, "{encoded} and {passed}");
}
