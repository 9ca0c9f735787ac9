//! nginx before both a lab's API server and a root's tunnel port, with any number of certificates.

use std::net::TcpStream;

use super::pki::Pki;
use crate::support::*;

/// Each port serves the API at `/` and, as Rancher does, at `/k8s/clusters/c-1/`, and the tunnel at `/fleet/`.
#[derive(Default)]
pub struct Front {
    servers: Vec<(Port, String)>,
}

impl Front {
    /// A port with TLS and these directives of nginx, or without TLS if they name no certificate.
    pub fn add(&mut self, directives: &str) -> u16 {
        self.servers.push((Port::claim(), directives.to_owned()));
        self.servers.last().unwrap().0.number()
    }

    /// Shows the chain in these files, with the key of the first.
    pub fn add_tls(&mut self, pki: &Pki, chain: &str, directives: &str) -> u16 {
        let file = pki.write(&format!("chain-{}.pem", self.servers.len()), pki.text(chain));
        let key = pki.path(&format!("{}.key", chain.split('.').next().unwrap()));
        let protocols = if directives.contains("ssl_protocols") { "" } else { "ssl_protocols TLSv1.2 TLSv1.3;" };
        self.add(&format!("ssl_certificate {file}; ssl_certificate_key {key}; {protocols} {directives}"))
    }

    pub fn start(&self, pki: &Pki, lab: &Lab, root: &Controller) -> Process {
        let (api, tunnel) = (lab.address(), &root.tunnel);
        let servers = self.servers.iter().map(|(port, directives)| {
            let tls = if directives.contains("ssl_certificate") { "ssl" } else { "" };
            format!(
                "server {{
                   listen {port} {tls}; {directives}
                   location / {{ proxy_pass https://{api}; }}
                   location /k8s/clusters/c-1/ {{ proxy_pass https://{api}/; }}
                   location /fleet/ {{
                     proxy_pass http://{tunnel}/;
                     proxy_set_header Upgrade $http_upgrade;
                     proxy_set_header Connection upgrade;
                   }}
                 }}\n"
            )
        });
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
        // Security level 0 lets it show weak certificates, for its clients to refuse.
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
             http {{ access_log off; proxy_http_version 1.1; ssl_ciphers HIGH:@SECLEVEL=0; {} {} }}",
            temporary.join(" "),
            servers.collect::<String>()
        );
        pki.write("nginx.conf", config);
        let process = Process::spawn(tool("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(pki.folder()));
        eventually("nginx to listen", || {
            assert!(process.is_running());
            self.servers.iter().all(|(port, _)| TcpStream::connect(port.address()).is_ok())
        });
        process
    }
}
