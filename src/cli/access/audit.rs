//! `audit`.

use crate::{
    api::types::{AUDIT, AuditEntry},
    cli::{
        client::{self, Connection},
        output::{Output, Table},
    },
    message::ClusterName,
};

const SHOWN_CLUSTERS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Only this user's calls
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only calls that name this cluster among their first 20
    #[arg(short, long, value_name = "NAME")]
    cluster: Option<ClusterName>,
    /// How many of the latest entries; the root keeps 10,000
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Args { user, cluster, limit, output, connection }: Args) -> anyhow::Result<()> {
    let (cluster, limit) = (cluster.as_ref().map(ClusterName::as_str), limit.to_string());
    let path = client::with_query(AUDIT, &[("user", user.as_deref()), ("cluster", cluster), ("limit", Some(&limit))]);
    let entries: Vec<AuditEntry> = connection.open()?.get(&path).await?;
    output.show(&entries, || table(&entries))
}

fn table(entries: &[AuditEntry]) -> Table<7> {
    let mut table = Table::new(["TIME", "USER", "ACTION", "CLUSTERS", "DETAIL", "CODE", "OUTCOME"]);
    for entry in entries {
        let named: Vec<_> = entry.clusters.iter().take(SHOWN_CLUSTERS).map(ClusterName::as_str).collect();
        table.row([
            entry.at.to_string(),
            entry.user.clone().unwrap_or_else(|| format!("({})", entry.from)),
            entry.action.clone(),
            match entry.cluster_count.saturating_sub(named.len()) {
                0 => named.join(","),
                more => format!("{} +{more}", named.join(",")),
            },
            entry.detail.clone(),
            entry.code.map(|code| code.to_string()).unwrap_or_default(),
            entry.outcome.clone().unwrap_or_else(|| "(not ended)".into()),
        ]);
    }
    table
}
