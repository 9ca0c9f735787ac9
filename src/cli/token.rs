//! `token create`, `token list` and `token delete`.

use std::{
    io::{IsTerminal, stderr},
    time::Duration,
};

use http::Method;

use super::{
    client::{self, Connection},
    output::{self, Output, Table},
    values,
};
use crate::{
    api::types::{CreatedToken, NewToken, Span, TOKENS, Timestamp, TokenInfo},
    identity::Token,
    message::ClusterName,
    text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a join token, and print it alone
    Create {
        /// How long it can be used
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::duration)]
        ttl: Duration,
        /// How many clusters it may enrol; with --name, only one at a time [default: any number]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        uses: Option<u32>,
        /// The only name that it may enrol
        #[arg(long)]
        name: Option<ClusterName>,
        /// Take --name from the cluster that holds it, as for a site whose disk is lost
        #[arg(long, requires = "name")]
        replace: bool,
        /// Grant the relay role: other sites may fail over to this one, and then depend on it
        #[arg(long)]
        relay: bool,
        /// A label for the clusters that it enrols; repeatable
        #[arg(long = "label", value_name = "K=V", value_delimiter = ',', value_parser = values::label)]
        labels: Vec<(String, String)>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the tokens, without their secrets
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// Delete tokens; clusters that joined with them stay
    Delete {
        /// An id from `token list`, or the token itself
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
        #[command(flatten)]
        connection: Connection,
    },
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create { ttl, uses, name, replace, relay, labels, output, connection } => {
            let new =
                NewToken { ttl: Some(Span(ttl)), uses, name, replace, relay, labels: labels.into_iter().collect() };
            let created: CreatedToken = connection.open()?.call(Method::POST, TOKENS, &new).await?;
            output.show(&created, || &created.token)?;
            created.warnings.iter().for_each(|warning| output::note(format_args!("warning: {}", text::line(warning))));
            // The line holds the token, so it goes only to a terminal, and never to what may be a log.
            if stderr().is_terminal() && std::io::stdout().is_terminal() && !output.is_json() {
                output::note(join_line(&created));
            }
        }
        Command::List { output, connection } => {
            let tokens: Vec<TokenInfo> = connection.open()?.get(TOKENS).await?;
            output.show(&tokens, || table(&tokens, Timestamp::now()))?;
        }
        Command::Delete { ids, connection } => {
            let client = connection.open()?;
            for id in ids.iter().map(|id| id_of(id)) {
                client.delete(&client::below(TOKENS, &id)).await?;
                output::note(format_args!("deleted the token {id}"));
            }
        }
    }
    Ok(())
}

/// The secret of a token, even a mistyped one, must not travel in a URL.
fn id_of(given: &str) -> String {
    given.parse::<Token>().map_or_else(|_| given.trim().split('.').nth(1).unwrap_or(given).to_owned(), |token| token.id)
}

fn join_line(created: &CreatedToken) -> String {
    let name = if created.info.name.is_some() { "" } else { " -n NAME" };
    let parent = created.address.as_ref().map_or_else(|| "PARENT".to_owned(), ToString::to_string);
    let proviso = if created.warnings.is_empty() { "" } else { " and subject to the above" };
    format!(
        "\nUntil {}{proviso}, this joins a site (or give -p another cluster, to join below it):\n  \
         clustercontroller{name} -p {parent} --token {}",
        created.info.expires, created.token
    )
}

fn table(tokens: &[TokenInfo], now: Timestamp) -> Table<6> {
    let mut table = Table::new(["ID", "EXPIRES", "USED", "NAME", "GRANTS", "LABELS"]);
    for token in tokens {
        let grants = [(token.relay, "relay"), (token.replace, "replace")];
        let grants: Vec<_> = grants.into_iter().filter_map(|(given, grant)| given.then_some(grant)).collect();
        table.row([
            token.id.clone(),
            if token.expires > now {
                format!("in {}", output::span(token.expires.since(now)))
            } else {
                "expired".into()
            },
            token.uses.map_or_else(|| token.used.to_string(), |uses| format!("{}/{uses}", token.used)),
            token.name.as_ref().map(ToString::to_string).unwrap_or_default(),
            grants.join(","),
            output::labels(&token.labels),
        ]);
    }
    table
}
