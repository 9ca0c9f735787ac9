//! Forward proxies: a mock that records, and tinyproxy.

use std::{
    io::{BufReader, Write},
    net::{Shutdown, TcpStream},
    path::Path,
    sync::Arc,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;

use super::{doctor, machine::set_hosts};
use crate::support::{Controller, Lab, Port, Process, Server, eventually, read_request, respond, tool};

/// Takes every host for this machine, and records the target of each tunnel that it makes.
fn recording_proxy(credentials: &str) -> (Server, Arc<Mutex<Vec<String>>>) {
    let targets = Arc::new(Mutex::new(Vec::new()));
    let (record, expected) = (targets.clone(), format!("Basic {}", BASE64_STANDARD.encode(credentials)));
    let server = Server::start(move |mut client| {
        let request = read_request(&mut BufReader::new(&client))?;
        if request.method != "CONNECT" || request.header("proxy-authorization") != Some(&expected) {
            return respond(&mut client, 407, b"");
        }
        let server = TcpStream::connect(format!("127.0.0.1:{}", request.uri.rsplit(':').next().unwrap()))?;
        record.lock().push(request.uri);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let pump = |mut from: &TcpStream, mut to: &TcpStream| {
            let _ = std::io::copy(&mut from, &mut to);
            to.shutdown(Shutdown::Both)
        };
        std::thread::scope(|scope| {
            scope.spawn(|| pump(&client, &server));
            pump(&server, &client)
        })
    });
    (server, targets)
}

#[test]
fn enrolment_tunnel_and_api_client_all_follow_https_proxy_and_no_proxy() {
    let (root, lab) = (Controller::root(&[]), Lab::shared(0));
    let token = root.token(&[]);
    let secrets = ["s3cr", &BASE64_STANDARD.encode("me:s3cr@t/1")];
    let cases = [
        ("hub.corp.test", "NO_PROXY", "", true),
        ("hub.corp.test", "no_proxy", "ub.corp.test,corp,127.0.0.0/8", true),
        ("127.0.0.1", "NO_PROXY", "10.0.0.0/8", true),
        ("hub.corp.test", "NO_PROXY", "hub.corp.test", false),
        ("hub.corp.test", "NO_PROXY", "other.test, .corp.test", false),
        ("hub.corp.test", "no_proxy", "corp.test", false),
        ("127.0.0.1", "NO_PROXY", "127.0.0.0/8", false),
        ("127.0.0.1", "no_proxy", "*", false),
    ];
    for (index, (host, no_proxy, list, proxied)) in cases.into_iter().enumerate() {
        let (proxy, targets) = recording_proxy("me:s3cr@t/1");
        let (parent, api) = (format!("{host}:{}", root.tunnel.number()), lab.address().replace("127.0.0.1", host));
        let https_proxy = if no_proxy == "no_proxy" { "https_proxy" } else { "HTTPS_PROXY" };
        let mut site = Controller::site(&format!("site-{index}"), &parent, &token)
            .with(&["-v", "9"])
            .env(https_proxy, format!("http://me:s3cr%40t%2F1@{proxy}"))
            .env(no_proxy, list);
        let kubeconfig = site.scratch().join("kubeconfig");
        let text = std::fs::read_to_string(lab.kubeconfig()).unwrap();
        std::fs::write(&kubeconfig, text.replace(&lab.address(), &format!("{api}\n    tls-server-name: localhost")))
            .unwrap();
        site.set("-k", kubeconfig.display());
        // Behind a proxy, a site often cannot resolve outside names at all.
        set_hosts(&mut site, if proxied { "" } else { "127.0.0.1 hub.corp.test" });

        let site = root.admit(site);
        let answer = &root.request(&["-c", &site.name, "/version"])[0];
        assert_eq!(answer["code"], 200, "{no_proxy}={list}: {answer}");
        let targets = targets.lock().clone();
        let count = |target| targets.iter().filter(|seen| *seen == target).count();
        // Only the API client reaches loopback directly by itself.
        let api_as_expected = (count(&api) >= 1) == (host != "127.0.0.1");
        let as_expected = if proxied { count(&parent) >= 2 && api_as_expected } else { targets.is_empty() };
        assert!(as_expected, "{no_proxy}={list}: {targets:?}");
        assert!(!secrets.iter().any(|secret| site.log().contains(secret)));
    }
}

/// Debian's tinyproxy, for the user `me` with the password `s3cret`, and for CONNECT to the ports that it is given.
pub struct Tinyproxy {
    pub process: Process,
    pub port: Port,
    _config: tempfile::NamedTempFile,
}

impl Tinyproxy {
    pub fn start(allowed: &Port) -> Self {
        Self::for_ports(&[allowed.number()])
    }

    pub fn for_ports(allowed: &[u16]) -> Self {
        let (port, mut config) = (Port::claim(), tempfile::NamedTempFile::new().unwrap());
        let own = port.number();
        let allowed: Vec<_> = allowed.iter().map(u16::to_string).collect();
        let allowed = allowed.join("\nConnectPort ");
        writeln!(config, "Listen 127.0.0.1\nPort {own}\nConnectPort {allowed}\nBasicAuth me s3cret").unwrap();
        let process = Process::spawn(tool("tinyproxy").args(["-d", "-c"]).arg(config.path()));
        eventually("tinyproxy to listen", || TcpStream::connect(port.address()));
        Self { process, port, _config: config }
    }

    /// The same proxy as an `https://` one, which tinyproxy cannot be by itself. `pem` holds a certificate and its key.
    pub fn behind_tls(&self, pem: &Path) -> Server {
        let (chain, key) = (vec![PemObject::from_pem_file(pem).unwrap()], PemObject::from_pem_file(pem).unwrap());
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_no_client_auth().with_single_cert(chain, key).unwrap();
        let (acceptor, target) = (tokio_rustls::TlsAcceptor::from(Arc::new(config)), self.port.address());
        Server::start(move |client| {
            client.set_nonblocking(true)?;
            tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
                let mut client = acceptor.accept(tokio::net::TcpStream::from_std(client)?).await?;
                let mut proxy = tokio::net::TcpStream::connect(target).await?;
                tokio::io::copy_bidirectional(&mut client, &mut proxy).await.map(drop)
            })
        })
    }

    pub fn url(&self) -> String {
        format!("http://me:s3cret@{}", self.port)
    }
}

#[test]
fn a_site_joins_through_a_real_proxy_and_doctor_explains_each_refusal() {
    let (root, closed) = (Controller::root(&[]), Port::claim());
    let proxy = Tinyproxy::start(&root.tunnel);
    let site = Controller::site("site", &root.tunnel, &root.token(&[]));

    let mut site = site.env("HTTPS_PROXY", format!("http://me:wr0ng@{}", proxy.port)).started();
    let cause = site.wait_unready("refused the user and password");
    site.wait_for_log("refused the user and password");
    let report = doctor::assert_fails(&site, "proxy", "refused the user and password");
    assert!(!format!("{cause} {} {report:?}", site.terminate().stderr).contains("wr0ng"));

    for (url, step, text) in [
        (proxy.port.to_string(), "proxy", "wants a password"),
        (closed.to_string(), "tcp", "cannot reach the proxy"),
        (format!("https://{}", root.metrics), "proxy", "a plain proxy http://"),
    ] {
        site = site.env("HTTPS_PROXY", url);
        doctor::assert_fails(&site, step, text);
    }
    site = site.env("HTTPS_PROXY", format!("socks5://{}", proxy.port));
    site.spawn().finish().fails(2, "HTTPS_PROXY");

    site = site.env("HTTPS_PROXY", proxy.url());
    site.set("-p", &closed);
    doctor::assert_fails(&site, "proxy", "allow CONNECT");
    site.set("-p", &root.tunnel);
    doctor::assert_passes(&site, "identity tcp proxy tls upgrade hello kubeconfig");
    let site = root.admit(site);
    root.wait_answers("site");

    proxy.process.kill();
    site.wait_unready("cannot reach the proxy");
}
