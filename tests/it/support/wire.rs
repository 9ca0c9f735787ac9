//! A connection to the operator API on which a test writes the bytes itself.

use std::{
    io::{self, BufReader, ErrorKind, Read, Write},
    net::TcpStream,
    path::Path,
    sync::Arc,
};

use kube::client::ConfigExt;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::{Controller, PATIENCE, Received, eventually, read_request};

impl Controller {
    pub fn admin_tls(&self) -> Arc<ClientConfig> {
        Wire::tls(&self.data_dir().join("admin.kubeconfig"))
    }
}

pub struct Wire {
    stream: StreamOwned<ClientConnection, TcpStream>,
    heard: Vec<u8>,
}

impl Wire {
    #[tokio::main(flavor = "current_thread")]
    pub async fn tls(credentials: &Path) -> Arc<ClientConfig> {
        let kubeconfig = kube::config::Kubeconfig::read_from(credentials).unwrap();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        Arc::new(config.rustls_client_config().unwrap())
    }

    pub fn connect(root: &Controller, tls: &Arc<ClientConfig>) -> Self {
        let client = ClientConnection::new(tls.clone(), "clustercontroller".try_into().unwrap()).unwrap();
        let tcp = TcpStream::connect(root.api.address()).unwrap();
        tcp.set_nodelay(true).and_then(|()| tcp.set_read_timeout(Some(PATIENCE))).unwrap();
        Self { stream: StreamOwned::new(client, tcp), heard: Vec::new() }
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.sock.set_nonblocking(false).unwrap();
        self.stream.write_all(bytes.as_ref()).and_then(|()| self.stream.flush()).unwrap();
    }

    pub fn post(&mut self, route: &str, body: &str) {
        self.send(format!("POST {route} HTTP/1.1\r\nHost: root\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    }

    /// A connection through the tree to what a site exposes. The reply's head is still to be read.
    pub fn forward(root: &Controller, tls: &Arc<ClientConfig>, cluster: &str, target: &str) -> Self {
        let mut wire = Self::connect(root, tls);
        wire.send(format!(
            "GET /v1/clusters/{cluster}/forward?target={target} HTTP/1.1\r\nHost: root\r\nConnection: Upgrade\r\n\
             Upgrade: clustercontroller-forward\r\n\r\n"
        ));
        wire
    }

    /// The status and the body.
    pub fn reply(&mut self) -> (u16, String) {
        // A status line has its code where a request has its URI.
        let Received { uri, body, .. } = read_request(&mut BufReader::new(self)).unwrap();
        (uri.parse().unwrap(), String::from_utf8(body).unwrap())
    }

    pub fn skip(&mut self, bytes: usize) {
        assert_eq!(io::copy(&mut self.take(bytes as u64), &mut io::sink()).unwrap(), bytes as u64);
    }

    /// Whether these bytes are among all that have come so far.
    #[track_caller]
    pub fn has_heard(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.stream.sock.set_nonblocking(true).unwrap();
        if let Err(error) = self.stream.read_to_end(&mut self.heard) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock, "after {}", self.heard.escape_ascii());
        }
        self.heard.windows(bytes.as_ref().len()).any(|window| window == bytes.as_ref())
    }

    #[track_caller]
    pub fn wait_for(&mut self, bytes: &[u8]) {
        eventually(&bytes.escape_ascii().to_string(), || {
            self.has_heard(bytes).then_some(()).ok_or_else(|| self.heard.escape_ascii().to_string())
        });
    }
}

/// Waits for bytes, and keeps none of them for [`Wire::has_heard`].
impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.sock.set_nonblocking(false)?;
        self.stream.read(buffer)
    }
}
