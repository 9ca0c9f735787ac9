//! A fleet with each kind of cluster, and values of the largest sizes.

use std::{
    fmt::Display,
    fs,
    io::{self, BufReader},
    net::{SocketAddr, TcpStream},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::{fleet::curl::Credentials, support::*};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// The root's own cluster, its child, a site behind that, and an imported cluster.
pub const NATIVE: &str = "cloud,relay,root,site";
/// A site that is not enrolled, and one with a remote shim.
pub const PLAIN: &str = "plain,shimmed";
pub const EVERY: &str = "cloud,plain,relay,root,shimmed,site";

/// The clusters of [`EVERY`], which all take one server for their Kubernetes API. A real API server would not do, as it
/// has smaller limits of its own.
pub struct Fleet {
    pub root: Controller,
    _sites: [Controller; 4],
    _shim: (Process, Port),
}

impl Fleet {
    /// `flags` go to the root, the relay and the site.
    pub fn start(server: impl Display, flags: &[&str]) -> Self {
        let root = Controller::new("root");
        let config = write(&root, "api.kubeconfig", kubeconfig(json!({"server": format!("http://{server}")})));
        let api = ["-k", &config, "--inventory", "none"];
        let flags = [&api, flags].concat();
        let root = root.with(&flags).with(&["--insecure"]).started();
        root.wait_ready();
        root.cli(&["cluster", "import", "cloud", "-k", &config]).ok();
        let relay = root.join_relay("relay", &root, &[&flags[..], &["--insecure"]].concat());
        let site = root.join("site", &relay, &flags);
        let plain =
            Controller::new("plain").with(&["-p", &relay.tunnel.to_string(), "--insecure"]).with(&api).started();
        let port = Port::claim();
        let shim = Process::spawn(binary().args(["shim", "--listen", &port.to_string(), "-k", &config]));
        let shimmed = root.join("shimmed", &root, &["-r", &port.to_string()]);
        eventually("every cluster to answer", || root.cli(&["request", "-c", EVERY, "/version"]).success());
        Self { root, _sites: [relay, site, plain, shimmed], _shim: (shim, port) }
    }
}

/// Answers `/version` as an API server does, and all else with `answer`. Unlike a `Service` it keeps no request.
pub fn server(answer: impl Fn(&Received, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Server {
    Server::start(move |mut stream| {
        let request = read_request(&mut BufReader::new(&stream))?;
        match request.uri.as_str() {
            "/version" => respond(&mut stream, 200, br#"{"gitVersion": "v0.0.0-mock"}"#),
            _ => answer(&request, &mut stream),
        }
    })
}

/// Answers `/text/N`, `/binary/N` and `/escaped/N` with that [`content`], and all else with the body's [`sum`].
pub fn content_server() -> Server {
    server(|request, stream| match request.uri[1..].split_once('/').map(|(kind, length)| (kind, length.parse())) {
        Some((kind, Ok(length))) => respond(stream, 200, &content(kind, length)),
        _ => respond(stream, 200, sum(&request.body).as_bytes()),
    })
}

/// Bytes that JSON carries as they are, in base64, or at six bytes for one. No piece could move unnoticed in them.
pub fn content(kind: &str, length: usize) -> Vec<u8> {
    let range = match kind {
        "text" => b'a'..=b'z',
        "escaped" => 0x10..=0x1f,
        _ => 0..=255,
    };
    let mut random = fastrand::Rng::with_seed(1);
    let block = Vec::from_iter((0..65_537).map(|_| random.u8(range.clone())));
    let mut bytes = block.repeat(length.div_ceil(block.len()));
    bytes.truncate(length);
    bytes
}

/// As `sha256sum` writes it.
pub fn sum(bytes: &[u8]) -> String {
    sha256(bytes).replace("sha256:", "")
}

pub fn body_of(result: &Value) -> Vec<u8> {
    match result["bodyBase64"].as_str() {
        Some(coded) => BASE64_STANDARD.decode(coded).unwrap(),
        None => result["body"].as_str().unwrap_or_default().into(),
    }
}

/// Asserts that there is one result for each cluster in the sorted list, and that each meets the condition.
#[track_caller]
pub fn assert_each(results: &[Value], clusters: &str, condition: impl Fn(&Value) -> bool) {
    let mut names = Vec::from_iter(results.iter().map(|result| result["cluster"].as_str().unwrap_or_default()));
    names.sort_unstable();
    assert_eq!(names.join(","), clusters, "{:.2000}", json!(results).to_string());
    for result in results {
        let Some(fields) = result.as_object().filter(|_| !condition(result)) else { continue };
        panic!(
            "{:#?}",
            Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}: {:.400}", value.to_string())))
        );
    }
}

/// Whether a result has this text in its error, or in the body that a plain link has in place of one.
pub fn says(result: &Value, text: &str) -> bool {
    ["error", "body"].iter().any(|field| result[field].as_str().is_some_and(|said| said.contains(text)))
}

/// Waits until a task has ended.
#[track_caller]
pub fn task_results(root: &Controller, id: &str) -> Vec<Value> {
    serde_json::from_value(root.cli(&["task", "wait", id, "-o", "json"]).json()["results"].take()).unwrap()
}

/// A name of 253 characters in one label, with what Kubernetes and DNS do not take.
pub fn longest_name(start: impl Display) -> String {
    format!("{:x<253}", format!("Shop_{start}-"))
}

/// Labels whose keys and values are as long as Kubernetes allows, with commas between.
pub fn longest_labels(numbers: std::ops::Range<usize>) -> String {
    let prefix = format!("{0}.{0}.{0}.{1}", "p".repeat(63), "p".repeat(61));
    Vec::from_iter(numbers.map(|number| format!("{prefix}/{number:063}={}", "v".repeat(63)))).join(",")
}

pub fn kubeconfig(cluster: Value) -> String {
    let contexts = json!([{"name": "c", "context": {"cluster": "c", "user": "u"}}]);
    let (clusters, users) = (json!([{"name": "c", "cluster": cluster}]), json!([{"name": "u", "user": {}}]));
    json!({"current-context": "c", "contexts": contexts, "clusters": clusters, "users": users}).to_string()
}

/// Gives the path of the file, which is in the controller's scratch folder.
pub fn write(controller: &Controller, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = controller.scratch().join(name);
    fs::write(&path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

#[track_caller]
pub fn forward(root: &Controller, cluster: &str, target: &str) -> (Process, SocketAddr) {
    let process = Process::spawn(&mut root.operator(&["forward", cluster, target, "--listen", "127.0.0.1:0"]));
    let address = process.wait_for_stdout("127.0.0.1:").trim().parse().unwrap();
    (process, address)
}

/// Opens a dashboard link as a browser does, and gives curl's arguments for the session.
pub fn sign_in(browser: &Credentials, link: &str) -> Option<[String; 2]> {
    let header = format!("authorization: Link {}", link.rsplit('/').next().unwrap());
    let reply = run(browser.curl("POST", "/ui/session").args(["-i", "-H", &header])).ok();
    let (cookie, _) = reply.lines().find_map(|line| line.strip_prefix("set-cookie: ")?.split_once("; "))?;
    let body: Value = serde_json::from_str(reply.lines().last()?).unwrap();
    Some([format!("-Hcookie: {cookie}"), format!("-Hauthorization: Session {}", body["key"].as_str()?)])
}

/// For a test that holds more connections than the usual soft limit of 1024 allows.
pub fn raise_open_files() {
    let hard = getrlimit(Resource::Nofile).maximum;
    assert!(hard.is_none_or(|hard| hard >= 8192), "this test needs a hard limit of 8192 open files");
    setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }).unwrap();
}
