//! `login`, `logout`, `user`, `group`, `audit` and `ca`.

mod audit;
mod ca;
mod callback;
mod group;
mod login;
mod user;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign in with your company's account, or with a CI job's token
    Login(login::Arguments),
    /// End the login on this machine
    Logout(login::File),
    /// Give rights to the groups of the identity provider
    #[command(subcommand)]
    Group(group::Command),
    /// Manage the people and programs that have credentials of their own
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
        Command::Login(arguments) => login::login(arguments).await?,
        Command::Logout(file) => login::logout(file).await?,
        Command::Group(command) => group::run(command).await?,
        Command::User(command) => user::run(command).await?,
        Command::Audit(args) => audit::run(args).await?,
        Command::Ca(command) => ca::run(command).await?,
    }
    Ok(ExitCode::SUCCESS)
}
