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

#[test]
fn the_managers_empty_selector_reaches_the_shim_of_a_root() {
    let (managers, listener) = (Port::claim(), TcpListener::bind("127.0.0.1:0").unwrap());
    let shim = format!("--remote-shim-endpoint={}", listener.local_addr().unwrap());
    let mut root = Controller::root(&[&shim, "--insecure", "--controller-listen", &managers.to_string()]);
    let (shim, _) = Peer::accept(&listener);
    root.wait_for_log("reached the remote shim");
    let manager = Peer::dial(&managers, "/controller", &[]).unwrap();
    let namespace = Message::order(REQUEST, "", ["api", "POST", "/api/v1/namespaces"], &["{}"]);
    manager.send(&namespace);
    shim.send(&shim.wait(REQUEST, |asked| asked.task() == namespace.task()).answer("", 201, "made"));
    assert_eq!(manager.wait(RESPONSE, |it| it.head.cluster == "root").response().code, 201);

    // Without -r, `api` is the cluster that holds the fleet's keys, and only its name selects it.
    root.args.remove(0);
    root.restart();
    root.wait_ready();
    let manager = Peer::dial(&managers, "/controller", &[]).unwrap();
    manager.send(&Message::order(REQUEST, "", ["status", "GET", "/all"], &[]));
    manager.send(&Message::order(REQUEST, "root", ["status", "GET", "/named"], &[]));
    manager.wait(RESPONSE, |it| it.head.id == "/named");
    assert_eq!(manager.received(RESPONSE).len(), 1);
}

#[test]
fn our_shim_starts_with_the_flags_of_the_original_shims() {
    let kubeconfig = Lab::shared(0).kubeconfig();
    let helm = Service::start(|_, stream| respond(stream, 200, b"releases"));
    let recorded = Message::recorded("as the remote shim of the site s", REQUEST).remove(0);
    for (line, warning) in [
        // The deployment file's spelling, the quick start's, and then every other flag.
        ("--kube-config=FILE --helm-addr=HELM --listen=ADDR --logtostderr=true --v=2", ""),
        ("-l ADDR -v 3 --kube-config FILE --helm-addr HELM", ""),
        ("-l ADDR -k FILE -r", "--lightweight-report has no effect"),
        ("-l ADDR -k FILE --lightweight-report=false -v=1 -v=2 --log_dir /tmp", "--log_dir has no effect"),
        (
            "-l ADDR --kube-config= --helm-addr= --alsologtostderr --add_dir_header --log-flush-frequency 5s \
             --log_backtrace_at :0 --log_file= --log_file_max_size 1800 --skip_headers --skip_log_headers \
             --stderrthreshold 2 --vmodule shim=4 --logtostderr",
            "",
        ),
    ] {
        let port = Port::claim();
        let filled = |word: &str| {
            word.replace("ADDR", &port.to_string()).replace("HELM", &helm.to_string()).replace("FILE", kubeconfig)
        };
        let shim = Process::spawn(binary().arg("shim").args(line.split(' ').map(filled)).env("KUBECONFIG", kubeconfig));
        let controller = eventually("the shim to listen", || {
            assert!(shim.is_running(), "{line}: {}", shim.log());
            Peer::dial(&port, "/clustercontroller/s", &[])
        });
        controller.send(&recorded);
        assert_eq!(controller.wait(RESPONSE, |it| it.head.id == "m8").response().code, 200, "{line}");
        if line.contains("HELM") {
            controller.send(&Message::order(REQUEST, "s", ["helm", "GET", "/list"], &[]));
            assert_eq!(controller.wait(RESPONSE, |it| it.head.id == "/list").response().body, "releases");
        }
        let log = shim.terminate().stderr;
        assert!(log.contains(warning) && log.contains("no effect") != warning.is_empty(), "{line}: {log}");
    }
    run(binary().args(["shim", "--lightweight-report=perhaps"])).fails(2, "perhaps");
}
