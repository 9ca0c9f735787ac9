//! `webhook add|list|test|remove`.

use std::{path::PathBuf, time::Duration};

use http::Method;

use super::{
    client::{self, Connection},
    file,
    output::{self, Output, Table},
    values,
};
use crate::{
    api::types::{CLUSTERS, NewWebhook, Span, WEBHOOKS, WebhookFormat, WebhookInfo, check_webhook_name},
    daemon::Usage,
    limits::MIB,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have a URL told when a cluster or its API goes down, a rollout stops or a task is unknown, and when that ends
    Add {
        // Checked later, as the parser's error would repeat a URL that is given in its place.
        /// What lists and messages call it
        name: String,
        /// It is a secret, and never shown again; - reads it from standard input
        url: String,
        /// Only what concerns the clusters with these labels [default: all]
        #[arg(short, long, value_name = "LABELS", value_parser = values::selector)]
        labels: Option<String>,
        /// How long a cluster or its API must be down first
        #[arg(long = "for", value_name = "DURATION", default_value = "5m", value_parser = duration_or_zero)]
        wait: Duration,
        /// What the receiver takes; Mattermost and others also take slack
        #[arg(long, default_value = "json", value_parser = values::one_of::<WebhookFormat>(&WebhookFormat::NAMES))]
        format: WebhookFormat,
        /// CAs to trust for it, beside the system's
        #[arg(long, value_name = "FILE")]
        ca_file: Option<PathBuf>,
        /// Take the place of a webhook of this name, and its waiting messages; none of its options is kept
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the webhooks, with what waits for each and why
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// Send a test message now, and say whether it was taken
    Test(One),
    /// Remove a webhook, and the messages that wait for it
    Remove(One),
}

#[derive(clap::Args)]
pub struct One {
    name: String,
    #[command(flatten)]
    connection: Connection,
}

fn duration_or_zero(value: &str) -> Result<Duration, String> {
    if value == "0" || value == "0s" { Ok(Duration::ZERO) } else { values::duration(value) }
}

fn checked(name: &str) -> Result<String, Usage> {
    check_webhook_name(name).map_err(|fault| Usage(fault.to_owned()))
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add { name, url, labels, wait, format, ca_file, replace, output, connection } => {
            let name = checked(&name)?;
            let url = if url == "-" { file::read_text_up_to(std::io::stdin().lock(), MIB)? } else { url };
            let ca = ca_file.map(|path| file::read_authorities(&path)).transpose();
            let ca = ca.map_err(|fault| Usage(format!("--ca-file: {fault}")))?;
            let new = NewWebhook { name, url, labels, r#for: Some(Span(wait)), format, ca, replace };
            let client = connection.open()?;
            let added: WebhookInfo = client.call(Method::POST, WEBHOOKS, &new).await?;
            if let Some(labels) = &new.labels {
                let listing = client::with_query(CLUSTERS, &[("labels", Some(labels)), ("brief", Some("true"))]);
                if let Err(error) = client.fetch(Method::GET, &listing, None).await {
                    output::warn(format!("it may never be told anything, as {error}"));
                }
            }
            output.show(&added, || table(std::slice::from_ref(&added)))?;
            output::note(format_args!("`clustercontroller webhook test {}` sends it a message now", added.name));
        }
        Command::List { output, connection } => {
            let webhooks: Vec<WebhookInfo> = connection.open()?.get(WEBHOOKS).await?;
            output.show(&webhooks, || table(&webhooks))?;
        }
        Command::Test(One { name, connection }) => {
            let route = format!("{}/test", client::below(WEBHOOKS, &checked(&name)?));
            connection.open()?.fetch(Method::POST, &route, None).await?;
            output::note(format_args!("the webhook {name} has taken a test message"));
        }
        Command::Remove(One { name, connection }) => {
            connection.open()?.delete(&client::below(WEBHOOKS, &checked(&name)?)).await?;
            output::note(format_args!("removed the webhook {name}"));
        }
    }
    Ok(())
}

fn table(webhooks: &[WebhookInfo]) -> Table<8> {
    let mut table = Table::new(["NAME", "HOST", "FORMAT", "FOR", "CLUSTERS", "FIRING", "WAITING", "NOTE"]);
    for webhook in webhooks {
        let dropped =
            (webhook.dropped > 0).then(|| format!("{} dropped", output::count(webhook.dropped as usize, "message")));
        table.row([
            webhook.name.clone(),
            webhook.host.clone(),
            webhook.format.name().to_owned(),
            output::span(webhook.r#for.0),
            webhook.labels.clone().unwrap_or_else(|| "(all)".into()),
            webhook.firing.to_string(),
            webhook.waiting.to_string(),
            Vec::from_iter(webhook.error.clone().into_iter().chain(dropped)).join("; "),
        ]);
    }
    table
}
