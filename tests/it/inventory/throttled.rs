//! An API server that asks for pauses.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::TcpStream,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

/// Longer than the first pause that any of the loops takes by itself.
const PAUSE: Duration = Duration::from_secs(3);

/// One call of each loop: the probe, the inventory, the store, the election, and the custom resources.
const CALLS: [&str; 6] = [
    "GET /version",
    "GET /api/v1/pods",
    "GET /api/v1/namespaces/kube-system/secrets/clustercontroller-store",
    "PUT /api/v1/namespaces/kube-system/secrets/clustercontroller-store",
    "POST /apis/coordination.k8s.io/v1/namespaces/kube-system/leases",
    "GET /apis/ote.baidu.com/v1/namespaces/kube-system/clustercontrollers",
];

fn pass_on(request: &Received, server: &str, client: &mut TcpStream) -> io::Result<()> {
    let Received { method, uri, body, .. } = request;
    let mut head = format!("{method} {uri} HTTP/1.0\r\nhost: {server}\r\ncontent-length: {}\r\n", body.len());
    for name in ["accept", "content-type"] {
        head.extend(request.header(name).map(|value| format!("{name}: {value}\r\n")));
    }
    let mut server = TcpStream::connect(server)?;
    server.write_all(&[head.as_bytes(), b"\r\n", body].concat())?;
    io::copy(&mut server, client).map(drop)
}

#[test]
fn every_loop_of_a_root_waits_as_long_as_a_429_asks() {
    let lab = Lab::start();
    let proxy = Process::spawn(lab.program("kubectl").env("KUBECONFIG", lab.kubeconfig()).args(["proxy", "--port=0"]));
    let server = proxy.wait_for_stdout("127.0.0.1:").rsplit(' ').next().unwrap().to_owned();
    // A real API server cannot refuse one call on cue, so this stands before it and refuses the first of each.
    let times = Arc::new(Mutex::new(BTreeMap::from(CALLS.map(|call| (call.to_owned(), Vec::new())))));
    let noted = times.clone();
    let front = Service::start(move |request, client| {
        let call = format!("{} {}", request.method, request.uri.split('?').next().unwrap());
        let is_first = noted.lock().get_mut(&call).is_some_and(|times| {
            times.push(Instant::now());
            times.len() == 1
        });
        if !is_first {
            return pass_on(request, &server, client);
        }
        let seconds = PAUSE.as_secs();
        write!(client, "HTTP/1.1 429 \r\nRetry-After: {seconds}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    });
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{front}")}}],
        "users": [{"name": "u", "user": {}}],
    });
    let kubeconfig = format!("{}-throttled", lab.kubeconfig());
    std::fs::write(&kubeconfig, config.to_string()).unwrap();

    let root = Controller::root(&["-k", &kubeconfig, "-e", "--lock", "leases"]);
    root.wait_cluster("root", "listed", |cluster| cluster["inventory"]["pods"]["state"] == "current");
    let pauses = eventually("each call to come again", || {
        let times = times.lock().clone();
        let pauses = times.iter().map(|(call, times)| Some((call.clone(), *times.get(1)? - times[0])));
        pauses.collect::<Option<Vec<_>>>().ok_or(times)
    });
    assert!(pauses.iter().all(|(_, pause)| *pause >= PAUSE), "{pauses:#?}");
}
