//! `cluster set`.

use std::collections::BTreeMap;

use http::Method;

use super::{route, table};
use crate::{
    api::types::{self, Cluster, ClusterPatch, MAINTENANCE, NewSettings, SETTINGS, TIME_ZONE, Timestamp},
    cli::{
        client::Connection,
        output::{Output, Table},
        targets::Targets,
        values,
    },
    daemon::Usage,
    fleet::{parse_maintenance, parse_time_zone},
    message::ClusterName,
    services::{SiteSettings, TRANSFER_RATE},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("changes").required(true).multiple(true))]
pub struct Arguments {
    /// One cluster's exact name, in place of targets
    #[arg(conflicts_with_all = ["clusters", "labels", "all"])]
    name: Option<ClusterName>,
    /// Whether other sites may fail over to it, and then depend on it
    #[arg(long, value_name = "BOOL", group = "changes", conflicts_with_all = ["clusters", "labels", "all"])]
    #[arg(action = clap::ArgAction::Set, value_parser = values::boolean)]
    relay: Option<bool>,
    /// The bytes a second that images and other content may take of the site's link, such as 256KiB
    #[arg(long, value_name = "SIZE", group = "changes", value_parser = transfer_rate)]
    transfer_rate: Option<String>,
    /// The time zone in which the windows of rollouts are read, such as Europe/Berlin; UTC unless set
    #[arg(long, value_name = "ZONE", group = "changes", value_parser = parse_time_zone)]
    time_zone: Option<String>,
    /// Raise no alerts for it and defer it in rollouts, for this long from now
    #[arg(long, value_name = "DURATION|off", group = "changes", value_parser = maintenance)]
    maintenance: Option<String>,
    /// Why it is in maintenance, for others to see
    #[arg(long, value_name = "TEXT", requires = "maintenance")]
    reason: Option<String>,
    /// Take a setting back; repeatable
    #[arg(long, value_name = "KEY", group = "changes", value_parser = [TRANSFER_RATE, TIME_ZONE, MAINTENANCE])]
    unset: Vec<String>,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

fn transfer_rate(value: &str) -> Result<String, String> {
    SiteSettings::default().set(TRANSFER_RATE, Some(value)).map(|()| value.trim().to_owned())
}

fn maintenance(value: &str) -> Result<String, String> {
    parse_maintenance(value).map(|_| value.to_owned())
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { name, relay, transfer_rate, time_zone, maintenance, reason, unset, targets, output, connection } =
        arguments;
    let mut settings = BTreeMap::from_iter(unset.into_iter().map(|key| (key, None)));
    for (key, value) in [(TRANSFER_RATE, transfer_rate), (TIME_ZONE, time_zone), (MAINTENANCE, maintenance)] {
        if value.is_some() && settings.insert(key.to_owned(), value).is_some() {
            return Err(Usage(format!("{key} is both set and unset; keep one")).into());
        }
    }
    let targets = match (&name, targets.optional()?) {
        (Some(name), _) => types::Targets { clusters: Some(name.to_string()), ..types::Targets::default() },
        (None, Some(targets)) => targets,
        (None, None) => return Err(Usage("no cluster is named; give NAME, -c LIST, -l LABELS or --all".into()).into()),
    };
    let client = connection.open()?;
    if let (Some(name), Some(_)) = (&name, relay) {
        let patch = ClusterPatch { relay, ..ClusterPatch::default() };
        let cluster: Cluster = client.call(Method::PATCH, &route(name), &patch).await?;
        if settings.is_empty() {
            return output.show(&cluster, || table(std::slice::from_ref(&cluster), Timestamp::now()));
        }
    }
    let clusters: Vec<Cluster> =
        client.call(Method::POST, SETTINGS, &NewSettings { targets, settings, reason }).await?;
    let mut shown = Table::new(["NAME", "SETTINGS", "MAINTENANCE"]);
    for cluster in &clusters {
        let maintenance = super::maintenance(cluster).unwrap_or_default();
        shown.row([cluster.name.to_string(), super::settings(cluster), maintenance]);
    }
    match (name, &clusters[..]) {
        (Some(_), [cluster]) => output.show(cluster, || shown),
        _ => output.show(&clusters, || shown),
    }
}
