//! `user add`, `user list` and `user remove`.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use http::Method;

use crate::{
    api::types::{CLUSTERS, CreatedUser, NewUser, Role, Span, Timestamp, USERS, User},
    cli::{
        client::{self, Connection, Credentials},
        output::{self, Output, Table},
        streams::Contexts,
        values,
    },
    net::Address,
    selector::LabelSelector,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a user, and print their credentials as a kubeconfig
    Add {
        name: String,
        /// A viewer reads, an operator also writes and forwards, and an admin also runs the fleet itself
        #[arg(long, value_parser = PossibleValuesParser::new(["viewer", "operator", "admin"]).try_map(role))]
        role: Role,
        /// The only clusters that a viewer or operator sees and reaches, as a label selector [default: all]
        #[arg(short, long, value_name = "LABELS", value_parser = selector)]
        labels: Option<String>,
        /// How long the credentials last
        #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = values::duration)]
        ttl: Duration,
        /// Renew a user who exists; their earlier credentials stop working
        #[arg(long)]
        replace: bool,
        /// Give the file a context for each cluster that the user may see now, so that kubectl can use it as it is
        #[arg(long)]
        contexts: bool,
        /// Write those contexts as `kubeconfig --no-prefix` does
        #[arg(long, requires = "contexts")]
        no_prefix: bool,
        /// The address to write, such as a load balancer's [default: the root's --api-advertise]
        #[arg(long, value_name = "HOST:PORT")]
        server: Option<Address>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the users
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// Remove users, and end their open streams
    Remove {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
        #[command(flatten)]
        connection: Connection,
    },
}

fn role(name: String) -> Result<Role, serde_json::Error> {
    serde_json::from_value(name.into())
}

fn selector(labels: &str) -> Result<String, String> {
    labels.parse::<LabelSelector>().map(|_| labels.trim().to_owned()).map_err(|error| error.to_string())
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add { name, role, labels, ttl, replace, contexts, no_prefix, server, output, connection } => {
            let client = connection.open()?;
            // Fetched before the user is added: a failure afterwards would lose the only copy of their credentials.
            let listing = client::with_query(CLUSTERS, &[("labels", labels.as_deref())]);
            let contexts = match contexts {
                true => Some(Contexts::fetch(&client, &listing, false, no_prefix).await?),
                false => None,
            };
            let new = NewUser { name, role, labels, ttl: Some(Span(ttl)), replace };
            let mut created: CreatedUser = client.call(Method::POST, USERS, &new).await?;
            let mut credentials = Credentials::parse(&created.kubeconfig, "the root's reply".as_ref())?;
            if let Some(server) = server {
                let [issued, wanted] = [&credentials.server, &server].map(|address| format!("https://{address}"));
                (created.kubeconfig, credentials.server) = (created.kubeconfig.replace(&issued, &wanted), server);
            }
            if let Some(contexts) = &contexts {
                created.kubeconfig = contexts.yaml(&credentials)?;
            }
            output.show(&created, || created.kubeconfig.trim_end())?;
            let User { name, role, expires, .. } = &created.user;
            output::note(format_args!("added the {role} {name} until {expires}; the credentials are shown only once"));
            match contexts {
                Some(contexts) => contexts.note_choice(),
                None => output::note("they are for --credentials; `clustercontroller kubeconfig` makes kubectl's file"),
            }
        }
        Command::List { output, connection } => {
            let users: Vec<User> = connection.open()?.get(USERS).await?;
            output.show(&users, || table(&users, Timestamp::now()))?;
        }
        Command::Remove { names, connection } => {
            let client = connection.open()?;
            for name in names {
                client.delete(&client::below(USERS, &name)).await?;
                output::note(format_args!("removed the user {name}"));
            }
        }
    }
    Ok(())
}

fn table(users: &[User], now: Timestamp) -> Table<4> {
    let mut table = Table::new(["NAME", "ROLE", "EXPIRES", "CLUSTERS"]);
    for user in users {
        table.row([
            user.name.clone(),
            user.role.to_string(),
            if user.expires > now { format!("in {}", output::span(user.expires.since(now))) } else { "expired".into() },
            user.labels.clone().unwrap_or_else(|| "(all)".into()),
        ]);
    }
    table
}
