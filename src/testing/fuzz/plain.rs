//! What a plain OTE-Stack peer sends, all of it unauthenticated.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{Parser, accepted, texts};
use crate::{
    message::{ClusterName, payload::Answer},
    ote::{
        bodies::{Neighbours, edge_reports},
        selector::{Selector, anchored},
        subtree::Subtree,
        translate,
        wire::{Command, Head, Message},
    },
};

pub const MESSAGE: Parser = Parser {
    check: |input| {
        let Some(message) = accepted(Message::decode(Bytes::copy_from_slice(input))) else { return };
        assert!(Message::decode([&message.encode_start()[..], &message.body].concat().into()) == Ok(message.clone()));
        accepted(edge_reports(&message));
        accepted(message.json::<Neighbours>());
        if let Some(Ok(answer)) = accepted(translate::answer(&message)) {
            let Answer { code, body, .. } = answer.clone();
            let again = translate::answer(&translate::response(&message.head, "c", Ok(answer))).unwrap().unwrap();
            assert!((200..600).contains(&code) && (again.code, again.body) == (code, body));
        }
        for request in accepted(message.task()).into_iter().flat_map(translate::requests) {
            assert!(request.uri.starts_with('/') && request.user.is_none());
            assert!(request.destination != "action" || translate::check(&request).is_err());
        }
    },
    // The recording of the real thing.
    seeds: || {
        let hexes = include_str!("../../../tests/ote-wire.json").split("\"hex\"").skip(1);
        let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        hexes.filter_map(|rest| rest.split('"').nth(1)?.as_bytes().chunks(2).map(byte).collect()).collect()
    },
};

/// Each line is a letter for the command, and then its body.
pub const SUBTREE: Parser = Parser {
    check: |input| {
        let mut subtree = Subtree::new("r".parse().unwrap());
        for (letter, body) in input.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first) {
            let command = match letter {
                b'+' => Command::ClusterRegist,
                b'-' => Command::ClusterUnregist,
                _ => Command::SubTreeRoute,
            };
            accepted(subtree.handle(&Message { head: Head::of(command), body: Bytes::copy_from_slice(body) }));
        }
        let mut seen = BTreeSet::from(["r".to_owned()]);
        subtree.walk(|name, parent, _| {
            assert!(seen.contains(parent.as_str()), "{name:?} comes before its parent {parent}");
            assert!(subtree.holds(name) && seen.insert(name.to_owned()), "{name:?} is offered twice");
            name.parse().ok()
        });
        let all = BTreeSet::from_iter(subtree.names().filter_map(|name| name.parse().ok()));
        for (name, reason) in subtree.clashes(&all) {
            assert!(all.len() < subtree.names().len(), "{name} clashes though all are asked: {reason}");
        }
    },
    seeds: || {
        texts(&[concat!(
            r#"+{"Name":"a","ParentName":"r","Listen":"h:1"}"#,
            "\n",
            r#"+{"Name":"b","ParentName":"a"}"#,
            "\n",
            r#"={"a":"a","b":"a","a.c":"a","a c":"a","d":"e","e":"d"}"#,
            "\n",
            r#"-{"Name":"a"}"#
        )])
    },
};

/// A selector, and on a second line names.
pub const SELECTOR: Parser = Parser {
    check: |input| {
        let Some((selector, names)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n')) else { return };
        if accepted(Selector::parse(selector)).is_some_and(|parsed| parsed.selects(&ClusterName::root())) {
            assert!(selector.split(',').any(|item| ["root", "^root$"].contains(&item.trim())));
        }
        let names = Vec::from_iter(names.split(',').filter_map(|name| name.parse::<ClusterName>().ok()));
        let (asked, others) = names.split_at(names.len() / 2);
        if !asked.is_empty() {
            let ours = Selector::parse(&anchored(asked)).unwrap();
            assert!(asked.iter().chain(others).all(|name| ours.selects(name) == asked.contains(name)));
        }
    },
    seeds: || texts(&["^g1$,c[0-9]+, root\ng1,a.b,g10,a-b", "^a\\.b$,.*\nroot,r"]),
};
