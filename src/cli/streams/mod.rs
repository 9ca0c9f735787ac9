//! `kubeconfig` and `forward`.

mod forward;
mod kubeconfig;
mod roots;
mod uplink;

use std::process::ExitCode;

pub use kubeconfig::Contexts;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a kubeconfig for kubectl and helm, with one context for each cluster
    Kubeconfig(kubeconfig::Arguments),
    /// Carry a local TCP port to a service at a site
    Forward(forward::Arguments),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Kubeconfig(arguments) => kubeconfig::run(arguments).await?,
        Command::Forward(arguments) => forward::run(arguments).await?,
    }
    Ok(ExitCode::SUCCESS)
}
