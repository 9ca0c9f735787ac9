//! Puts the right binary on a host, with nothing but its `sh`. From there on the binary does the work itself.

use anyhow::{Context, anyhow, ensure};

use super::{
    binary::Binary,
    hosts::Target,
    layout::{Layout, check_prefix},
    protocol::{ACCEPT_UPGRADES, MARK, UPGRADE_KEY},
    ssh::{Session, Ssh},
};
use crate::text;

/// Prints the system, the machine, whether sudo is needed, the checksum of what is installed, and the prefix.
const PROBE_SCRIPT: &str = r#"
folder=$prefix/bin
until [ -e "$folder" ]; do folder=$(dirname "$folder"); done
if [ "$(id -u)" = 0 ] || [ -w "$folder" ]; then rights=own; else rights=sudo; fi
sum=$(sha256sum "$prefix/bin/clustercontroller" 2>/dev/null | cut -c1-64)
echo "$mark $(uname -s) $(uname -m) $rights ${sum:-none} $prefix"
"#;

/// Starts the agent on a host, after copying the binary unless it is there.
pub async fn start_agent(ssh: &Ssh, target: &Target, prefix: &str, binaries: &[Binary]) -> anyhow::Result<Session> {
    let script = format!("mark={MARK} prefix={prefix}{PROBE_SCRIPT}");
    let found = ssh.start(target, "sh -s")?.feed(script.as_bytes()).await?;
    let [system, machine, rights, sum, prefix] = found.splitn(5, ' ').collect::<Vec<_>>()[..] else {
        return Err(anyhow!("its shell gave \"{}\"; check that it has uname and id", text::line(&found)));
    };
    ensure!(system == "Linux", "it runs {}, and the controller needs Linux", text::line(system));
    let binary = binaries.iter().find(|binary| binary.runs_on(machine)).with_context(|| {
        let built = Vec::from_iter(binaries.iter().map(Binary::architecture)).join(" and ");
        format!("it is {}, and the binary is for {built}; give a build for it with --binary", text::line(machine))
    })?;
    let prefix = check_prefix(prefix).map_err(anyhow::Error::msg)?;
    let (sudo, layout) = (if rights == "sudo" { "sudo -n " } else { "" }, Layout::under(&prefix));
    let (path, config) = (layout.binary.display(), layout.config.display());

    if sum != binary.sha256 {
        // Such a build would take the place of the one that works, and then refuse the config at its next start.
        if binary.predates_upgrades {
            let search =
                format!("echo {MARK} $(grep -sE \"^[^#=]*({ACCEPT_UPGRADES}|{UPGRADE_KEY})\" {config} | wc -l)");
            ensure!(
                ssh.start(target, &format!("{sudo}sh -c '{search}'"))?.feed(b"").await? == "0",
                "its config has settings for upgrades, which a build from before 0.2.0 refuses; first run `install \
                 --no-upgrades` without that --binary"
            );
        }
        // Only a copy that is whole and runs there takes the place of the old one. The line means the same in any
        // login shell, as it is all in single quotes, and has no newline or `!`.
        let steps = [
            format!("set -e; umask 022; mkdir -p {prefix}/bin; new={path}.$$; trap \"rm -f $new\" EXIT; cat >$new"),
            format!("test $(wc -c <$new) -eq {}; chmod 755 $new; $new version >/dev/null", binary.bytes.len()),
            format!("sync $new || true; mv -f $new {path}; echo {MARK}"),
        ];
        let copying = ssh.start(target, &format!("{sudo}sh -c '{}'", steps.join("; ")))?;
        copying.feed(&binary.bytes).await.context("cannot put a working binary there")?;
    }
    ssh.start(target, &format!("{sudo}{path} install-agent {prefix}"))
}
