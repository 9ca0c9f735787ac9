//! `ClusterMessage`, its payloads, and the binary forms that are stored.

use std::fmt::Debug;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{Parser, accepted, texts};
use crate::{
    channel::ClusterMessage,
    identity::{BundleDelta, CertificateRequest, TrustBundle, peek_advertisement},
    message::{
        Claim, codec,
        inventory::{Change, Item, Pull, Resource, RowSet, Update},
        logs,
        payload::{Answer, Delta, NoAnswer, Path, Request},
        sealed::{ReportHead, WrappedKeys},
        stream::{self, Open},
        task::{self, Order},
    },
    services::{
        images::{BlobRequest, HeldImage},
        tasks::ResumableOrder,
    },
    store::{backup, checksummed},
    tunnel::{self, Hello},
};

fn owned(seeds: &[&[u8]]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.to_vec()).collect()
}

pub const MESSAGE: Parser = Parser {
    check: |input| {
        let Some(message) = accepted(ClusterMessage::decode(Bytes::copy_from_slice(input))) else { return };
        assert!(input.ends_with(&message.payload));
        // As a relay passes it on.
        let again = ClusterMessage::decode([&message.encode_head()[..], &message.payload].concat().into()).unwrap();
        assert_eq!((again.head, again.keys, again.payload), (message.head, message.keys, message.payload));
    },
    seeds: || {
        owned(&[b"\x02\x05\0\0\x03abc", b"\xfb\0\x01\x05\x01\x02\x01a\x03b.c\x02\0", b"\x06\x05\x05\x01a\x02\x01p"])
    },
};

fn survives<T: Serialize + DeserializeOwned + PartialEq + Debug>(input: &[u8]) {
    let Some(value) = accepted(codec::decode::<T>(input)) else { return };
    let again = codec::decode::<T>(&codec::encode(&value)).expect("what was read can be written");
    // A long text is cut, which may fall inside an escape.
    assert!(again == value || input.len() > 128, "{value:?} became {again:?}");
}

/// Each input is read as every payload.
pub const PAYLOADS: Parser = Parser {
    check: |input| {
        let plain = [
            survives::<Hello>,
            survives::<tunnel::HelloResponse>,
            survives::<Vec<Delta>>,
            survives::<Path>,
            survives::<Claim>,
            survives::<TrustBundle>,
            survives::<BundleDelta>,
            survives::<Request>,
            survives::<Answer>,
            survives::<NoAnswer>,
            survives::<Order>,
            survives::<task::Reply>,
            survives::<stream::OpenReply>,
            survives::<logs::Entry>,
            survives::<Pull>,
            survives::<WrappedKeys>,
            survives::<ReportHead>,
            survives::<ResumableOrder>,
            survives::<BlobRequest>,
            survives::<Vec<HeldImage>>,
        ];
        plain.into_iter().for_each(|check: fn(&[u8])| check(input));
        if let Some(open) = accepted(Open::decode(input)) {
            assert_eq!(Open::decode(&open.encode()), Ok(open));
        }
        accepted(CertificateRequest::open(input));
        let _ = peek_advertisement(input);
        if let Some(claim) = accepted(Claim::decode(input)) {
            assert_eq!(Claim::decode(&claim.encode()).map(|again| again.seal_key), Ok(claim.seal_key));
        }
        for resource in Resource::ALL {
            if let Some(item) = accepted(Item::decode(resource, input)) {
                assert_eq!(Item::is_unhealthy(input), item.problem.is_some());
            }
        }
        for part in accepted(Update::decode(input)).into_iter().flat_map(|update| update.parts) {
            if let Change::Diff(diff) = part.change {
                let digest = diff.digest;
                assert!(RowSet::new([&b"held"[..]]).apply(diff).into_iter().all(|rows| rows.digest() == digest));
            }
        }
    },
    seeds: || {
        owned(&[
            b"\x01\x02\x031.2\x01\xfb\x98\x3a\x03\x01\x01p",
            b"\x02\0\x01s\x01\x01a\x07\x01r",
            b"\x01\x01a\x01\x03h:1\x01\x01r\x07[::1]:1\x01\x01s\x03h:1\x01\x01t\x03h:1",
            b"\x01a\x01b\x06\x07\x01v\x01\x03h:1",
            b"\x01a\x01b\x06\x07\x01v\0\x01\x21\x01kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk",
            b"\x01\0\x02\x01kkkkkkkkkkkkkkkk\x01\x01a",
            b"\x01\x01t\x01\x02\x03\x04\x05\x06\x07\x01d\x01M\x01/\x01\x01k\x01v\x01b\x01\x01u\x01\x01g",
            b"\x02\x0asvc/a/b:80\0\x01",
            b"\x01\x01!\x01a\x01b\x01P\x01\x02\x03\x04\x01\x01n\0",
            b"\0\x01\x01\x01n\x02\xfd\xba\x78\x16\xbf\x8f\x01\xcf\xea\x01\x01\0\x05\x03\0abc",
        ])
    },
};

/// Two sets of rows with a `|` between them. Either kind of diff turns the first into the second.
pub const ROWS: Parser = Parser {
    check: |input| {
        let mut sets = input.splitn(2, |byte| *byte == b'|').map(|rows| RowSet::new(rows.split(|byte| *byte == b',')));
        let (Some(old), Some(new)) = (sets.next(), sets.next()) else { return };
        for diff in [new.since(&old.hashes()), new.against(&old.buckets())] {
            assert!(old.apply(diff).is_ok_and(|rows| rows.rows().eq(new.rows())));
        }
    },
    seeds: || {
        texts(&["a,b,c|b,c,d", &format!("{}|1,2,x", Vec::from_iter((0..150).map(|row| row.to_string())).join(","))])
    },
};

/// The checksum is added, or no input would get past it.
pub const BACKUP: Parser = Parser {
    check: |input| {
        let whole = checksummed::add_checksum(input.to_vec());
        if accepted(backup::decode(whole.clone().into(), "the backup")).is_some() {
            assert!(backup::begins(input));
            assert!(backup::decode(whole[..whole.len() - 1].to_vec().into(), "the backup").is_err());
        }
    },
    seeds: || texts(&["clustercontroller backup 1\n\x01t\x01k\x01\x05value\x01t\x01l\0"]),
};
