//! The relay shows each end what release 0.1.0 once signed, to make it talk in clear.

use super::*;
use crate::message::{message_id, payload::Challenge};

fn unsealed_request(cluster: &str, uri: &str) -> ClusterMessage {
    let id = message_id(&Caller::admin().owner(), fastrand::u64(..));
    ClusterMessage::new(Kind::REQUEST, id, Route::Request(vec![name(cluster)]), &request("work", uri, ""))
}

fn time_for(cluster: &str, signed: Bytes) -> ClusterMessage {
    ClusterMessage::raw(Kind::TIME, 0, Route::Notice(name(cluster)), signed)
}

#[tokio::test]
async fn a_site_that_has_heard_only_what_an_older_root_signed_takes_nothing_unsealed() {
    let root = RealRoot::start().await;
    let (mut relay, authority) = (Relay::start(&root, true).await, root.fleet.registry.keys().authority());
    let old_time = |nonce| authority.sign_time(1, unix_now(), nonce, None);
    relay.shown.install_bundle(authority.sign_bundle(&bundle(&authority, 1))).unwrap();
    relay.shown.install_time(old_time(Some(7)), None).unwrap();

    // One has just enrolled, and the other has restarted too. The relay hides the true root's time from both.
    relay.catch(|it| is_users(it) || it.head.kind == Kind::ASK_TIME);
    let (new, mut restarted) = (Site::started("shop", &root, &relay).await, Site::started("till", &root, &relay).await);
    restarted.restart(&root).await;
    for site in ["shop", "till"] {
        relay.send_down(time_for(site, old_time(Some(7)))).await;
        relay.send_down(unsealed_request(site, "/forged")).await;
    }
    let mut refusals = 0;
    while refusals < 2 {
        refusals += usize::from(relay.next_caught().await.head.kind == Kind::NO_ANSWER);
    }
    assert!(
        [&new, &restarted].iter().all(|site| site.rejections.count(Rejection::Unsealed) == 1 && site.runs().is_empty())
    );

    // A root that has really gone back answers the site's own nonce, and the same request then runs.
    restarted.stop(&root).await;
    relay.send_down(unsealed_request("shop", "/from-an-older-root")).await;
    loop {
        match relay.next_caught().await.head {
            head if head.kind == Kind::ANSWER => break,
            head => relay.send_down(time_for("shop", old_time(Some(head.id)))).await,
        }
    }
    assert_eq!(new.runs(), ["/from-an-older-root"]);
}

#[tokio::test]
async fn a_site_that_seals_is_not_unsealed_by_a_newer_time_without_a_key() {
    let (root, mut relay, shop) = scene().await;
    let (authority, later) = (root.fleet.registry.keys().authority(), unix_now() + Duration::from_secs(60));
    relay.send_down(time_for("shop", authority.sign_time(0, later, Some(7), None))).await;
    shop.refuses(&mut relay, unsealed_request("shop", "/forged"), Rejection::Unsealed).await;
    tokio::join!(root.call("shop", request("work", "/genuine", "")), relay.carry()).0.unwrap();
    assert_eq!(shop.runs(), ["/genuine"]);
}

#[tokio::test]
async fn a_restarted_root_takes_an_older_releases_advertisement_only_from_a_living_process() {
    let (root, mut relay, mut shop) = scene().await;
    let sealing = shop.stop(&root).await;
    let older = Member::new(name("shop"), sealing.key().clone(), sealing.certificate(), sealing.trust().clone());
    let (parent, process, version) = (name("relay"), older.process(), "0.1.0".into());
    let claim = Claim {
        name: name("shop"),
        parent,
        process,
        epoch: 1 << 40,
        version,
        address: None,
        seal_key: None,
        program: None,
    };
    let root = root.restart().await;

    relay.catch(|it| it.head.kind == Kind::CHALLENGE);
    relay
        .send_up(ClusterMessage::new(Kind::ROUTES, 0, Route::Hop, &vec![Delta::Attached(older.sign_claim(&claim))]))
        .await;
    let challenge = relay.next_caught().await;
    assert_eq!(challenge.read(), Ok(Challenge { process, refused: false }));
    let (nonce, origin) = (challenge.head.id, Route::Report(name("shop")));
    // What it once collected from the older process, and what it can get from the present one.
    for proof in [older.prove(nonce.wrapping_add(1)), sealing.prove(nonce)] {
        relay.send_up(ClusterMessage::raw(Kind::PROOF, nonce, origin.clone(), proof)).await;
    }
    root.call("relay", request("status", "/", "")).await.unwrap();
    let failure = root.call("shop", request("work", "/", "marker")).await.unwrap_err();
    assert!(failure.is_proven_not_run() && root.fleet.cluster(&name("shop")).unwrap().sealed, "{failure:?}");

    // A site that has really gone back can answer.
    relay.send_up(ClusterMessage::raw(Kind::PROOF, nonce, origin, older.prove(nonce))).await;
    root.await_online("shop", true).await;
    assert!(!root.fleet.cluster(&name("shop")).unwrap().sealed);
    let _answer = root.call("shop", request("work", "/", "marker"));
    until(|| relay.has_seen("marker")).await;
}
