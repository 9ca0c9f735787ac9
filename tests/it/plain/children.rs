//! OTE-Stack's children and its controller manager, under our root and our relay.

use prost::Message as _;
use serde_json::json;

use super::peer::*;
use crate::support::*;

const CHAIN: &str = "as the parent of the chain r, g1, g10";

/// The recorded `r`, with `g1` and `g10` below it. Each answers with its name, except to `/silent`.
fn chain(parent: &Controller) -> Peer {
    let relay = eventually("r to be taken", || Peer::child(&parent.tunnel, "r"));
    let up = relay.sender();
    relay.on(move |asked| {
        if asked.head.command == REQUEST && asked.task().uri != "/silent" {
            let runs = [asked.selects("r"), asked.selects("g1"), asked.selects("g1") || asked.selects("g10")];
            let names = ["r", "g1", "g10"].into_iter().zip(runs).filter(|(_, runs)| *runs);
            names.for_each(|(name, _)| up.send(&asked.answer(name, 200, name)));
        }
    });
    Message::recorded(CHAIN, REGIST).iter().for_each(|message| relay.send(message));
    relay.send(&Message::recorded(CHAIN, TABLE)[2]);
    relay
}

#[test]
fn a_plain_subtree_is_reached_through_a_secure_relay_and_no_wrong_cluster_runs() {
    let mut root = Controller::root(&["--insecure"]);
    let secure = root.join_relay("secure", &root, &[]);
    let door = root.join("door", &secure, &["--insecure"]);
    assert!(matches!(Peer::child(&secure.tunnel, "r"), Err((403, _))));
    let relay = chain(&door);
    let g10 = root.wait_below("g10", "g1");
    assert_eq!((&g10["path"], &g10["plain"]), (&json!(["root", "secure", "door", "r", "g1", "g10"]), &json!(true)));
    assert_eq!(relay.wait(NEIGHBOURS, |_| true).json()["Childs"], json!({"r": "127.0.0.1:18287"}));
    for listing in [&["tree"][..], &["cluster", "list"]] {
        let text = root.cli(listing).ok();
        assert_eq!(["  plain  ", "not sealed: it speaks OTE"].map(|word| text.matches(word).count()), [3, 3], "{text}");
    }

    let results = root.request(&["-c", "r,g1,g10", "/healthz"]);
    assert_eq!(results.iter().map(|it| &it["body"]).collect::<Vec<_>>(), ["g1", "g10", "r"]);
    let results = root.request(&["-c", "r,g1", "/healthz"]);
    assert_eq!((&results[0]["outcome"], &results[1]["body"]), (&json!("not-sent"), &json!("r")));
    assert!(results[0]["error"].as_str().unwrap().contains("for g1 on g10"), "{results:?}");
    relay.wait(REQUEST, |asked| asked.head.selector == "^r$");
    assert_eq!(root.request(&["-c", "r", "/api/v1/pods?watch=1"])[0]["code"], 501);
    root.cli(&["forward", "r", "web", "--listen", "127.0.0.1:0"]).fails(2, "carries no streams");
    let selectors: Vec<_> = relay.received(REQUEST).into_iter().map(|it| it.head.selector).collect();
    assert_eq!(selectors, ["^g1$,^g10$,^r$", "^r$"]);

    // A task that was sent is not sent again, though the root dies before the answer and the cluster returns.
    let id = root.cli(&["request", "--queue", "--timeout", "10m", "-c", "g10", "/silent"]).ok();
    relay.wait(REQUEST, |asked| asked.task().uri == "/silent");
    root.restart();
    root.wait_ready();
    relay.wait_closed();
    let relay = chain(&door);
    let result = &root.cli(&["task", "wait", &id, "-o", "json"]).json()["results"][0];
    assert!(result["state"] == "unknown" && result["error"].as_str().unwrap().contains("no journal"), "{result}");
    assert!(relay.received(REQUEST).is_empty());
    root.cli(&["task", "retry", &id]).ok();
    relay.send(&relay.wait(REQUEST, |asked| asked.task().uri == "/silent").answer("g10", 201, "late"));
    assert_eq!(root.json(&["task", "wait", &id])["results"][0]["body"], "late");

    relay.send(&Message::recorded(CHAIN, UNREGIST)[0]);
    root.wait_offline("g10");
    assert_eq!(root.request(&["-c", "g1", "/healthz"])[0]["body"], "g1");
    drop(relay);
    assert_eq!(root.wait_offline("g1")["reasonCode"], "cut_off");

    // The root has the last word, whatever a relay is started with.
    root.args.clear();
    root.restart();
    eventually("the root's refusal", || matches!(Peer::child(&door.tunnel, "r"), Err((403, _))));
}

#[test]
fn a_plain_peer_gets_no_name_that_is_not_its_own_and_bad_input_ends_its_link_alone() {
    let port = Port::claim();
    let root = Controller::root(&["--insecure", "--controller-listen", &port.to_string()]);
    let (_online, offline) = (root.join("online", &root, &[]), root.join("offline", &root, &[]));
    offline.kill();
    root.wait_offline("offline");
    let (good, manager) = (chain(&root), Peer::dial(&port, "/controller", &[]).unwrap());
    root.wait_online("g10");
    let status = |dialled: Result<Peer, (u16, String)>| dialled.err().unwrap().0;
    assert_eq!(["root", "online", "offline", "r", "g1"].map(|it| status(Peer::child(&root.tunnel, it))), [403; 5]);
    assert_eq!(status(Peer::dial(&root.tunnel, "/access/x", &[])), 400);
    assert_eq!(status(Peer::dial(&root.tunnel, "/controller", &[])), 403);
    assert_eq!(status(Peer::dial(&port, "/controller", &[("origin", "http://example.com")])), 403);

    let liar = Peer::child(&root.tunnel, "liar").unwrap();
    let claimed = ["root", "online", "offline", "g10", "no name", "own"];
    liar.send(&Message::new(TABLE, "r", json!(std::collections::BTreeMap::from(claimed.map(|it| (it, it))))));
    root.wait_below("own", "liar");
    let clusters = root.json(&["cluster", "list"]);
    let below = clusters.as_array().unwrap().iter().filter(|it| it["parent"] == "liar");
    assert_eq!(below.map(|it| &it["name"]).collect::<Vec<_>>(), ["own"]);

    // The manager hears of each cluster, and of reports and answers only from the link that has the name.
    manager.wait(REGIST, |it| it.json()["Name"] == "online" && it.head.parent == "root");
    manager.send(&Message::order(REQUEST, "g10", ["api", "GET", "/silent"], &[]));
    let asked = good.wait(REQUEST, |asked| asked.task().uri == "/silent");
    liar.send(&asked.answer("g10", 200, "forged"));
    let report = Message::recorded("as the child c1 of that root", REPORT).remove(0);
    for cluster in claimed {
        liar.send(&Message { head: Head { cluster: cluster.into(), ..report.head.clone() }, ..report.clone() });
    }
    assert_eq!(manager.wait(REPORT, |it| it.head.cluster == "own").body, report.body);
    assert_eq!(manager.received(REPORT).len(), 1);
    eventually("its node", || root.json(&["get", "nodes", "-c", "own"])[0]["name"] == "n1");
    good.send(&asked.answer("g10", 200, "true"));
    let answer = manager.wait(RESPONSE, |it| it.head.id == "/silent" && it.head.cluster == "g10");
    assert_eq!(answer.response().body, "true");
    manager.send(&Message::recorded("as the controller manager of a root", REQUEST)[0]);
    for cluster in ["online", "r", "g1", "g10"] {
        manager.wait(RESPONSE, |it| it.head.id == "cm1" && it.head.cluster == cluster);
    }
    manager.send(&Message::order(MULTI, "r", ["api", "POST", "/multi"], &["1", "2"]));
    ["1", "2"].iter().for_each(|body| drop(good.wait(REQUEST, |it| it.task().bodies == [*body])));
    drop(liar);
    manager.wait(UNREGIST, |it| it.json()["Name"] == "own");

    let one = |message: Message| vec![message.encode_to_vec()];
    for (index, (messages, code)) in [
        (vec![vec![0xff; 9]], "protocol"),
        (one(Message::new(TABLE, "", "{")), "protocol"),
        (one(Message::new(REPORT, "", "7")), "protocol"),
        (one(Message::order(REQUEST, "", ["api", "DELETE", "/everything"], &[])), "protocol"),
        (vec![vec![0; (32 << 20) + 1]], "too_large"),
        (vec![Message::new(TABLE, "", "{}").encode_to_vec(); 100_000], "overloaded"),
    ]
    .into_iter()
    .enumerate()
    {
        let (name, bad) = (format!("bad-{index}"), Peer::child(&root.tunnel, &format!("bad-{index}")).unwrap());
        bad.send_bytes(messages);
        assert_eq!(root.wait_offline(&name)["reasonCode"], code);
        bad.wait_closed();
    }
    assert_eq!(root.request(&["-c", "r", "/healthz"])[0]["body"], "r");
    assert!(good.received(REQUEST).iter().all(|asked| asked.task().uri != "/everything"));
}
