//! `ca status` and `ca rotate`.

use http::Method;

use crate::{
    api::types::{CA_ROTATE, CaInfo, FLEET, FleetInfo},
    cli::{
        client::Connection,
        output::{self, Output},
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show which CA is current, and whether the one before it has retired
    Status(Args),
    /// Replace the CA; sites follow by themselves, and copies of admin.kubeconfig stop working
    Rotate(Args),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Status(Args { output, connection }) => {
            let FleetInfo { ca, .. } = connection.open()?.get(FLEET).await?;
            output.show(&ca, || describe(&ca))
        }
        Command::Rotate(Args { output, connection }) => {
            let ca: CaInfo = connection.open()?.call(Method::POST, CA_ROTATE, &serde_json::json!({})).await?;
            output.show(&ca, || describe(&ca))?;
            output::note(
                "Each root writes a new admin.kubeconfig; when the old CA retires, copies of the old one stop working,\n\
                 and so do the files that `kubeconfig` made from it.\n\
                 Take a new backup: sites do not follow a root that is restored to an older CA.",
            );
            Ok(())
        }
    }
}

fn describe(&CaInfo { generation, retired, since }: &CaInfo) -> String {
    let older = if retired + 1 < generation {
        format!("; CA {} retires once the online clusters have renewed, within 10 minutes", generation - 1)
    } else if retired > 0 {
        "; every older one is retired".to_owned()
    } else {
        String::new()
    };
    format!("CA {generation} is current since {since}{older}")
}
