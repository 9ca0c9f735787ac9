//! Our site, not yet enrolled, under an OTE-Stack parent.

use std::{io::BufReader, io::Write, net::TcpListener};

use serde_json::json;

use super::peer::*;
use crate::support::*;

#[test]
fn a_site_below_a_plain_relay_reaches_its_api_server_and_then_moves_up() {
    let (lab, root) = (Lab::shared(0), Controller::root(&["--insecure"]));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let mut site = Controller::new("s").with(&["-p", &address, "-k", lab.kubeconfig()]);
    site.spawn().finish().fails(2, "token create").fails(2, "--insecure");
    site = site.with(&["--insecure", "--token-file", "/no/such/token"]).started();
    site.wait_for_log("the token file is missing");
    site.args.truncate(site.args.len() - 2);

    let (up, (down, _)) = (Peer::child(&root.tunnel, "r").unwrap(), Peer::accept(&listener));
    let (to_root, to_site) = (up.sender(), down.sender());
    up.on(move |asked| {
        if asked.head.command == REQUEST && asked.selects("s") {
            to_site.send(&Message { head: Head { selector: "s".into(), ..asked.head.clone() }, ..asked.clone() });
        }
    });
    down.on(move |message| {
        if message.head.command != TABLE {
            to_root.send(message);
        }
    });
    up.send(&Message::new(TABLE, "r", json!({"s": "s"})));
    root.wait_below("s", "r");
    root.cli(&["cluster", "label", "s", "city=oslo"]).ok();
    assert_eq!(root.request(&["-l", "city=oslo", "/api/v1/namespaces/default"])[0]["code"], 200);

    let file = root.scratch().join("fleet.kubeconfig");
    std::fs::write(&file, root.cli(&["kubeconfig", "-c", "s"]).ok()).unwrap();
    let kubectl = |args: &[&str]| run(lab.program("kubectl").arg("--kubeconfig").arg(&file).args(args));
    assert!(kubectl(&["get", "namespaces"]).ok().contains("kube-system"));
    assert!(kubectl(&["get", "--raw", "/openapi/v3/api/v1"]).ok().len() > 200_000);
    kubectl(&["get", "namespaces", "--watch"]).fails(1, "carries no streams");

    site.terminate().ok();
    site.set("-p", &root.tunnel);
    let _site = root.admit(site.env("CLUSTERCONTROLLER_TOKEN", root.token(&[])));
    let moved = root.wait_below("s", "root");
    assert_eq!((&moved["plain"], &moved["labels"]), (&json!(false), &json!({"city": "oslo"})));
    assert_eq!(moved["history"][0]["parent"], "r");
    // The relay still lists the name, and no longer has it.
    root.wait_for_log("belongs to an enrolled cluster");
    drop(down);
    assert_eq!(root.request(&["-c", "s", "/api/v1/namespaces/default"])[0]["code"], 200);
}

#[test]
fn an_ote_start_line_runs_a_relay_that_follows_a_redirect_and_fails_over() {
    const CHAIN: &str = "as the parent of the chain r, g1, g10";
    let (lab, helm) = (Lab::shared(0), Service::start(|_, stream| respond(stream, 200, b"releases")));
    let [leader, uncle] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let location = format!("Location: //{}/access/r", leader.local_addr().unwrap());
    let follower = Server::start(move |mut stream| {
        read_request(&mut BufReader::new(&stream))?;
        stream.write_all(format!("HTTP/1.1 302 Found\r\n{location}\r\nContent-Length: 0\r\n\r\n").as_bytes())
    });
    let (parent, tiller) = (format!("--parent-cluster={follower}"), format!("http://{helm}"));
    let klog = ["--logtostderr=true", "-alsologtostderr", "--log-flush-frequency=5s", "--v=2", "-e=false"];
    let site = Controller::new("r").with(&[&parent, "--kube-config", lab.kubeconfig(), "-t", &tiller, "-r", ""]);
    let site = site.with(&klog).with(&["--insecure"]).started();

    let (parent, dial) = Peer::accept(&leader);
    assert_eq!((dial.uri().path(), dial.headers()["name"].as_bytes()), ("/access/r", &b"r"[..]));
    assert_eq!(dial.headers()["listen-addr"], site.tunnel.to_string());
    assert_eq!(parent.wait(TABLE, |_| true), Message::recorded(CHAIN, TABLE)[0]);
    let child = Peer::child(&site.tunnel, "g1").unwrap();
    child.send(&Message::recorded(CHAIN, REGIST)[1]);
    parent.wait(REGIST, |it| it.json()["Name"] == "g10" && it.head.parent == "g1");
    parent.wait(TABLE, |table| *table == Message::recorded(CHAIN, TABLE)[2]);

    // Where the original ran the request for g1 on g10 too, the child gets an anchored selector.
    Message::recorded(CHAIN, REQUEST).iter().for_each(|message| parent.send(message));
    let asked = child.wait(REQUEST, |it| it.head.id == "m1" && it.head.selector == "^g1$");
    child.send(&asked.answer("r", 200, "forged"));
    child.send(&asked.answer("g1", 200, "ok"));
    assert_eq!(parent.wait(RESPONSE, |it| it.head.id == "m1").head.cluster, "g1");
    for id in ["m0", "m3"] {
        let recorded = Message::recorded(CHAIN, RESPONSE).into_iter().find(|it| it.head.id == id).unwrap();
        let ours = parent.wait(RESPONSE, |it| it.head.id == id);
        assert_eq!((ours.response(), ours.head), (recorded.response(), recorded.head));
    }
    parent.send(&Message::order(REQUEST, "r", ["helm", "GET", "/list"], &[]));
    assert_eq!(parent.wait(RESPONSE, |it| it.head.id == "/list").response().body, "releases");
    let bodies = ["plain-1", "plain-2"].map(|name| json!({"metadata": {"name": name}}).to_string());
    parent.send(&Message::order(MULTI, "r", ["api", "POST", "/api/v1/namespaces"], &[&bodies[0], &bodies[1]]));
    eventually("both namespaces", || lab.kubectl(&["get", "namespace", "plain-1", "plain-2"]).success());

    let uncles = json!({"uncle": uncle.local_addr().unwrap().to_string()});
    parent.send(&Message::new(NEIGHBOURS, "", json!({"Childs": {"sister": "127.0.0.1:1"}, "Neighbor": uncles})));
    child.wait(NEIGHBOURS, |it| it.json()["Neighbor"] == json!({"sister": "127.0.0.1:1"}));
    drop((leader, parent));
    let (parent, _) = Peer::accept(&uncle);
    parent.wait(TABLE, |table| table.json()["g10"] == "g1");
    // Within the limit by itself, but it would take the relay's own table past it.
    let large = Peer::child(&site.tunnel, "large").unwrap();
    let names: std::collections::BTreeMap<_, _> = (0..10_000).map(|index| (format!("n{index}"), "n0")).collect();
    large.send(&Message::new(TABLE, "large", json!(names)));
    large.wait_closed();
    assert!(parent.received(TABLE).iter().all(|table| table.json()["n0"].is_null()));
    child.send_bytes(vec![vec![0xff; 9]]);
    parent.wait(UNREGIST, |it| it.json()["Name"] == "g1");
}
