//! `release add|list|remove`.

use std::{path::PathBuf, time::Duration};

use http::{Method, Request, header};

use super::{builds, show};
use crate::{
    api::types::{NewRelease, RELEASES, ReleaseInfo, Timestamp},
    cli::{
        client::{self, Client, Connection, Reached},
        output::{self, Output},
        rollouts::Api,
    },
    text,
};

/// The client sees no progress while the kernel sends what it has buffered, which on a slow link takes minutes. The
/// root then unpacks and stores the builds before it answers.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store builds of this program at the root, and print the release's id
    #[command(after_help = "Example:\n  release=$(clustercontroller release add target/dist/*)")]
    Add {
        /// One build for each architecture. FILE.minisig goes with it, if it is there
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the releases, and how many sites run each
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// Delete a release from the root; sites that run it keep it
    Remove {
        /// Its id, or a version that only one release has
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        release: String,
        #[command(flatten)]
        connection: Connection,
    },
}

fn api(client: Client) -> Api {
    Api::new(client, RELEASES.to_owned())
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add { files, output, connection } => {
            let release = add(connection.open()?, &files).await?;
            output::note(show::added(&release));
            output.show(&release, || release.id)
        }
        Command::List { output, connection } => {
            let releases: Vec<ReleaseInfo> = api(connection.open()?).get("").await?;
            output.show(&releases, || show::releases(&releases, Timestamp::now()))
        }
        Command::Remove { release, connection } => {
            api(connection.open()?).fetch(Method::DELETE, &client::below("", &release), None).await?;
            output::note(format_args!("removed the release {}", text::line(&release)));
            Ok(())
        }
    }
}

pub async fn add(client: Client, files: &[PathBuf]) -> anyhow::Result<ReleaseInfo> {
    let (api, builds) = (api(client), builds::read(files)?);
    // A small call finds the leader and tries the user's rights first, as a root that redirects or refuses reads no body.
    let listing = api.fetch(Method::GET, "", None).await?;
    let leader = listing.extensions().get::<Reached>().expect("the client adds it to every reply").server.clone();
    drop(listing);
    let body = serde_json::to_vec(&NewRelease { builds: builds.into_iter().map(builds::Build::compressed).collect() })?;
    output::note(format_args!("sending {} to the root", show::megabytes(body.len() as u64)));
    let request = Request::post(RELEASES).header(header::CONTENT_TYPE, "application/json").body(body.into())?;
    let reply = api.client.with_timeout(UPLOAD_TIMEOUT).send_to(leader, request).await?;
    client::json(client::checked(reply).await?).await
}
