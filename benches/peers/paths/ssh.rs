//! The site's `ssh -R` to an sshd, and the operator's `ssh -L` to the port that it opens there.

use std::fs;

use super::{Path, Site, serve};
use crate::{
    load::Entry,
    support::{Port, Process, run},
};

pub fn start(site: &Site, with_operator: bool) -> Path {
    let [sshd, remote, local] = [(); 3].map(|()| Port::claim());
    let key = site.dir.path().join(format!("key-{}", sshd.number()));
    run(site.command("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key)).ok();
    let known = site.file(&format!("* {}", fs::read_to_string(key.with_extension("pub")).unwrap()));
    let (key, known) = (key.display(), known.display());
    let both = "Ciphers aes128-gcm@openssh.com\nCompression no\n";
    let server = site.file(&format!(
        "{both}ListenAddress {sshd}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPidFile none\n\
         UsePAM no\nAuthenticationMethods publickey\nPermitUserRC no\n"
    ));
    let client = site.file(&format!(
        "{both}Port {}\nIdentityFile {key}\nIdentitiesOnly yes\nUserKnownHostsFile {known}\nBatchMode yes\n\
         ExitOnForwardFailure yes\n",
        sshd.number()
    ));
    // Started by root, sshd wants the empty folder that its service would have made.
    if rustix::process::geteuid().is_root() {
        fs::create_dir_all("/run/sshd").unwrap();
    }
    let mut command = site.command("sh");
    let mut processes =
        vec![serve(command.args(["-c", r#"exec "$(command -v sshd)" -D -e -f "$0""#]).arg(server), &sshd)];
    let ssh = |option: &str, from: &Port, to: &Port| -> Process {
        // Both ends turn Nagle's algorithm off only once there is a session, so this runs a command in place of -N.
        let forward = [option, &format!("{from}:{to}"), "127.0.0.1", "cat"];
        serve(site.command("ssh").arg("-F").arg(&client).args(forward), from)
    };
    processes.push(ssh("-R", &remote, &site.backend.port));
    processes.extend(with_operator.then(|| ssh("-L", &local, &remote)));
    let entry = Entry::http(if with_operator { &local } else { &remote }.address());
    Path::of_peer(entry, processes, vec![sshd, remote, local])
}
