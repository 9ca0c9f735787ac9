//! Sealed messages and streams. No input could guess a tag, so each changes genuine bytes: its first byte says how many
//! to cut from their end, and the rest is laid over them with XOR. Whatever is then accepted must be what was sent.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;

use super::{Parser, accepted};
use crate::{
    channel::ClusterMessage,
    message::{ClusterName, Code, Kind, Reason, Route},
    pipe::Pipe,
    seal::{Addressee, RootSeal, SealedBody, SiteSeal, read_answer},
};

const NOW: Option<Duration> = Some(Duration::ZERO);
const EXPIRES: Duration = Duration::from_secs(9);
const ID: u64 = 5;
const TEXT: &[u8] = b"the text";

struct Ends {
    root: RootSeal,
    site: SiteSeal,
    target: Addressee,
    relay: ClusterName,
}

impl Ends {
    fn new() -> Self {
        let (name, relay): (ClusterName, _) = ("shop".parse().unwrap(), "relay".parse().unwrap());
        let (root, mut site) = (RootSeal::new(Default::default()), SiteSeal::new(name.clone(), Default::default()));
        site.handle_root_key(Some(root.public_key()), true);
        Self { target: Addressee { name, key: site.public_key() }, root, site, relay }
    }

    fn is_genuine(message: &ClusterMessage, kind: Kind) {
        assert_eq!((message.head.kind, message.head.id, &message.payload[..]), (kind, ID, TEXT));
    }
}

fn overlay(genuine: &[u8], input: &[u8]) -> Bytes {
    let (&cut, mask) = input.split_first().unwrap_or((&0, &[]));
    let mut bytes = genuine[..genuine.len().saturating_sub(cut.into())].to_vec();
    bytes.resize(bytes.len().max(mask.len()), 0);
    bytes.iter().zip(mask.iter().chain(std::iter::repeat(&0))).map(|(byte, mask)| byte ^ mask).collect()
}

fn tampered(message: &ClusterMessage, input: &[u8]) -> Option<ClusterMessage> {
    accepted(ClusterMessage::decode(overlay(&[&message.encode_head()[..], &message.payload].concat(), input)))
}

/// The input is tried on a request, its answer, and a report.
pub const MESSAGE: Parser = Parser {
    check: |input| {
        let Ends { mut root, mut site, target, relay } = Ends::new();
        let (body, targets) = (SealedBody::new(TEXT), std::slice::from_ref(&target));
        let mut request = || root.seal_request(Kind::REQUEST, ID, &body, targets, EXPIRES);
        let ((first, _), (mut second, keys)) = (request(), request());
        if let Some(mut request) = tampered(&first, input)
            && accepted(site.open(&mut request, &relay, NOW).map_err(|why| why.reason)).is_some()
        {
            Ends::is_genuine(&request, Kind::REQUEST);
        }

        let (responder, name) = (site.open(&mut second, &relay, NOW).unwrap(), &target.name);
        let arrived = |message: &ClusterMessage| {
            tampered(message, input).map(|message| ClusterMessage { child: Some(relay.clone()), ..message })
        };
        let answer =
            responder.seal(ClusterMessage::raw(Kind::ANSWER, ID, Route::Answer(vec![name.clone()]), TEXT.into()));
        match arrived(&answer).map(|answer| read_answer(name, Some(keys[0]), answer, &Default::default(), Vec::new)) {
            Some(Ok(answer)) => Ends::is_genuine(&answer, Kind::ANSWER),
            Some(Err(why)) => assert!(!why.is_proven_not_run()),
            None => {}
        }

        let mut report = ClusterMessage::raw(Kind::EDGE_REPORT, ID, Route::Report(name.clone()), TEXT.into());
        site.seal_report(&mut report, &relay, NOW).unwrap();
        if let Some(mut report) = arrived(&report)
            && accepted(root.open_report(name, Some(target.key), &mut report, EXPIRES)).is_some()
        {
            Ends::is_genuine(&report, Kind::EDGE_REPORT);
        }
    },
    seeds: || [1, 30, 90].map(|length| vec![0; length]).into(),
};

/// A byte before those is the size of the pieces in which the records come. The input is also tried as the text of a reset.
pub const STREAM: Parser = Parser {
    check: |input| {
        let Some((&piece, mask)) = input.split_first() else { return };
        for is_reset in [false, true] {
            let (Ends { mut root, mut site, target, relay }, (root_end, stream)) = (Ends::new(), Pipe::pair());
            let notice = ClusterMessage::raw(Kind::STREAM, ID, Route::Notice(target.name.clone()), Bytes::new());
            let notice = ClusterMessage { stream: Some(stream), ..notice };
            let mut notice = root.seal_notice(notice, &SealedBody::new(&[]), &target, &relay, EXPIRES);
            let ((link, site_end), mut genuine) = (Pipe::pair(), Vec::new());
            let from_root = notice.stream.replace(site_end).unwrap();
            for part in TEXT.chunks(3).map(Some).chain([None]) {
                part.map_or_else(|| root_end.finish(), |part| root_end.push(part.into()));
                genuine.extend(from_root.recv().now_or_never().unwrap().unwrap().unwrap());
            }

            // Some of the bytes come before the site has opened the notice.
            let wire = overlay(&genuine, mask);
            let mut pieces = wire.chunks(usize::from(piece).max(1)).map(Bytes::copy_from_slice);
            link.push(pieces.next().unwrap_or_default());
            site.open(&mut notice, &relay, NOW).unwrap();
            pieces.for_each(|piece| link.push(piece));
            match is_reset {
                true => link.reset(Reason::new(Code::SEALED_RESET, String::from_utf8_lossy(input))),
                false => link.finish(),
            }

            let (site_end, mut read) = (notice.stream.unwrap(), Vec::new());
            let is_whole = loop {
                match accepted(site_end.recv().now_or_never().unwrap()) {
                    Some(Some(chunk)) => read.extend(chunk),
                    end => break end.is_some(),
                }
            };
            assert!(TEXT.starts_with(&read) && is_whole == wire.starts_with(&genuine) && (!is_whole || read == TEXT));
        }
    },
    seeds: || [1, 20, 255].map(|piece| [&[piece][..], &[0; 80]].concat()).into(),
};
