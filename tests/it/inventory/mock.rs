//! An API server with pods alone, for what a real one cannot be made to do on cue.

use std::{
    io::{self, Write},
    net::TcpStream,
    ops::Range,
    sync::Arc,
    time::Instant,
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::support::*;

#[derive(Default)]
pub struct Script {
    /// Their numbers.
    pub pods: Range<usize>,
    /// How many more watches get 410 as their status.
    pub expired_watches: usize,
    /// How many more lists get it for their second page.
    pub expired_pages: usize,
    /// When each list began.
    pub lists: Vec<Instant>,
    watch: Option<TcpStream>,
}

pub struct Mock {
    pub script: Arc<Mutex<Script>>,
    kubeconfig: tempfile::NamedTempFile,
    _service: Service,
}

pub fn pod(number: usize) -> Value {
    let metadata = json!({"namespace": "default", "name": format!("pod-{number:05}"), "resourceVersion": "1"});
    // Rows that were all alike would shrink so far that a whole list could pass for a small change.
    let mut random = fastrand::Rng::with_seed(number as u64);
    let node = String::from_iter(std::iter::repeat_with(|| random.lowercase()).take(32));
    json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Running"}})
}

pub fn expired() -> Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410})
}

fn spend(count: &mut usize) -> bool {
    std::mem::replace(count, count.saturating_sub(1)) > 0
}

impl Script {
    fn answer(&mut self, uri: &str, stream: &mut TcpStream) -> io::Result<()> {
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        let given =
            |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value);
        let number = |name| given(name).map(|value| value.parse::<usize>().unwrap());
        let (code, body) = match (path, given("watch"), number("continue")) {
            ("/version", ..) => (200, json!({"gitVersion": "v0.0.0-mock"})),
            ("/api/v1/pods", Some(_), _) if spend(&mut self.expired_watches) => (410, expired()),
            ("/api/v1/pods", Some(_), _) => {
                self.watch = Some(stream.try_clone()?);
                return stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
            }
            ("/api/v1/pods", None, Some(_)) if spend(&mut self.expired_pages) => (410, expired()),
            ("/api/v1/pods", None, from) => {
                self.lists.extend(from.is_none().then(Instant::now));
                self.end_watch();
                let from = from.unwrap_or(self.pods.start);
                let to = self.pods.end.min(from + number("limit").expect("a list is in pages"));
                let metadata =
                    json!({"resourceVersion": "1", "continue": (to < self.pods.end).then(|| to.to_string())});
                (200, json!({"metadata": metadata, "items": Value::from_iter((from..to).map(pod))}))
            }
            _ => (404, Value::Null),
        };
        respond(stream, code, body.to_string().as_bytes())
    }

    pub fn send(&mut self, kind: &str, object: Value) {
        writeln!(self.watch.as_ref().expect("a watch is open"), "{}", json!({"type": kind, "object": object})).unwrap();
    }

    pub fn end_watch(&mut self) {
        self.watch = None;
    }
}

impl Mock {
    pub fn start(pods: usize) -> Self {
        let script = Arc::new(Mutex::new(Script { pods: 0..pods, ..Script::default() }));
        let scripted = script.clone();
        let service = Service::start(move |request, stream| scripted.lock().answer(&request.uri, stream));
        let config = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{service}")}}],
            "users": [{"name": "u", "user": {}}],
        });
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { script, kubeconfig, _service: service }
    }

    /// The script, once the watch that follows the latest list is open. The root may show that list earlier.
    pub fn watched(&self) -> MutexGuard<'_, Script> {
        eventually("a watch", || Some(self.script.lock()).filter(|script| script.watch.is_some()))
    }

    pub fn flags(&self) -> [&str; 4] {
        ["-k", self.kubeconfig.path().to_str().unwrap(), "--inventory", "pods"]
    }
}
