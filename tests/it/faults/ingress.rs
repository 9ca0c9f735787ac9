//! Parents behind Debian's nginx, which ends TLS itself.

use std::{
    net::{SocketAddr, TcpStream},
    path::PathBuf,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use super::{
    doctor,
    machine::{back_to_1970, set_clock, set_hosts},
    proxies::Tinyproxy,
};
use crate::support::{Controller, Lab, Port, Process, Service, eventually, run, tool};

/// Forwards `/fleet/` as docs/networks.md says to, `/plain/` without websockets, and `/down/` to nothing.
struct Nginx {
    _process: Process,
    http: Port,
    https: Port,
    _closed: Port,
    dir: TempDir,
}

impl Nginx {
    fn start(parent: &Port) -> Self {
        let (http, https, closed, dir) = (Port::claim(), Port::claim(), Port::claim(), tempfile::tempdir().unwrap());
        let write = |name, text: String| std::fs::write(dir.path().join(name), text).unwrap();

        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "the ingress's CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
        let (leaf, key) =
            (CertificateParams::new(["hub.test".into(), "127.0.0.1".into()]), KeyPair::generate().unwrap());
        write("ca.pem", ca.pem());
        write("hub.pem", leaf.unwrap().signed_by(&key, &ca).unwrap().pem() + &key.serialize_pem());

        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
        let temporary = temporary.join(" ");
        write(
            "nginx.conf",
            format!(
                "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
                 http {{ access_log off; {temporary}
                   server {{
                     listen {http}; listen {https} ssl; ssl_certificate hub.pem; ssl_certificate_key hub.pem;
                     location /fleet/ {{
                       proxy_pass http://{parent}/;
                       proxy_http_version 1.1;
                       proxy_set_header Upgrade $http_upgrade;
                       proxy_set_header Connection upgrade;
                     }}
                     location /plain/ {{ proxy_pass http://{parent}; }}
                     location /down/ {{ proxy_pass http://{closed}; }}
                     location /moved/ {{ return 301 /fleet/; }}
                     location / {{ return 404; }}
                   }}
                 }}"
            ),
        );
        let process = Process::spawn(tool("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path()));
        eventually("nginx to listen", || {
            assert!(process.is_running());
            TcpStream::connect(https.address()).and(TcpStream::connect(http.address()))
        });
        Self { _process: process, http, https, _closed: closed, dir }
    }

    fn ca(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }
}

#[test]
fn sites_enrol_carry_bulk_and_return_through_ws_wss_and_a_proxy_before_it() {
    let (mut root, service) = (Controller::root(&[]), Service::echo());
    let nginx = Nginx::start(&root.tunnel);
    let proxy = Tinyproxy::start(&nginx.https);
    let token = root.token(&[]);
    let site = |name, url: String| {
        let flags = ["--expose", &format!("web={service}"), "--failover", "configured"];
        Controller::site(name, url, &token).with(&flags).env("SSL_CERT_FILE", nginx.ca())
    };

    let plain = site("plain", format!("ws://{}/fleet/", nginx.http));
    // To this one, the ingress's certificate is not valid yet.
    let mut secure = site("secure", format!("wss://{}/fleet/", nginx.https));
    set_clock(&mut secure, back_to_1970());
    let proxied = site("proxied", format!("wss://{}/fleet/", nginx.https)).env("HTTPS_PROXY", proxy.url());
    doctor::assert_passes(&plain, "identity tcp ingress tls upgrade hello kubeconfig");
    doctor::assert_passes(&proxied, "identity tcp proxy ingress-tls ingress tls upgrade hello kubeconfig");
    let tls_proxy = proxy.behind_tls(&nginx.dir.path().join("hub.pem"));
    let proxied = proxied.env("HTTPS_PROXY", format!("https://me:s3cret@{tls_proxy}"));
    let [_plain, secure, _proxied] = [plain, secure, proxied].map(|site| root.admit(site));

    let mut random = fastrand::Rng::with_seed(1);
    let body: String = std::iter::repeat_with(|| random.alphanumeric()).take(1 << 20).collect();
    let file = root.scratch().join("body");
    std::fs::write(&file, &body).unwrap();
    let results = root.request(&["--all", "-d", "web", "-X", "PUT", "--body", file.to_str().unwrap(), "/"]);
    assert_eq!(results.iter().filter(|result| result["body"] == body.as_str()).count(), 3);

    root.terminate().ok();
    root.start();
    root.wait_answers("plain,secure,proxied");
    secure.terminate().ok();
}

/// `sites::kubeconfigs::servers` has every other kind of certificate, at an ingress and at an API server.
#[test]
fn an_https_proxy_with_a_self_signed_certificate_is_trusted_as_curl_and_kubectl_trust_it() {
    let (root, lab) = (Controller::root(&[]), Lab::shared(0));
    let path = |name: &str| root.scratch().join(name).to_str().unwrap().to_owned();
    let [own, other] = ["own", "other"].map(|name| {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        let pem = params.self_signed(&key).unwrap().pem();
        std::fs::write(path(&format!("{name}.key")), pem.clone() + &key.serialize_pem()).unwrap();
        pem
    });
    let api: SocketAddr = lab.address().parse().unwrap();
    let proxy = Tinyproxy::for_ports(&[root.tunnel.number(), api.port()]);
    let front = proxy.behind_tls(path("own.key").as_ref());
    let url = format!("https://me:s3cret@{front}");
    let mut config = lab.kubectl(&["config", "view", "--raw", "-o", "json"]).json();
    let cluster = &mut config["clusters"][0]["cluster"];
    let labs_ca = BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str().unwrap()).unwrap();
    *cluster = json!({"server": format!("https://{api}"), "proxy-url": url, "certificate-authority": "trusted"});
    std::fs::write(path("config"), config.to_string()).unwrap();

    let site = Controller::site("site", &root.tunnel, &root.token(&[]));
    let site = site.env("HTTPS_PROXY", &url).env("SSL_CERT_FILE", path("trusted"));
    let with_kubeconfig = Controller::new("root").with(&["-k", &path("config")]);
    for (trusted, is_own) in [(own, true), (other, false)] {
        std::fs::write(path("trusted"), [trusted.as_bytes(), &labs_ca].concat()).unwrap();
        let curl = ["-sS", "--proxytunnel", "--proxy", &url, "--proxy-cacert", &path("trusted")];
        let curl = run(tool("curl").args(curl).args(["--cacert", &path("trusted"), &format!("https://{api}/version")]));
        let kubectl = lab.kubectl(&["--kubeconfig", &path("config"), "get", "--raw", "/version"]);
        assert_eq!([curl.code == 0, kubectl.code == 0], [is_own; 2], "{curl:?} {kubectl:?}");
        if is_own {
            doctor::assert_passes(&site, "identity tcp proxy tls upgrade hello kubeconfig");
            doctor::assert_passes(&with_kubeconfig, "identity kubeconfig api");
        } else {
            doctor::assert_fails(&site, "proxy", "has another key");
            doctor::assert_fails(&with_kubeconfig, "api", "has another key");
        }
    }
}

#[test]
fn doctor_explains_each_way_to_get_an_ingress_wrong() {
    let root = Controller::root(&[]);
    let nginx = Nginx::start(&root.tunnel);
    let (http, https) = (&nginx.http, &nginx.https);
    let by_name = |host| format!("wss://{host}:{}/fleet/", https.number());
    let mut site = Controller::site("site", by_name("hub.test"), &root.token(&[]));
    set_hosts(&mut site, "127.0.0.1 hub.test other.test");
    doctor::assert_fails(&site, "ingress-tls", "SSL_CERT_FILE");
    site = site.env("SSL_CERT_FILE", root.scratch().join("absent.pem"));
    doctor::assert_fails(&site, "ingress-tls", "absent.pem");
    site = site.env("SSL_CERT_FILE", nginx.ca());
    doctor::assert_passes(&site, "identity dns tcp ingress-tls ingress tls upgrade hello kubeconfig");

    for (parent, step, text) in [
        (by_name("other.test"), "ingress-tls", "a name that its certificate holds"),
        (format!("wss://{http}/fleet/"), "ingress-tls", "ws://"),
        (format!("wss://{}", root.tunnel), "ingress-tls", "no scheme"),
        (format!("ws://{https}/fleet/"), "ingress", "wss://"),
        (https.to_string(), "tls", "TLS failed"),
        (format!("wss://{https}/plain/"), "ingress", "Upgrade, Connection"),
        (format!("wss://{https}/down/"), "ingress", "502"),
        (format!("wss://{https}/moved/"), "ingress", "redirects"),
        (format!("wss://{https}/"), "ingress", "404"),
    ] {
        site.set("-p", parent);
        doctor::assert_fails(&site, step, text);
    }
}
