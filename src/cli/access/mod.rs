//! `user`, `audit` and `ca`.

mod audit;
mod ca;
mod user;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add, list and remove the people and programs that may operate the fleet
    #[command(subcommand)]
    User(user::Command),
    /// Show who did what to which cluster, and how it ended
    Audit(audit::Args),
    /// Show or replace the fleet's certificate authority
    #[command(subcommand)]
    Ca(ca::Command),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::User(command) => user::run(command).await?,
        Command::Audit(args) => audit::run(args).await?,
        Command::Ca(command) => ca::run(command).await?,
    }
    Ok(ExitCode::SUCCESS)
}
