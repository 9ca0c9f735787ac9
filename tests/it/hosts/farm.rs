//! Hosts to install on: one real sshd on loopback, with a port and a home folder for each.
//!
//! sshd and all that it starts have their own /run, /usr/local, /var/lib and /var/log, so they see no systemd and can
//! change nothing of this machine's. They are in a PID namespace too, and so end with the farm.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::support::*;

const PRIVATE_FILES: &str = r#"
set -e
for folder in /run /usr/local /var/lib /var/log; do mount -t tmpfs none "$folder"; done
mkdir /run/sshd
"$(command -v sshd)" -D -e -f "$0" &
wait
"#;

pub struct Farm {
    sshd: Process,
    ports: BTreeMap<&'static str, Port>,
    dir: TempDir,
}

fn keygen(path: &Path) -> String {
    run(tool("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(path)).ok();
    fs::read_to_string(path.with_extension("pub")).unwrap()
}

impl Farm {
    /// Each name is an alias in the ssh config. `stranger` has no known key, `changed` a wrong one, and `down` no sshd.
    pub fn start(names: &[&'static str]) -> Self {
        let dir = tempfile::Builder::new().prefix("clustercontroller-farm-").tempdir().unwrap();
        let (at, ports) = (dir.path().display(), BTreeMap::from_iter(names.iter().map(|name| (*name, Port::claim()))));
        let (host_key, user_key) = (keygen(&dir.path().join("host")), keygen(&dir.path().join("user")));
        let mut server = format!(
            "HostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\nStrictModes no\nPidFile none\nPermitUserRC no\n\
             UsePAM no\nPasswordAuthentication no\nPermitRootLogin yes\nMaxStartups 100\nCompression no\n"
        );
        let (mut matches, mut client, mut known) = (String::new(), String::new(), String::new());
        for (name, port) in &ports {
            let (home, number) = (format!("{at}/{name}"), port.number());
            fs::create_dir_all(format!("{home}/tools")).unwrap();
            client += &format!("Host {name}\n  HostName 127.0.0.1\n  Port {number}\n");
            matches += &format!("Match LocalPort {number}\n  SetEnv HOME={home} PATH={home}/tools:/usr/bin:/bin\n");
            if *name != "down" {
                server += &format!("ListenAddress {port}\n");
            }
            if *name != "stranger" {
                known += &format!("[127.0.0.1]:{number} {}", if *name == "changed" { &user_key } else { &host_key });
            }
        }
        // A config that turns the check of host keys off must not turn off `install`'s.
        client += &format!(
            "Host *\n  IdentityFile {at}/user\n  IdentitiesOnly yes\n  UserKnownHostsFile {at}/known\n  \
             GlobalKnownHostsFile /dev/null\n  StrictHostKeyChecking no\n  UpdateHostKeys no\n"
        );
        for (file, content) in [("sshd_config", server + &matches), ("ssh_config", client), ("known", known)] {
            fs::write(dir.path().join(file), content).unwrap();
        }
        let mut sshd = tool("unshare");
        sshd.args(["--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c", PRIVATE_FILES]);
        let sshd = Process::spawn(sshd.arg(dir.path().join("sshd_config")));
        for (_, port) in ports.iter().filter(|(name, _)| **name != "down") {
            eventually("sshd to listen", || {
                assert!(sshd.is_running(), "sshd needs root, to have a namespace of its own: {}", sshd.log());
                TcpStream::connect(port.address())
            });
        }
        Self { sshd, ports, dir }
    }

    pub fn port(&self, name: &str) -> &Port {
        &self.ports[name]
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file of the test's, and gives its path.
    pub fn file(&self, name: &str, content: &str) -> String {
        let path = self.dir.path().join(name);
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Puts a script in front of a host's own programs.
    pub fn stand_in(&self, host: &str, program: &str, script: &str) {
        let path = self.file(&format!("{host}/tools/{program}"), &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }

    pub fn ssh_config(&self) -> String {
        format!("{}/ssh_config", self.dir.path().display())
    }

    #[track_caller]
    pub fn shell(&self, host: &str, line: &str) -> String {
        run(tool("ssh").args(["-F", &self.ssh_config(), host, line])).ok()
    }
}

impl Drop for Farm {
    fn drop(&mut self) {
        self.sshd.kill();
    }
}
