//! `group add`, `group list` and `group remove`.

use http::Method;

use crate::{
    api::types::{GROUPS, Group, NewGroup, Role},
    cli::{
        client::{self, Connection},
        output::{self, Output, Table},
        values,
    },
    text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give rights to everyone in a group of the identity provider
    Add {
        /// As the provider writes it; for a job of --oidc-ci-issuer, ci:SUBJECT
        group: String,
        /// A viewer reads, an operator also writes and forwards, and an admin also runs the fleet itself
        #[arg(long, value_parser = values::role())]
        role: Role,
        /// The only clusters at which the role holds, as a label selector [default: all]
        #[arg(short, long, value_name = "LABELS", value_parser = values::selector)]
        labels: Option<String>,
        /// Change the rights of a group that has some
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the groups that have rights
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// Take the rights of groups away, also from those who are signed in
    Remove {
        #[arg(value_name = "GROUP", required = true)]
        groups: Vec<String>,
        #[command(flatten)]
        connection: Connection,
    },
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add { group, role, labels, replace, output, connection } => {
            let new = NewGroup { name: group, role, labels, replace };
            let group: Group = connection.open()?.call(Method::POST, GROUPS, &new).await?;
            output.show(&group, || table(std::slice::from_ref(&group)))
        }
        Command::List { output, connection } => {
            let groups: Vec<Group> = connection.open()?.get(GROUPS).await?;
            output.show(&groups, || table(&groups))
        }
        Command::Remove { groups, connection } => {
            let client = connection.open()?;
            for group in groups {
                client.delete(&client::below(GROUPS, &group)).await?;
                output::note(format_args!("removed the group {}", text::line(&group)));
            }
            Ok(())
        }
    }
}

fn table(groups: &[Group]) -> Table<3> {
    let mut table = Table::new(["GROUP", "ROLE", "CLUSTERS"]);
    for Group { name, role, labels, .. } in groups {
        table.row([name.clone(), role.to_string(), labels.clone().unwrap_or_else(|| "(all)".into())]);
    }
    table
}
