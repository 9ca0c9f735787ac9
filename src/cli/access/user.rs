//! `user add|set|list|remove`.

use std::time::Duration;

use http::Method;

use crate::{
    api::types::{CLUSTERS, CreatedUser, NewUser, Role, Span, Timestamp, USERS, User, UserPatch},
    cli::{
        client::{self, Connection, Credentials},
        output::{self, Output, Table},
        streams::Contexts,
        values,
    },
    daemon::Usage,
    net::Address,
    text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a user, and print their credentials as a kubeconfig
    Add {
        name: String,
        /// A viewer reads, an operator also writes and forwards, and an admin also runs the fleet itself
        #[arg(long, value_parser = values::role())]
        role: Role,
        /// The only clusters that a viewer or operator sees and reaches, as a label selector [default: all]
        #[arg(short, long, value_name = "LABELS", value_parser = values::selector)]
        labels: Option<String>,
        /// Let a viewer GET this exposed service at those clusters; repeatable
        #[arg(long, value_name = "DEST", value_delimiter = ',')]
        allow: Vec<String>,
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
    /// Change a user's rights; their credentials stay, and what is left out stays as it is
    #[command(group = clap::ArgGroup::new("changes").required(true).multiple(true))]
    Set {
        name: String,
        #[arg(long, group = "changes", value_parser = values::role())]
        role: Option<Role>,
        /// The only clusters that a viewer or operator sees and reaches, as a label selector
        #[arg(short, long, value_name = "LABELS", group = "changes", value_parser = values::selector)]
        labels: Option<String>,
        /// The exposed services that a viewer may GET, in place of those that they had; repeatable
        #[arg(long, value_name = "DEST", group = "changes", value_delimiter = ',')]
        allow: Vec<String>,
        /// Go back to every cluster, or to no exposed service; repeatable
        #[arg(long, value_name = "KEY", group = "changes", value_parser = ["labels", "allow"])]
        unset: Vec<String>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the users, and those who have signed in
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

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add { name, role, labels, allow, ttl, replace, contexts, no_prefix, server, output, connection } => {
            let client = connection.open()?;
            // Fetched before the user is added: a failure afterwards would lose the only copy of their credentials.
            let listing = client::with_query(CLUSTERS, &[("labels", labels.as_deref())]);
            let contexts = match contexts {
                true => Some(Contexts::fetch(&client, &listing, false, no_prefix).await?),
                false => None,
            };
            let new = NewUser { name, role, labels, allow, ttl: Some(Span(ttl)), replace };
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
        Command::Set { name, role, labels, allow, unset, output, connection } => {
            let mut patch = UserPatch { role, labels, allow: Some(allow).filter(|allow| !allow.is_empty()) };
            for key in std::collections::BTreeSet::from_iter(unset) {
                let was_set = match key.as_str() {
                    "labels" => patch.labels.replace(String::new()).is_some(),
                    _ => patch.allow.replace(Vec::new()).is_some(),
                };
                anyhow::ensure!(!was_set, Usage(format!("{key} is both set and unset; keep one")));
            }
            let user: User = connection.open()?.call(Method::PATCH, &client::below(USERS, &name), &patch).await?;
            output.show(&user, || table(std::slice::from_ref(&user), Timestamp::now()))?;
        }
        Command::List { output, connection } => {
            let users: Vec<User> = connection.open()?.get(USERS).await?;
            output.show(&users, || table(&users, Timestamp::now()))?;
        }
        Command::Remove { names, connection } => {
            let client = connection.open()?;
            for name in names {
                client.delete(&client::below(USERS, &name)).await?;
                output::note(format_args!("removed the user {}", text::line(&name)));
            }
        }
    }
    Ok(())
}

fn table(users: &[User], now: Timestamp) -> Table<6> {
    let mut table = Table::new(["NAME", "ROLE", "EXPIRES", "ALLOW", "GROUPS", "CLUSTERS"]);
    for user in users {
        table.row([
            user.name.clone(),
            user.role.to_string(),
            if user.expires > now { format!("in {}", output::span(user.expires.since(now))) } else { "expired".into() },
            user.allow.join(","),
            user.groups.join(","),
            user.labels.clone().unwrap_or_else(|| "(all)".into()),
        ]);
    }
    table.without_empty(&["ALLOW", "GROUPS"])
}
