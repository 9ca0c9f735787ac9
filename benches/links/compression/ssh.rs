//! `ssh -C -L` through a real sshd, with a tap between the two.

use std::{fmt::Display, fs, net::TcpStream, process::Command};

use tempfile::TempDir;

use crate::support::*;

pub struct Ssh {
    /// Where the forward listens.
    pub port: Port,
    pub link: Tap,
    _parts: ([Process; 2], Port, TempDir),
}

fn serve(command: &mut Command, port: &Port) -> Process {
    let process = Process::spawn(command);
    eventually(&format!("{command:?} to listen"), || TcpStream::connect(port.address()));
    process
}

impl Ssh {
    pub fn forward_to(target: impl Display) -> Self {
        let (folder, sshd, port) = (tempfile::tempdir().unwrap(), Port::claim(), Port::claim());
        let (link, path) = (Tap::start(&sshd), |name: &str| folder.path().join(name).to_str().unwrap().to_owned());
        let file = |name: &str, content: String| fs::write(path(name), content).map(|()| path(name)).unwrap();
        let key = path("key");
        run(tool("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &key])).ok();
        let known = file("known", format!("* {}", fs::read_to_string(path("key.pub")).unwrap()));
        let both = "Ciphers aes128-gcm@openssh.com\nCompression yes\n";
        let server = format!(
            "{both}ListenAddress {sshd}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n\
             UsePAM no\nAuthenticationMethods publickey\nPermitUserRC no\n"
        );
        let client = format!(
            "{both}IdentityFile {key}\nIdentitiesOnly yes\nUserKnownHostsFile {known}\nBatchMode yes\n\
             ExitOnForwardFailure yes\n"
        );
        // Started by root, sshd wants the empty folder that its service would have made.
        if rustix::process::geteuid().is_root() {
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let server = ["-c", r#"exec "$(command -v sshd)" -D -e -f "$0""#, &file("server", server)];
        let client = ["-F", &file("client", client), "-N", "-L", &format!("{port}:{target}"), &format!("ssh://{link}")];
        let processes = [serve(tool("sh").args(server), &sshd), serve(tool("ssh").args(client), &port)];
        Self { port, link, _parts: (processes, sshd, folder) }
    }
}
