//! `install`: puts the controller on hosts over SSH, and joins them.
//!
//! Each host is on its own: its failure stops no other, and a later call carries on from whatever an earlier one left.

pub mod agent;
mod binary;
mod copy;
pub mod hosts;
mod join;
mod layout;
mod protocol;
mod report;
mod ssh;
mod upgrades;

use std::{
    collections::HashSet,
    fs::File,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, stream};

use self::{binary::Binary, hosts::Host, protocol::Extras, report::Report, ssh::Ssh, upgrades::UpgradeFlags};
use super::{
    client::{Client, Connection, USUAL_TIMEOUT},
    file, flags,
    output::{self, Output},
    request::progress::Progress,
    values,
};
use crate::{
    api::types::{FLEET, FleetInfo, Role},
    daemon::Usage,
    message::ClusterName,
    shim::check_action_name,
};

/// What differs from host to host, and so has no place in a config for all.
const OWN_KEYS: [&str; 4] = ["cluster-name", "token", "token-file", "data-dir"];

const EXAMPLES: &str = "\
The file has one [USER@]HOST[:PORT] a line, or is a CSV with a heading:
  host,name,parent,labels
  pi@10.0.1.7,shop-1,relay-a,region=eu tier=shop";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The hosts: a plain list, or a CSV with the columns host, name, parent and labels
    #[arg(long, value_name = "FILE")]
    hosts: PathBuf,
    /// The parent of hosts for which the file gives none: an address, or a cluster's name [default: root]
    #[arg(short, long, value_name = "PARENT", value_delimiter = ',', value_parser = hosts::parent)]
    parent: Vec<String>,
    /// Where the files go on each host; quote '~/DIR' for the login's home there
    #[arg(long, value_name = "DIR", default_value = layout::USUAL_PREFIX, value_parser = layout::check_prefix)]
    prefix: String,
    /// The build to copy; repeat it for several architectures [default: this program]
    #[arg(long, value_name = "FILE")]
    binary: Vec<PathBuf>,
    /// A TOML file with settings for every host
    #[arg(long, value_name = "FILE")]
    site_config: Option<PathBuf>,
    /// A script to copy to every host, and offer as an action named after the file; repeatable
    #[arg(long, value_name = "FILE")]
    action: Vec<PathBuf>,
    /// Leave the sandbox out of the unit, for actions that change the host; =false puts it back
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    unconfined: Option<bool>,
    /// Take a name from the cluster that holds it, as for a host whose disk is new
    #[arg(long)]
    replace: bool,
    /// How many hosts at a time
    #[arg(long, value_name = "N", default_value = "16", value_parser = clap::value_parser!(u16).range(1..=256))]
    concurrency: u16,
    /// How long a site has to come online once it has started
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = values::duration)]
    wait: Duration,
    /// How long each host has in all, the copy included
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = values::duration)]
    timeout: Duration,
    /// Show what the file says, and contact nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    upgrades: UpgradeFlags,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    ssh: Ssh,
}

/// What all hosts of one call share.
struct Job {
    client: Client,
    fleet: FleetInfo,
    ssh: Ssh,
    prefix: String,
    binaries: Vec<Binary>,
    extras: Extras,
    config_has_parent: bool,
    /// The names of the clusters in the hosts file.
    names: HashSet<ClusterName>,
    replace: bool,
    wait: Duration,
}

fn read_hosts(path: &Path, parents: &[String]) -> Result<Vec<Host>, Usage> {
    let shown = path.display();
    let content = file::read_text(path).map_err(|error| Usage(format!("--hosts: cannot read {shown}: {error}")))?;
    let found = hosts::parse(&content, parents).map_err(|fault| Usage(format!("{shown}: {fault}")))?;
    found.warnings.iter().for_each(|warning| output::note(format_args!("warning: {shown}: {warning}")));
    Ok(found.hosts)
}

/// The text, and whether it names a parent. Each host checks the values, as some depend on what it has.
fn read_config(path: &Path) -> Result<(String, bool), Usage> {
    flags::check_keys(path)?;
    let refuse = |fault: String| Usage(format!("--site-config: {}: {fault}", path.display()));
    let content = file::read_text(path).map_err(|error| refuse(error.to_string()))?;
    let keys: toml::Table = content.parse().map_err(|_| refuse("this is not TOML".to_owned()))?;
    match OWN_KEYS.into_iter().find(|key| keys.contains_key(*key)) {
        Some(key) => Err(refuse(format!("`install` sets \"{key}\" for each host; remove it"))),
        None => Ok((content, keys.contains_key("parent-cluster"))),
    }
}

fn read_action(path: &Path) -> Result<(String, String), Usage> {
    let refuse = |fault: String| Usage(format!("--action: {}: {fault}", path.display()));
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    check_action_name(&name).map_err(refuse)?;
    // As text, since with a byte order mark or a CRLF Linux cannot find the interpreter.
    let script = file::read_text(path).map_err(|error| refuse(error.to_string()))?;
    if !script.starts_with("#!") {
        return Err(refuse("give a script that starts with #!".to_owned()));
    }
    Ok((name, STANDARD.encode(script)))
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { prefix, unconfined, replace, concurrency, wait, timeout, output, ssh, .. } = arguments;
    let mut hosts = read_hosts(&arguments.hosts, &arguments.parent)?;
    let (config, config_has_parent) =
        arguments.site_config.as_deref().map(read_config).transpose()?.unwrap_or_default();
    let (upgrades, upgrade_keys) = (arguments.upgrades.choice(), arguments.upgrades.keys()?);
    let mut extras = Extras { config, unconfined, upgrades, upgrade_keys, ..Extras::default() };
    for path in &arguments.action {
        let (name, script) = read_action(path)?;
        if extras.actions.insert(name.clone(), script).is_some() {
            return Err(Usage(format!("--action: two files would be the action {name}; rename one")).into());
        }
    }
    if let Some((file, Err(error))) = ssh.ssh_config.as_ref().map(|file| (file.display(), File::open(file))) {
        return Err(Usage(format!("--ssh-config: cannot read {file}: {error}")).into());
    }
    if arguments.dry_run {
        return report::show_hosts(&output, &hosts).map(|()| ExitCode::SUCCESS);
    }
    let builds = if arguments.binary.is_empty() { vec![crate::binary::OWN_FILE.into()] } else { arguments.binary };
    let binaries = builds.iter().map(|path| Binary::read(path)).collect::<Result<Vec<_>, _>>()?;
    arguments.upgrades.check(&binaries)?;
    let client = arguments.connection.open()?.with_timeout(timeout.min(USUAL_TIMEOUT));
    let fleet: FleetInfo = client.get(FLEET).await?;
    ensure!(fleet.role == Role::Admin, "{} may not make tokens, which `install` needs; ask an admin", fleet.user);
    let names = hosts.iter().map(|host| host.name.clone()).collect();
    let job = &Job { client, fleet, ssh, prefix, binaries, extras, config_has_parent, names, replace, wait };

    let (mut progress, mut report) = (Progress::of("host"), Report::new(output, &hosts));
    hosts.sort_by_key(|host| host.depth);
    for level in hosts.chunk_by(|a, b| a.depth == b.depth) {
        let results = stream::iter(level).map(|host| async move {
            let late = |_| Err(anyhow!("it was not done after {}; give a longer --timeout", output::span(timeout)));
            (host, tokio::time::timeout(timeout, Box::pin(job.join(host))).await.unwrap_or_else(late))
        });
        let mut results = results.buffer_unordered(concurrency.into());
        while let Some((host, result)) = progress.during(report.count(), hosts.len(), results.next()).await {
            report.add(host, result)?;
        }
    }
    Ok(if report.finish(progress.elapsed(), upgrades) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
