//! What runs at a site: as little as possible, so that the tunnel is what is measured.

use std::{
    io::{BufReader, Read, Write},
    net::TcpStream,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

use crate::support::{Server, read_request};

pub static CHUNK: [u8; 64 * 1024] = [7; _];
pub const SMALL_BYTES: usize = 1024;

pub struct Backend {
    /// Stands where the API server would, and answers everything with the same small body.
    http: Server,
    /// Sends for ever or discards for ever, as a connection's first byte says.
    bulk: Server,
    /// What the latest bulk connection has discarded.
    sunk: Arc<Mutex<Arc<AtomicU64>>>,
}

impl Backend {
    pub fn start() -> Self {
        let body = format!("{:SMALL_BYTES$}", r#"{"gitVersion": "bench"}"#);
        let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {SMALL_BYTES}\r\n\r\n{body}");
        let http = Server::start(move |stream| {
            let mut reader = BufReader::new(&stream);
            loop {
                read_request(&mut reader)?;
                (&stream).write_all(response.as_bytes())?;
            }
        });
        let sunk = Arc::new(Mutex::new(Arc::new(AtomicU64::new(0))));
        let latest = sunk.clone();
        let bulk = Server::start(move |mut stream| {
            let (mut sends, mut buffer) = ([0], vec![0; CHUNK.len()]);
            stream.read_exact(&mut sends)?;
            let sunk = latest.lock().clone();
            loop {
                if sends == [1] {
                    stream.write_all(&CHUNK)?;
                } else if let length @ 1.. = stream.read(&mut buffer)? {
                    sunk.fetch_add(length as u64, Ordering::Relaxed);
                } else {
                    return Ok(());
                }
            }
        });
        Self { http, bulk, sunk }
    }

    /// Starts a bulk transfer on `stream`, and gives the count of what the backend receives of it.
    pub fn begin(&self, stream: &mut TcpStream, backend_sends: bool) -> Arc<AtomicU64> {
        let sunk = Arc::new(AtomicU64::new(0));
        *self.sunk.lock() = sunk.clone();
        stream.write_all(&[backend_sends.into()]).unwrap();
        sunk
    }

    pub fn site_flags(&self, dir: &Path) -> [String; 4] {
        let kubeconfig = dir.join("backend.kubeconfig");
        let config = serde_json::json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", self.http)}}],
            "users": [{"name": "u", "user": {}}],
        });
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        ["-k".into(), kubeconfig.display().to_string(), "--expose".into(), format!("bulk={}", self.bulk)]
    }
}
