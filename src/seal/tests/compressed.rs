//! What is compressed before it is sealed, and what is not.

use super::*;
use crate::{
    admission::Owner,
    compression::compress,
    limits::{MAX_DOWN_MESSAGE_BYTES, MAX_UP_MESSAGE_BYTES},
    message::message_id,
    seal::{cipher::Purpose, session::Inner},
};

fn text(bytes: usize) -> Bytes {
    b"a line of text\n".iter().copied().cycle().take(bytes).collect()
}

#[test]
fn a_request_its_answer_and_a_report_shrink_unless_they_are_short_or_random() {
    let random = Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(9000));
    for (payload, shrinks) in [(text(9000), true), (text(1000), false), (random, false)] {
        let mut root = root(1);
        let mut site = site(2, &root);
        let check = |sealed: &ClusterMessage| match shrinks {
            true => assert!(sealed.payload.len() < 200, "{sealed:?}"),
            false => assert!(sealed.payload.len() > payload.len(), "{sealed:?}"),
        };
        let body = SealedBody::new(&payload);
        let (mut request, keys) = root.seal_request(Kind::REQUEST, 5, &body, &[target(&site)], EXPIRES);
        check(&request);
        let responder = site.open(&mut request, &name("relay"), NOW).unwrap();

        let answer = ClusterMessage::raw(Kind::ANSWER, 5, Route::Answer(vec![name("shop")]), payload.clone());
        let answer = responder.seal(answer);
        check(&answer);
        let answer = read_answer(&name("shop"), Some(keys[0]), answer, &Rejections::default(), Vec::new).unwrap();

        let mut report = ClusterMessage::raw(Kind::EDGE_REPORT, 0, Route::Report(name("shop")), payload.clone());
        site.seal_report(&mut report, &name("relay"), NOW).unwrap();
        check(&report);
        root.open_report(&name("shop"), Some(site.public_key()), &mut report, EXPIRES).unwrap();
        assert!([body.decrypt(), request.payload, answer.payload, report.payload].iter().all(|it| *it == payload));
    }
}

#[test]
fn a_message_that_expands_too_far_is_refused_and_the_next_is_taken() {
    let mut root = root(1);
    let mut site = site(2, &root);
    let mut body = SealedBody::with_key(&compress(&vec![0; MAX_DOWN_MESSAGE_BYTES + 1]), [3; 16]);
    body.is_compressed = true;
    let (bomb, keys) = root.seal_request(Kind::REQUEST, 5, &body, &[target(&site)], EXPIRES);
    assert_refused(open(&mut site, &bomb, NOW), Rejection::BadCompression);
    let next = request(&mut root, &site);
    open(&mut site, &next, NOW).unwrap();

    let mut answer = ClusterMessage::raw(Kind::ANSWER, 5, Route::Answer(vec![name("shop")]), Bytes::new());
    let (inner, mut sealed) = (Inner { is_body_compressed: true, ..Inner::of(&answer, false) }, Vec::new());
    let (cipher, frame) = (keys[0].keys.up(), compress(&vec![0; MAX_UP_MESSAGE_BYTES + 1]));
    cipher.seal(Purpose::Answer, keys[0].number, &5u64.to_be_bytes(), &frame, &inner.to_bytes(), &mut sealed);
    (answer.head.kind, answer.payload) = (Kind::SEALED, sealed.into());
    let why = read_answer(&name("shop"), Some(keys[0]), answer, &Rejections::default(), Vec::new).unwrap_err();
    assert!(why.reason.to_string().contains("expands past"), "{why:?}");
}

#[test]
fn a_stream_shrinks_both_ways_sealed_or_direct_unless_it_is_content_or_opts_out() {
    let [nothing, opt_out]: [fn(&Pipe); 2] = [|_| {}, Pipe::skip_compression];
    let cases = [(6, nothing, true), (6, opt_out, false), (message_id(&Owner::CONTENT, 6), nothing, false)];
    for (first_hop, (id, prepare, shrinks)) in ["relay", "shop"].into_iter().flat_map(|hop| cases.map(|it| (hop, it))) {
        let mut root = root(1);
        let mut site = site(2, &root);
        let [root_end, down, up, site_end] = stream_with(&mut root, &mut site, first_hop, id, prepare);
        for [writer, from, to, reader] in [[&root_end, &down, &up, &site_end], [&site_end, &up, &down, &root_end]] {
            writer.push(text(9000));
            let wire = next(from).unwrap().unwrap();
            assert_eq!(wire.len() < 200, shrinks);
            to.push(wire);
            assert_eq!(next(reader), Ok(Some(text(9000))));
        }
    }
}
