//! `user`, `audit` and `ca`.

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {}
}
