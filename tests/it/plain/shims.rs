//! Both sides of `-r`.

use std::net::TcpListener;

use serde_json::json;

use super::peer::*;
use crate::support::*;

#[test]
fn a_site_uses_an_ote_shim_and_then_ours_at_the_same_address() {
    let (managers, port) = (Port::claim(), Port::claim());
    let root = Controller::root(&["--controller-listen", &managers.to_string()]);
    let manager = Peer::dial(&managers, "/controller", &[]).unwrap();
    let site = root.join("s", &root, &["-r", &port.to_string(), "-k", "/no/such/kubeconfig"]);
    let ask = |args: &[&str]| root.request(&[&["-c", "s"], args].concat()).remove(0);
    assert_eq!(ask(&["/healthz"])["outcome"], "not-sent");

    let listener = TcpListener::bind(port.address()).unwrap();
    let (shim, dial) = Peer::accept(&listener);
    assert_eq!(dial.uri().path(), "/clustercontroller/s");
    let up = shim.sender();
    shim.on(move |asked| up.send(&asked.answer("", if asked.task().uri == "/down" { 0 } else { 200 }, "ok")));
    site.wait_for_log("reached the remote shim");
    assert_eq!(ask(&["/healthz"])["body"], "ok");
    let recorded = Message::recorded("as the remote shim of the site s", REQUEST).remove(0);
    let ours = shim.wait(REQUEST, |_| true);
    assert_eq!(Message { head: Head { id: "m8".into(), ..ours.head }, ..ours }, recorded);
    assert_eq!((&ask(&["-d", "other", "/"])["code"], &ask(&["/down"])["code"]), (&json!(200), &json!(502)));

    shim.send(&Message::recorded("as the child c1 of that root", REPORT)[0]);
    let reports = [1 << 20, 4].map(|length| json!([{"resourceType": 8, "body": "A".repeat(length)}]));
    reports.iter().for_each(|report| shim.send(&Message::new(REPORT, "someone-else", report)));
    eventually("all reports", || manager.received(REPORT).len() == 3);
    eventually("its node", || root.json(&["get", "nodes", "-c", "s"])[0]["name"] == "n1");
    assert!(
        manager
            .received(REPORT)
            .iter()
            .skip(1)
            .zip(&reports)
            .all(|(it, sent)| it.head.cluster == "s" && it.json() == *sent)
    );

    shim.send_bytes(vec![vec![0xff; 9]]);
    // Unlike a close, this frees the port though a child that another test is forking holds a copy.
    socket2::SockRef::from(&listener).shutdown(std::net::Shutdown::Both).unwrap();
    drop(listener);
    shim.wait_closed();
    let lab = Lab::shared(0);
    let _ours = Process::spawn(binary().args(["shim", "--listen", &port.to_string(), "-k", lab.kubeconfig()]));
    eventually("our shim to answer", || ask(&["/api/v1/namespaces/default"])["code"] == 200);
    assert!(ask(&["/openapi/v3/api/v1"])["body"].as_str().unwrap().len() > 200_000);
    let file = root.scratch().join("fleet.kubeconfig");
    std::fs::write(&file, root.cli(&["kubeconfig", "-c", "s"]).ok()).unwrap();
    assert!(run(lab.program("kubectl").arg("--kubeconfig").arg(&file).args(["get", "ns"])).ok().contains("default"));

    // As OTE-Stack's controller would drive it.
    let controller = Peer::dial(&port, "/clustercontroller/s", &[]).unwrap();
    controller.send(&recorded);
    assert_eq!(
        controller.wait(RESPONSE, |it| it.head.id == "m8").response(),
        Response { code: 200, body: "ok".into() }
    );
}
