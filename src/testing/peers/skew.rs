//! Version skew, also through a middle hop.

use super::*;
use crate::message::{
    codec,
    payload::{Answer, Request},
};

const LATER_REQUEST: Kind = Kind(900);
const LATER_CONTROL: Kind = Kind(200);

fn extended(value: &impl serde::Serialize) -> Bytes {
    codec::encode(&(value, 7u16, Bytes::from_static(b"from a later release")))
}

fn hello(oldest_wire: u16, newest_wire: u16, release: &str) -> Hello {
    Hello { oldest_wire, newest_wire, release: release.into(), ..Hello::new(None, 0, None) }
}

#[tokio::test]
async fn a_newer_root_gets_501_for_what_a_site_does_not_know_and_all_else_works() {
    let (mut root, address, _relay) = root_and_relay().await;
    let _shop = site(&root.authority, "shop", &address, None, Dialer::direct());
    root.await_online(2).await;
    for kind in [LATER_CONTROL, LATER_REQUEST] {
        root.send(ClusterMessage::raw(kind, 0, Route::Notice(name("shop")), extended(&()))).await;
    }
    assert_eq!(root.ask("shop", LATER_REQUEST, extended(&())).await.read::<Answer>().unwrap().code, 501);

    let (destination, method, uri) = ("status".into(), "GET".into(), "/".into());
    let request = Request { destination, method, uri, headers: Vec::new(), body: Bytes::new(), user: None };
    assert_eq!(root.ask("shop", Kind::REQUEST, extended(&request)).await.read::<Answer>().unwrap().code, 200);
}

#[tokio::test]
async fn a_relay_carries_between_newer_peers_what_it_does_not_know() {
    let (mut root, address, _relay) = root_and_relay().await;
    let mut newer = ScriptedLink::attach(&mut root, &address, "newer", &hello(1, 9, "9.0.0")).await;
    newer.send(ClusterMessage::raw(LATER_CONTROL, 0, Route::Hop, extended(&())));
    newer.send(ClusterMessage::raw(LATER_CONTROL, 5, Route::Report(name("newer")), extended(&1)));
    assert_eq!(root.await_message(|message| message.head.kind == LATER_CONTROL).await.payload, extended(&1));

    let (answer, ()) = tokio::join!(root.ask("newer", LATER_REQUEST, extended(&2)), async {
        let request = newer.next().await.unwrap();
        assert_eq!((request.head.kind, request.payload), (LATER_REQUEST, extended(&2)));
        let route = Route::Answer(vec![name("newer")]);
        newer.send(ClusterMessage::raw(Kind(901), request.head.id, route, extended(&3)));
    });
    assert_eq!((answer.head.kind, answer.payload), (Kind(901), extended(&3)));
}

#[tokio::test]
async fn an_older_site_fails_only_the_request_that_it_lacks() {
    let (mut root, address, _relay) = root_and_relay().await;
    let mut older = ScriptedLink::attach(&mut root, &address, "older", &hello(0, 1, "0.0.1")).await;
    for (kind, code) in [(Kind::TASK, 501), (Kind::REQUEST, 200)] {
        let (answer, ()) = tokio::join!(root.ask("older", kind, Bytes::new()), async {
            let head = older.next().await.unwrap().head;
            let answer = Answer::text(if head.kind == Kind::REQUEST { 200 } else { 501 }, "");
            older.send(ClusterMessage::new(Kind::ANSWER, head.id, Route::Answer(vec![name("older")]), &answer));
        });
        assert_eq!(answer.read::<Answer>().unwrap().code, code);
    }
}

#[tokio::test]
async fn a_peer_with_no_version_in_common_is_refused_with_both_named() {
    let (root, address, _relay) = root_and_relay().await;
    let member = member(&root.authority, "shop");
    for (hello, theirs) in
        [(hello(7, 9, "9.0.0"), "9.0.0, speaks wire versions 7 to 9"), (hello(0, 0, "0.0.1"), "0 to 0")]
    {
        let reason = greet(&root.authority, &address, Some(&member), "shop", &hello).await.err().unwrap();
        let (text, ours) = (reason.to_string(), format!("{}, 1 to 1", crate::message::VERSION));
        assert!(reason.code == Code::VERSION && text.contains(theirs) && text.contains(&ours), "{text}");
    }
}
