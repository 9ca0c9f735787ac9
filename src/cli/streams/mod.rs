//! `kubeconfig`, `credential` and `forward`.

mod forward;
mod kubeconfig;
mod roots;
mod uplink;

use std::process::ExitCode;

pub use kubeconfig::Contexts;
pub use roots::Roots;

use super::client::Connection;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a kubeconfig for kubectl and helm, with one context for each cluster
    Kubeconfig(kubeconfig::Arguments),
    /// Print the current certificate of a login, as kubectl's exec plugin
    Credential(Connection),
    /// Carry a local TCP port, or standard input and output, to a service at a site
    Forward(forward::Arguments),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Kubeconfig(arguments) => kubeconfig::run(arguments).await?,
        Command::Credential(connection) => kubeconfig::print_credential(connection).await?,
        Command::Forward(arguments) => forward::run(arguments).await?,
    }
    Ok(ExitCode::SUCCESS)
}
