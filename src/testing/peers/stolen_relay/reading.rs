//! The relay looks for a marker in each kind of traffic.

use std::process::Command;

use super::{streams::open, *};
use crate::{
    fleet::types::InventoryQuery,
    message::{
        inventory::Resource,
        stream::{Http, Open, Sends},
    },
    pipe::read_reply,
    services::OpenStream,
};

/// A real API server.
struct Lab(tempfile::TempDir);

impl Lab {
    fn run(&self, verb: &str) -> std::process::Output {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kube-lab");
        Command::new(script).arg(verb).arg(self.0.path()).output().unwrap()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.run("down");
    }
}

#[tokio::test]
async fn it_reads_nothing() {
    let lab = Lab(tempfile::tempdir().unwrap());
    let started = lab.run("up");
    assert!(started.status.success(), "{started:?}");
    let root = RealRoot::start().await;
    let relay = Relay::start(&root, false).await;
    let mut shop = Site::new("shop", &root, &relay).await;
    shop.kube = Kube::find(Some(&lab.0.path().join("kubeconfig"))).unwrap();
    shop.start(&root).await;
    let has = |bytes: &[u8], marker: &str| String::from_utf8_lossy(bytes).contains(marker);

    // The second answer is too long for a message, and follows in a stream.
    for repeats in [1, 10_000] {
        let body = "marker of a request".repeat(repeats);
        assert!(root.call("shop", request("work", "/marker", body.clone())).await.unwrap().body == body);
    }
    assert!(has(&root.call("shop", request("action", "/say", "")).await.unwrap().body, "marker of an action"));
    root.submit("marker", request("work", "/", "marker of a task")).await;
    assert_eq!(root.await_task("marker").await, TaskState::Done);

    let services = "/api/v1/namespaces/default/services";
    let service = r#"{"metadata": {"name": "marker"}, "spec": {"ports": [{"port": 80}]}}"#;
    assert_eq!(root.call("shop", request("api", services, service)).await.unwrap().code, 201);
    let rows = async || root.fleet.inventory.list(&Caller::admin(), Resource::Services, &Default::default()).await;
    patiently(async {
        while !rows()
            .await
            .unwrap()
            .iter()
            .flat_map(|it| it.rows(&InventoryQuery::default()))
            .any(|row| row.name == "marker")
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;

    let ((near, far), uri) = (Pipe::pair(), format!("{services}/marker"));
    let call = Open::Http(Http { method: "GET".into(), uri, headers: Vec::new(), sends: Sends::Nothing, user: None });
    root.fleet.dispatch.notify::<OpenStream>(&Caller::admin().owner(), &name("shop"), &call, Some(far)).await;
    near.finish();
    assert!(has(&read_all(&near).await.unwrap(), r#""name":"marker""#));

    let forwarded = open(&root).await;
    forwarded.push("marker of a connection".into());
    forwarded.finish();
    assert!(has(&read_all(&forwarded).await.unwrap(), "marker of a connection"));
    let broken = open(&root).await;
    read_reply(&broken).await.unwrap().unwrap();
    broken.reset(Reason::new(Code::CANCELLED, "marker of a reset"));
    until(|| shop.uploads.lock().len() == 2).await;

    assert!(relay.has_seen("shop") && !relay.has_seen("marker"));
}

#[tokio::test]
async fn a_fan_outs_body_comes_once_and_each_site_gets_only_its_own_key() {
    let (root, mut relay, _shop) = scene().await;
    let _till = Site::started("till", &root, &relay).await;
    let body = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(10_000));
    let (payload, names) = (codec::encode(&request("work", "/", body)), vec![name("shop"), name("till")]);
    let pace = Default::default();
    let mut outcomes = root.fleet.dispatch.fan_out::<SendRequest>(Caller::admin().owner(), payload.into(), names, pace);
    let request = relay.next_caught().await;
    assert!((10_000..10_100).contains(&request.payload.len()));
    relay.catch(|_| false);
    let twin = request.copy();
    let sent = relay.act(|edge, cluster| {
        let mut twin = twin;
        twin.head.id += 1000;
        cluster.handle_down(Down::Message(edge.link_to_root().unwrap(), twin), crate::identity::now());
        Vec::from_iter(std::iter::from_fn(|| cluster.poll_action()).filter_map(|action| match action {
            cluster::router::Action::Send(_, message) => Some((message.head.route, message.keys?.targets)),
            cluster::router::Action::Close(..) => None,
        }))
    });
    let sent = sent.await;
    assert_eq!(sent.len(), 2);
    for (route, keys) in sent {
        assert_eq!(route, Route::Request(Vec::from_iter(keys.into_iter().map(|key| key.name))));
    }
    relay.send_down(request).await;
    for _ in 0..2 {
        assert_eq!(patiently(outcomes.next()).await.unwrap().result.unwrap().body.len(), 10_000);
    }
}
