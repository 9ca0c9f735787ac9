//! The formats against a recording of OTE-Stack, and the rule for clashes against a model of its relays.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{
    bodies::*,
    budgets::Budgets,
    link::stream,
    selector::{self, Selector},
    subtree::Subtree,
    translate,
    wire::*,
};
use crate::{
    message::{
        ClusterName, Code, Kind, Reason, codec,
        payload::{Answer, Impersonation, Request},
    },
    pipe::Pipe,
};

fn name(name: &str) -> ClusterName {
    name.parse().unwrap()
}

fn encode(message: &Message) -> Vec<u8> {
    [&message.encode_start()[..], &message.body].concat()
}

fn recorded() -> Vec<(Value, Vec<u8>)> {
    let recording: BTreeMap<String, Value> = serde_json::from_str(include_str!("../../tests/ote-wire.json")).unwrap();
    let entries = recording.values().filter_map(Value::as_array).flatten();
    let bytes =
        |hex: &str| (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    entries.filter_map(|entry| Some((entry.clone(), bytes(entry.get("hex")?.as_str()?)))).collect()
}

#[test]
fn every_recorded_message_is_read_as_recorded_and_written_back_the_same() {
    let mut commands = BTreeSet::new();
    for (entry, bytes) in recorded() {
        let message = Message::decode(bytes.clone().into()).unwrap();
        let (head, body) = (&message.head, &entry["body"]);
        assert_eq!(encode(&message), bytes, "{entry}");
        assert_eq!(format!("{:?}", head.command()), entry["command"]);
        let fields = ["MessageID", "ClusterSelector", "ClusterName", "ParentClusterName"];
        assert_eq!(
            fields.map(|it| entry["head"][it].as_str().unwrap_or("")),
            [&head.id, &head.selector, &head.cluster, &head.parent]
        );
        commands.insert(head.command);
        match head.command() {
            Command::ClusterRegist | Command::ClusterUnregist => {
                let is_online = head.command() == Command::ClusterRegist;
                assert_eq!(encode(&message.json::<Registration>().unwrap().message(is_online)), bytes);
            }
            Command::NeighborRoute => assert_eq!(json!(message.json::<Neighbours>().unwrap()), *body),
            Command::SubTreeRoute => {
                let mut subtree = Subtree::new(name(&head.cluster));
                subtree.handle(&message).unwrap();
                assert!(subtree.names().eq(body.as_object().unwrap().keys()));
            }
            Command::ControlReq | Command::ControlMultiReq => {
                let [request] = &translate::requests(message.task().unwrap()).collect::<Vec<_>>()[..] else { panic!() };
                assert_eq!(
                    json!([request.destination, request.method, request.uri]),
                    json!([body["Destination"], body["Method"], body["URI"]])
                );
                assert_eq!(request.body, body["Body"].as_str().unwrap_or(""));
                assert_eq!(translate::task(request.clone()).unwrap(), message.body);
            }
            Command::ControlResp => {
                let answer = translate::answer(&message).unwrap().unwrap();
                assert_eq!(
                    json!([answer.code, String::from_utf8_lossy(&answer.body)]),
                    json!([body["StatusCode"], body["Body"]])
                );
                let ours = translate::response(head, &head.cluster, Ok(answer.clone()));
                assert_eq!((&ours.head, translate::answer(&ours)), (head, Ok(Ok(answer))));
            }
            Command::EdgeReport => {
                let report = edge_reports(&message).unwrap().remove(0);
                let nodes: Value = serde_json::from_slice(&report.body).unwrap();
                assert_eq!((report.resource_type, &nodes["updateMap"]["n1"]["metadata"]["name"]), (1, &json!("n1")));
            }
            Command::Reserved => panic!("{entry}"),
        }
    }
    assert_eq!(commands.len(), 8);
}

#[test]
fn damaged_messages_are_errors_and_never_panic() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(5), 0);
    for (_, bytes) in recorded() {
        for _ in 0..100 {
            let mut bytes = bytes.clone();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            let read = Message::decode(bytes.into()).and_then(|message| match message.head.command() {
                Command::ControlReq => Selector::parse(&message.head.selector).and(message.task()).map(drop),
                Command::ControlResp => translate::answer(&message).map(drop),
                Command::EdgeReport => edge_reports(&message).map(drop),
                _ => Subtree::new(name("r")).handle(&message),
            });
            refused += usize::from(read.inspect_err(|reason| assert_eq!(reason.code, Code::PROTOCOL)).is_err());
        }
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn what_the_plain_form_cannot_carry_is_refused() {
    let get = |uri: &str| {
        translate::requests(Task {
            destination: "api".into(),
            method: "GET".into(),
            uri: uri.into(),
            bodies: vec![Bytes::new()],
        })
        .next()
        .unwrap()
    };
    let with =
        |name: &str, value: &str| Request { headers: vec![(name.into(), value.into())], body: "{}".into(), ..get("/") };
    let patch = |body: &'static str| Request { method: "PATCH".into(), body: body.into(), ..get("/") };
    let user = Some(Impersonation { user: "u".into(), groups: Vec::new() });
    for (request, code) in [
        (get("/api/v1/pods?watch=1"), Some(Code::UNSUPPORTED)),
        (get("/api/v1/pods?%77atch"), Some(Code::UNSUPPORTED)),
        (get("/apis/apps/v1/watch/deployments"), Some(Code::UNSUPPORTED)),
        (get("/api/v1/namespaces/a/pods/b/log?follow=true"), Some(Code::UNSUPPORTED)),
        (get("/api/v1/namespaces/watch?watch=false"), None),
        (Request { destination: "action".into(), ..get("/") }, Some(Code::UNSUPPORTED)),
        (Request { user, ..get("/") }, Some(Code::FORBIDDEN)),
        (with("If-Match", "1"), Some(Code::UNSUPPORTED)),
        (with("Content-Type", "application/yaml"), Some(Code::UNSUPPORTED)),
        (with("Content-Type", "application/json; charset=utf-8"), None),
        (patch("{}"), Some(Code::UNSUPPORTED)),
        (patch("\u{feff} []"), None),
    ] {
        assert_eq!(translate::task(request.clone()).err().map(|why| why.reason.code), code, "{request:?}");
    }
    let large = Answer { code: 200, headers: Vec::new(), body: vec![0; MAX_MESSAGE_BYTES].into() };
    assert_eq!(translate::answer(&translate::response(&Head::default(), "a", Ok(large))).unwrap().unwrap().code, 502);
}

#[test]
fn a_bare_name_selects_that_cluster_alone() {
    let fleet = ["root", "g1", "g10", "a.b", "axb"].map(name);
    for (written, expected) in [
        ("g1, a.b", "g1 a.b"),
        (&selector::anchored(&fleet[2..4]), "g10 a.b"),
        ("^a.b$", "a.b axb"),
        ("^g|oo", "g1 g10"),
        ("", "g1 g10 a.b axb"),
        ("root,", "root"),
    ] {
        let selector = Selector::parse(written).unwrap();
        let chosen: Vec<_> = fleet.iter().filter(|name| selector.selects(name)).map(ClusterName::as_str).collect();
        assert_eq!(chosen.join(" "), expected, "{written}");
    }
}

/// Who runs a request that reaches `at`, when each hop hands its children the bare names that it matched.
fn run_by(parents: &BTreeMap<String, String>, at: &str, selector: &str, ran: &mut BTreeSet<String>) {
    let patterns = regex::RegexSet::new(selector.split(',')).unwrap();
    ran.extend(patterns.is_match(at).then(|| at.to_owned()));
    for child in parents.keys().filter(|child| parents[*child] == at) {
        let is_behind =
            |name: &&String| std::iter::successors(Some(*name), |it| parents.get(*it)).any(|it| it == child);
        let matched: Vec<_> = parents.keys().filter(is_behind).filter(|it| patterns.is_match(it)).cloned().collect();
        if !matched.is_empty() {
            run_by(parents, child, &matched.join(","), ran);
        }
    }
}

#[test]
fn what_is_sent_runs_on_no_other_cluster_and_nothing_is_refused_without_need() {
    let mut refusals = 0;
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut names = ["g1", "g10", "g100", "xg1", "a.b", "axb", "a.b.c", "g", "r1"];
        random.shuffle(&mut names);
        let (mut subtree, mut parents) = (Subtree::new(name("r")), BTreeMap::new());
        for (index, child) in names.iter().enumerate() {
            let parent = random.choice(names[..index].iter().chain(&["r"]).collect::<Vec<_>>()).unwrap();
            subtree.handle(&Registration::new(child, String::new(), parent).message(true)).unwrap();
            parents.insert(child.to_string(), parent.to_string());
        }
        let mut shown = BTreeMap::new();
        subtree.walk(|child, parent, _| {
            shown.insert(child.to_owned(), parent.to_string());
            Some(name(child))
        });
        assert_eq!(shown, parents, "seed {seed}");

        let runs = |asked: &BTreeSet<ClusterName>| {
            let mut ran = BTreeSet::new();
            run_by(&parents, "r", &selector::anchored(asked), &mut ran);
            ran.iter().map(|it| name(it)).collect::<BTreeSet<_>>()
        };
        let wanted: BTreeSet<_> = names.into_iter().filter(|_| random.bool()).chain(["r"]).map(name).collect();
        let clashes = subtree.clashes(&wanted);
        let sent: BTreeSet<_> = wanted.iter().filter(|it| !clashes.contains_key(*it)).cloned().collect();
        assert_eq!(runs(&sent), sent, "seed {seed}");
        for refused in clashes.into_keys() {
            assert!(!runs(&[refused].into()).is_subset(&wanted), "seed {seed}");
            refusals += 1;
        }
    }
    assert!(refusals > 50);
}

#[tokio::test]
async fn the_released_forms_keep_their_bytes() {
    assert_eq!([Kind::PLAIN_HELLO, Kind::PLAIN_LINK, Kind::EDGE_REPORT].map(|kind| kind.0), [32, 33, 288]);
    let (hello, bytes) = (Hello { name: name("a"), listen: "h:1".parse().ok() }, b"\x01a\x01\x03h:1");
    assert_eq!((&codec::encode(&hello)[..], codec::decode(bytes)), (&bytes[..], Ok(hello)));
    let responses = [Ok(()), Err(Reason::new(Code::UNSUPPORTED, "r"))];
    assert_eq!(responses.map(|response| codec::encode(&response)), [&b"\0"[..], b"\x01\x1c\x01r"]);

    let (near, far) = Pipe::pair();
    let message = Message { head: Head { cluster: "a".into(), ..Head::of(Command::EdgeReport) }, body: "[]".into() };
    stream::write(&near, message.clone());
    let bytes = far.recv().await.unwrap().unwrap();
    assert_eq!(bytes, &b"\0\0\0\x07\0\0\0\x02\x0a\x05\x10\x09\x22\x01a[]"[..]);
    far.push(bytes);
    assert!(stream::read(&near, &Budgets::new().of_peer("a")).await.unwrap() == message);
}
