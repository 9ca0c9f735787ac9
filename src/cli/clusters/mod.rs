//! `cluster list|get|import|label|set|remove`, and `tree`.

mod detail;
mod import;
mod set;
pub mod tree;
mod versions;

use http::Method;

use super::{
    client::{self, Connection},
    output::{self, Output, Table},
    targets::Targets,
    values,
};
use crate::{
    api::types::{CLUSTERS, Cluster, ClusterDetail, ClusterPatch, Health, Maintenance, Setting, Timestamp},
    daemon::Usage,
    message::ClusterName,
    selector::check_label,
    text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List clusters: the whole fleet and its root, unless narrowed
    List {
        #[command(flatten)]
        targets: Targets,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// Show one cluster, with its recent ups and downs
    Get(One),
    /// Add a cluster that the root reaches directly, with no controller on it
    Import(import::Arguments),
    /// Set and remove a cluster's labels
    Label {
        #[command(flatten)]
        one: One,
        /// K=V sets a label, and K- removes one
        #[arg(value_name = "K=V|K-", required = true, value_parser = label_change)]
        changes: Vec<(String, Option<String>)>,
        /// Remove from the cluster every app that does not target it after the change
        #[arg(long)]
        yes: bool,
    },
    /// Change the settings of sites, or grant or take away the relay role
    Set(set::Arguments),
    /// Cut a cluster off at once and forget it; only a new token lets it back in
    Remove {
        /// The cluster's exact name
        name: ClusterName,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub struct One {
    /// The cluster's exact name
    name: ClusterName,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

fn label_change(change: &str) -> Result<(String, Option<String>), String> {
    match change.strip_suffix('-') {
        _ if change.contains('=') => values::label(change).map(|(key, value)| (key, Some(value))),
        Some(key) => check_label(key, "").map(|()| (key.to_owned(), None)).map_err(|error| error.to_string()),
        None => Err("write KEY=VALUE to set a label, or KEY- to remove one".to_owned()),
    }
}

fn route(name: &ClusterName) -> String {
    client::below(CLUSTERS, name.as_str())
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { targets, output, connection } => {
            let route = targets.narrowing(CLUSTERS, &[("brief", (!output.is_json()).then_some("true"))])?;
            let clusters: Vec<Cluster> = connection.open()?.get(&route).await?;
            output.show(&clusters, || table(&clusters, Timestamp::now()))
        }
        Command::Get(One { name, output, connection }) => {
            let detail: ClusterDetail = connection.open()?.get(&format!("{}?probe=true", route(&name))).await?;
            output.show(&detail, || detail::text(&detail, Timestamp::now()))
        }
        Command::Import(arguments) => import::run(arguments).await,
        Command::Label { one, changes, yes } => {
            let mut patch = ClusterPatch { remove_apps: yes, ..ClusterPatch::default() };
            for (key, value) in changes {
                if patch.labels.insert(key.clone(), value.clone()).is_some_and(|other| other != value) {
                    return Err(Usage(format!("the label {} is changed twice; keep one", text::line(&key))).into());
                }
            }
            change(one, patch).await
        }
        Command::Set(arguments) => set::run(arguments).await,
        Command::Remove { name, connection } => {
            connection.open()?.delete(&route(&name)).await?;
            output::note(format_args!("removed {name}"));
            Ok(())
        }
    }
}

async fn change(one: One, patch: ClusterPatch) -> anyhow::Result<()> {
    let patched: Cluster = one.connection.open()?.call(Method::PATCH, &route(&one.name), &patch).await?;
    one.output.show(&patched, || table(std::slice::from_ref(&patched), Timestamp::now()))?;
    for app in &patched.untargeted_apps {
        let outcome = if patch.remove_apps {
            "is being removed from it".to_owned()
        } else {
            "stays there as untargeted; to remove it, add --yes to its next `app apply`".to_owned()
        };
        output::note(format_args!("the app {app} no longer targets {}, and {outcome}", one.name));
    }
    Ok(())
}

fn maintenance(cluster: &Cluster) -> Option<String> {
    let Maintenance { until, reason } = cluster.maintenance.as_ref()?;
    Some(format!("until {until}{}", reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default()))
}

fn state(cluster: &Cluster) -> String {
    match cluster.health {
        Health::ApiDown => "api down",
        Health::CutOff => "cut off",
        _ if cluster.inventory_error.is_some() => "degraded",
        _ if cluster.online => "online",
        _ => "offline",
    }
    .to_owned()
}

/// What an operator should know beyond the state.
fn remark(cluster: &Cluster, now: Timestamp) -> String {
    let conflict = cluster.conflict.as_ref().map(|conflict| {
        format!("a copy was refused below {} {} ago", conflict.parent, output::span(now.since(conflict.at)))
    });
    let causes = [&cluster.reason, &cluster.api_error, &cluster.inventory_error];
    // The release of a site that has never attached is not known.
    let has_link = cluster.parent.is_some() && !cluster.imported;
    let unsealed = cluster.unsealed_reason.as_ref().filter(|_| has_link).map(|why| format!("not sealed: {why}"));
    let untaken =
        cluster.settings.iter().filter_map(|(key, it)| Some(format!("{key} is not taken: {}", it.error.as_ref()?)));
    let maintenance = maintenance(cluster).map(|it| format!("in maintenance {it}"));
    let remarks = maintenance.into_iter().chain(causes.into_iter().flatten().cloned());
    remarks.chain(conflict).chain(unsealed).chain(untaken).collect::<Vec<_>>().join("; ")
}

pub fn table(clusters: &[Cluster], now: Timestamp) -> Table<11> {
    let mut table = Table::new([
        "NAME",
        "STATE",
        "FOR",
        "PARENT",
        "ROLE",
        "VERSION",
        "KUBERNETES",
        "LABELS",
        "BINARY",
        "UPGRADE",
        "NOTE",
    ]);
    let shows_binaries = versions::are_ambiguous(clusters);
    for cluster in clusters {
        let notes = [remark(cluster, now), cluster.upgrade.as_ref().map(versions::upgrade).unwrap_or_default()];
        table.row([
            cluster.name.to_string(),
            state(cluster),
            output::span(now.since(cluster.since)),
            cluster.parent.clone().unwrap_or_default(),
            role(cluster),
            cluster.version.clone().unwrap_or_default(),
            cluster.kubernetes_version.clone().unwrap_or_default(),
            output::labels(&cluster.labels),
            if shows_binaries { versions::short_binary(cluster) } else { String::new() },
            cluster.upgrade.as_ref().map(|upgrade| upgrade.state.to_string()).unwrap_or_default(),
            notes.into_iter().filter(|note| !note.is_empty()).collect::<Vec<_>>().join("; "),
        ]);
    }
    table.without_empty(&["BINARY", "UPGRADE"])
}

fn role(cluster: &Cluster) -> String {
    match (cluster.name.is_root(), cluster.relay) {
        (true, _) => "root",
        _ if cluster.imported => "imported",
        _ if cluster.plain => "plain",
        (false, true) => "relay",
        (false, false) => "site",
    }
    .to_owned()
}

fn settings(cluster: &Cluster) -> String {
    Vec::from_iter(cluster.settings.iter().map(|(key, it)| setting(key, it))).join(", ")
}

fn setting(key: &str, Setting { value, taken, error }: &Setting) -> String {
    let state = match (taken, error) {
        (true, _) => "taken",
        (false, None) => "waits for the site",
        (false, Some(_)) => "not taken",
    };
    format!("{key}={} ({state})", value.as_deref().unwrap_or("unset"))
}

fn round_trip(cluster: &Cluster) -> String {
    cluster.rtt_millis.map(|millis| format!("{millis:.0$}ms", usize::from(millis < 10.0))).unwrap_or_default()
}
