//! Callers that are not who they say, members that send garbage, and a root that falls silent.

use super::*;
use crate::{
    identity::{Key, TrustBundle},
    message::{KeyId, payload::NoAnswer},
};

#[tokio::test]
async fn each_false_caller_is_told_its_own_reason() {
    let (root, address, _relay) = root_and_relay().await;
    let ours = &root.authority;
    let key = Key::generate();
    let certificate = ours.issue_user("shop", &key.public(), unix_now(), DAY);
    let user = Member::new(name("shop"), key, certificate, Trust::new(ours.lineage().to_vec()));
    for (shown, as_name, code) in [
        (None, "shop", Code::STRANGER),
        (Some(member(&Authority::generate(), "shop")), "shop", Code::OTHER_FLEET),
        (Some(member(ours, "till")), "shop", Code::STRANGER),
        (Some(user), "shop", Code::STRANGER),
        (Some(member(ours, "root")), "root", Code::STRANGER),
        (Some(member(ours, "relay")), "relay", Code::LOOP),
    ] {
        let refused = greet(ours, &address, shown.as_ref(), as_name, &Hello::new(None, 0, None)).await.err();
        assert_eq!(refused.map(|reason| reason.code), Some(code), "{as_name}");
    }
}

#[tokio::test]
async fn garbage_a_truncated_frame_or_a_forged_length_closes_that_link_alone() {
    let (mut root, address, _relay) = root_and_relay().await;
    let _shop = site(&root.authority, "shop", &address, None, Dialer::direct());
    root.await_online(2).await;
    let member = member(&root.authority, "broken");
    // Each is the bytes of a websocket frame from a client, with a mask of zeros.
    let framed = |payload: &[u8]| [&[0x82, 0x80 | payload.len() as u8, 0, 0, 0, 0], payload].concat();
    for (fault, bytes) in [
        ("garbage", framed(&[0xee; 40])),
        ("a truncated frame", framed(b"\x03\x01\x40\x00abc")),
        ("a forged length in a message", framed(b"\x03\x01\x0c\x00\x01\x00\x02\xfd\xff\xff\xff\xff\xff\xff\xff\x7f")),
        ("a forged length in the websocket", b"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0".to_vec()),
        ("no websocket at all", b"GET / HTTP/1.1\r\n\r\n".repeat(20)),
    ] {
        let hello = Hello::new(None, 0, None);
        let mut connection = greet(&root.authority, &address, Some(&member), "broken", &hello).await.unwrap();
        connection.write_raw(&bytes).await;
        let reason = ScriptedLink::start(connection).next().await.unwrap_err();
        assert!([Code::PROTOCOL, Code::CONNECTION_LOST].contains(&reason.code), "{fault}: {reason}");
        assert_eq!(root.ask("shop", Kind::PROBE, Bytes::new()).await.head.kind, Kind::ANSWER, "{fault}");
    }
}

#[tokio::test]
async fn after_30_minutes_without_the_root_a_site_refuses_requests_until_its_nonce_is_answered() {
    let (listener, address) = listen().await;
    let mut root = Root::start(&Authority::generate(), listener).await;
    root.tells_time = false;
    let _shop = site(&root.authority, "shop", &address, None, Dialer::direct());
    root.await_online(1).await;
    assert_eq!(root.ask("shop", Kind::PROBE, Bytes::new()).await.head.kind, Kind::ANSWER);

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(31 * 60)).await;
    tokio::time::resume();
    let replayed = root.authority.sign_time(1, unix_now(), Some(1), None);
    root.send(ClusterMessage::raw(Kind::TIME, 1, Route::Notice(name("shop")), replayed)).await;
    let why: NoAnswer = root.ask("shop", Kind::PROBE, Bytes::new()).await.read().unwrap();
    assert_eq!((why.reason.code, why.may_have_run), (Code::STALE, false));

    root.tells_time = true;
    let recovered = async {
        while root.ask("shop", Kind::PROBE, Bytes::new()).await.head.kind != Kind::ANSWER {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, recovered).await.unwrap();
}

#[tokio::test]
async fn a_site_that_had_a_bundle_from_another_parent_gets_the_next_and_keeps_its_link() {
    let (listener, address) = listen().await;
    let mut root = Root::start(&Authority::generate(), listener).await;
    let (enrolled, mut shop) = tokio::sync::oneshot::channel();
    let _shop = site_then(&root.authority, "shop", &address, None, Dialer::direct(), |it| drop(enrolled.send(it)));
    root.await_online(1).await;
    let trust = shop.try_recv().unwrap().trust().clone();
    let (mut changes, moves) = (trust.changes(), root.moves);
    tokio::time::timeout(PATIENCE, changes.wait_for(|()| trust.serial() == 1)).await.unwrap().unwrap();

    // What the second lists, the third no longer does, so the change from the first to the third is silent on it.
    let second = TrustBundle { removed: [KeyId([7; 16])].into(), ..bundle(&root.authority, 2) };
    trust.install_bundle(root.authority.sign_bundle(&second)).unwrap();
    root.trust.install_bundle(root.authority.sign_bundle(&bundle(&root.authority, 3))).unwrap();
    tokio::time::timeout(PATIENCE, changes.wait_for(|()| trust.serial() == 3)).await.unwrap().unwrap();
    assert_eq!(root.ask("shop", Kind::PROBE, Bytes::new()).await.head.kind, Kind::ANSWER);
    assert_eq!(root.moves, moves);
}

#[tokio::test]
async fn a_follower_keeps_no_place_for_a_stranger_that_the_leader_has_hung_up_on() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let ((listener, address), (leader, leaders_address)) = (listen().await, listen().await);
    let tunnel_server =
        TunnelServer::start(listener, member(&Authority::generate(), "root"), HEARTBEAT, Default::default());
    tunnel_server.follow(crate::cluster::Follow::Proxy(leaders_address));
    let mut stranger = tokio::net::TcpStream::connect(address.to_string()).await.unwrap();
    // The leader stays able to read, so only the follower can end that direction.
    let mut carried = leader.accept().await.unwrap().0;
    carried.write_all(b"no").await.unwrap();
    carried.shutdown().await.unwrap();
    let mut told = String::new();
    stranger.read_to_string(&mut told).await.unwrap();
    let heard = tokio::time::timeout(PATIENCE, carried.read(&mut [0])).await.unwrap().unwrap();
    assert_eq!((told.as_str(), heard), ("no", 0));
}
