//! The relay forges, changes, replays and misdirects requests, tasks, answers and reports.

use super::*;
use crate::{
    message::{
        message_id,
        payload::Impersonation,
        task::{Order, Reply},
    },
    seal::{Addressee, RootSeal, SealedBody},
};

fn to(cluster: &str, mut request: ClusterMessage) -> ClusterMessage {
    request.head.route = Route::Request(vec![name(cluster)]);
    request
}

fn unsealed(kind: Kind, payload: &impl serde::Serialize) -> ClusterMessage {
    to("shop", ClusterMessage::new(kind, message_id(&Caller::admin().owner(), 1), Route::Hop, payload))
}

/// Tries each change of a genuine request, none of which may run or use it up.
async fn change_and_forge(root: &RealRoot, relay: &mut Relay, shop: &Site, genuine: &ClusterMessage) {
    let changes: [fn(&mut ClusterMessage); 8] = [
        |it| it.payload = flip(&it.payload, 0),
        |it| it.payload.truncate(it.payload.len() - 1),
        |it| it.payload = Bytes::new(),
        |it| it.head.id += 1,
        |it| it.keys.as_mut().unwrap().expires += 1,
        |it| it.keys.as_mut().unwrap().targets[0].number += 1,
        |it| it.keys = None,
        |it| it.keys.as_mut().unwrap().targets.clear(),
    ];
    for change in changes {
        let mut changed = genuine.copy();
        change(&mut changed);
        shop.refuses(relay, changed, Rejection::Forged).await;
    }

    // It knows the site's public key, and seals as a root of its own making.
    let key = root.fleet.registry.read().find("shop").unwrap().seal_key.unwrap();
    let (body, target) = (codec::encode(&request("work", "/forged", "")), [Addressee { name: name("shop"), key }]);
    let (mut forged, _) = RootSeal::new(Default::default()).seal_request(
        Kind::REQUEST,
        genuine.head.id,
        &SealedBody::new(&body),
        &target,
        unix_now() + DAY,
    );
    shop.refuses(relay, forged.copy(), Rejection::OldKey).await;
    forged.keys.as_mut().unwrap().root_key = genuine.keys.as_ref().unwrap().root_key;
    shop.refuses(relay, forged, Rejection::Forged).await;
}

/// Replays what has run: at once, and after a restart of each end in either order.
async fn replay(mut root: RealRoot, relay: &mut Relay, shop: &mut Site, old: &ClusterMessage, is_root_first: bool) {
    shop.refuses(relay, old.copy(), Rejection::Replayed).await;
    for restarts_root in [is_root_first, !is_root_first] {
        if restarts_root {
            root = root.restart().await;
            root.await_online("shop", true).await;
        } else {
            shop.restart(&root).await;
        }
        let (answer, _) = tokio::join!(root.call("shop", request("status", "/", "")), relay.carry());
        answer.unwrap();
        shop.refuses(relay, old.copy(), Rejection::OldKey).await;
    }
}

#[tokio::test]
async fn it_cannot_forge_change_or_replay_a_request() {
    for is_root_first in [true, false] {
        let (root, mut relay, mut shop) = scene().await;
        let answer = root.call("shop", request("work", "/genuine", "body"));
        let genuine = relay.next_caught().await;
        change_and_forge(&root, &mut relay, &shop, &genuine).await;
        shop.refuses(&mut relay, unsealed(Kind::REQUEST, &request("work", "/forged", "")), Rejection::Unsealed).await;
        let reply = relay.exchange(genuine.copy()).await;
        relay.send_up(reply).await;
        assert_eq!(answer.await.unwrap().body, "body");
        replay(root, &mut relay, &mut shop, &genuine, is_root_first).await;
        assert_eq!(shop.runs(), ["/genuine"]);
    }
}

#[tokio::test]
async fn it_cannot_forge_change_or_replay_a_task() {
    for is_root_first in [true, false] {
        let (root, mut relay, mut shop) = scene().await;
        root.submit("t", request("work", "/task", "")).await;
        relay.carry().await;
        let order = relay.next_caught().await;
        change_and_forge(&root, &mut relay, &shop, &order).await;
        let ask = Order::Ask(crate::message::task::Attempt { task: "own".parse().unwrap(), number: 1 });
        shop.refuses(&mut relay, unsealed(Kind::TASK, &ask), Rejection::Unsealed).await;
        let reply = relay.exchange(order.copy()).await;
        relay.send_up(reply).await;
        assert_eq!(root.await_task("t").await, TaskState::Done);
        replay(root, &mut relay, &mut shop, &order, is_root_first).await;
        assert_eq!(shop.runs(), ["/task"]);
    }
}

#[tokio::test]
async fn it_cannot_make_a_task_run_twice_by_saying_that_it_did_not_run() {
    for loses_journal in [false, true] {
        let (root, mut relay, mut shop) = scene().await;
        root.submit("t", request("work", "/task", "")).await;
        let [_, ready] = relay.carry().await;
        let order = relay.next_caught().await;
        relay.exchange(order.copy()).await;
        if loses_journal {
            std::fs::remove_file(shop.store.path_of::<crate::services::tasks::journal::Pages>()).unwrap();
        }
        let (id, route) = (order.head.id, ready.head.route.clone());
        let lie = ClusterMessage::new(Kind::NO_ANSWER, id, route.clone(), &NoAnswer::not_sent(Code::OFFLINE, "a lie"));
        relay.send_up(lie).await;

        // The root asks again. The relay answers with the site's earlier word that it is ready, and then its own.
        let again = relay.next_caught().await.head.id;
        relay.send_up(ClusterMessage::raw(Kind::SEALED, again, route.clone(), ready.payload)).await;
        let again = relay.next_caught().await.head.id;
        let declined = Reply::Declined(Reason::new(Code::STORAGE, "a lie"));
        shop.restart(&root).await;
        relay.catch(|_| false);
        relay.send_up(ClusterMessage::new(Kind::TASK_RESULT, again, route, &declined)).await;

        assert_eq!(root.await_task("t").await, if loses_journal { TaskState::Unknown } else { TaskState::Done });
        assert_eq!((shop.runs(), root.rejections.count(Rejection::Forged)), (vec!["/task".into()], 1));
    }
}

#[tokio::test]
async fn as_a_target_itself_it_cannot_raise_a_viewer_or_pass_the_request_on() {
    let (root, mut relay, shop) = scene().await;
    let till = Site::started("till", &root, &relay).await;
    let as_admin = request("work", "/", "");
    let user = Some(Impersonation { user: "vera".into(), groups: vec!["clustercontroller:viewers".into()] });
    let (payload, names) = (codec::encode(&Request { user, ..as_admin.clone() }), vec![name("relay"), name("shop")]);
    let _outcomes = root.fleet.dispatch.fan_out::<SendRequest>(
        Owner::user("vera"),
        payload.clone().into(),
        names,
        Default::default(),
    );
    let genuine = relay.next_caught().await;

    // With the body's key, which it was given too, it can encrypt any body as the root did.
    let with_body = async |relay: &Relay, body: Bytes| {
        let message = genuine.copy();
        relay.act(move |edge, _| edge.seal().with_other_body(message, &body)).await
    };
    assert_eq!(with_body(&relay, payload).await.payload, genuine.payload);
    let raised = with_body(&relay, codec::encode(&as_admin)).await;
    shop.refuses(&mut relay, raised, Rejection::Forged).await;
    let mut tagged = genuine.copy();
    tagged.head.id = message_id(&Caller::admin().owner(), genuine.head.id);
    shop.refuses(&mut relay, tagged, Rejection::Forged).await;

    till.refuses(&mut relay, to("till", genuine.copy()), Rejection::Forged).await;
    let tills_key = root.fleet.registry.read().find("till").unwrap().seal_key.unwrap().id();
    for mut key in genuine.keys.clone().unwrap().targets {
        let mut passed_on = to("till", genuine.copy());
        (key.name, key.site_key) = (name("till"), tills_key);
        passed_on.keys.as_mut().unwrap().targets = vec![key];
        till.refuses(&mut relay, passed_on, Rejection::Forged).await;
    }
    relay.exchange(genuine).await;
    assert_eq!((shop.runs().len(), till.runs().len()), (1, 0));
}

#[tokio::test]
async fn it_cannot_answer_in_a_sites_name() {
    let (root, mut relay, _shop) = scene().await;
    let (_, [_, earlier]) = tokio::join!(root.call("shop", request("work", "/", "earlier")), relay.carry());
    type Forge = fn(ClusterMessage, &ClusterMessage) -> ClusterMessage;
    let forgeries: [(usize, Rejection, Forge); 8] = [
        (1, Rejection::Unsealed, |it, _| {
            ClusterMessage::new(Kind::ANSWER, it.head.id, it.head.route, &Answer::text(200, ""))
        }),
        (1, Rejection::Forged, |it, earlier| ClusterMessage { payload: earlier.payload.clone(), ..it }),
        (1, Rejection::Forged, |it, _| ClusterMessage { payload: flip(&it.payload, 0), ..it }),
        (1, Rejection::Forged, |it, _| ClusterMessage { payload: it.payload.slice(1..), ..it }),
        (1, Rejection::Forged, |it, _| ClusterMessage { stream: Some(Pipe::holding("more".into())), ..it }),
        // The rest of a long body is in a stream.
        (100_000, Rejection::Forged, |it, _| ClusterMessage { stream: None, ..it }),
        (100_000, Rejection::Forged, |it, _| ClusterMessage { stream: Some(Pipe::holding(Bytes::new())), ..it }),
        (100_000, Rejection::Forged, |it, _| ClusterMessage { stream: Some(Pipe::holding(vec![0; 99].into())), ..it }),
    ];
    for (bytes, why, forge) in forgeries {
        let (before, result) = (root.rejections.count(why), root.call("shop", request("work", "/", vec![7; bytes])));
        let request = relay.next_caught().await;
        let genuine = relay.exchange(request).await;
        relay.send_up(forge(genuine, &earlier)).await;
        let failure = result.await.unwrap_err();
        assert!(failure.may_have_run && failure.reason.code == Code::SEAL, "{failure:?}");
        assert_eq!(root.rejections.count(why), before + 1);
    }

    // Its word that a request did not run is passed on as its own, however many links it claims that to have crossed.
    for hops in [0, 1, 200] {
        let result = root.call("shop", request("work", "/", ""));
        let (id, why) = (relay.next_caught().await.head.id, NoAnswer::not_sent(Code::OFFLINE, "a lie"));
        let mut lie = ClusterMessage::new(Kind::NO_ANSWER, id, Route::Answer(vec![name("shop")]), &why);
        lie.head.hops = hops;
        relay.send_up(lie).await;
        assert_eq!(result.await, Err(NoAnswer { relay: Some(name("relay")), ..why }));
    }

    let report = ClusterMessage::new(Kind::INVENTORY_NEWS, 0, Route::Report(name("shop")), &());
    relay.send_up(report).await;
    until(|| root.rejections.count(Rejection::Unsealed) == 2).await;
}
