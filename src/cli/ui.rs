//! `ui`: a link that signs a browser in to the dashboard.

use std::{
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use http::Method;
use serde::Serialize;

use super::{
    client::{self, Client, Connection, Reached},
    env,
    output::{self, Output},
};
use crate::api::{
    dashboard::{LINKS, Link},
    types::Timestamp,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only print the link, and open no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SignInLink {
    pub url: String,
    expires: Timestamp,
    certificate_sha256: String,
    /// Whether the link names a host of `--api-cert`.
    #[serde(skip)]
    is_trusted: bool,
}

/// The link names the address at which the leader answered, which is known to work from this machine.
pub async fn create_link(client: &Client) -> anyhow::Result<SignInLink> {
    let mut response = client.fetch(Method::POST, LINKS, None).await?;
    let Reached { server, certificate } = response.extensions_mut().remove().context("no root was reached")?;
    let Link { path, expires, server: trusted } = client::json(response).await?;
    let certificate_sha256 = digest(&SHA256, &certificate).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let (is_trusted, server) = (trusted.is_some(), trusted.unwrap_or(server));
    Ok(SignInLink { url: format!("https://{server}{path}"), expires, certificate_sha256, is_trusted })
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let invitation = create_link(&arguments.connection.open()?).await?;
    arguments.output.show(&invitation, || &invitation.url)?;
    if arguments.output.is_json() {
        return Ok(());
    }
    output::note(format_args!("This link signs one browser in as you, once, until {}.", invitation.expires));
    if !invitation.is_trusted {
        output::note(format_args!(
            "The browser will warn that it does not know the fleet's CA. Go on if the certificate's SHA-256 is\n  {}",
            invitation.certificate_sha256
        ));
    }
    if !arguments.no_open {
        open(&invitation.url);
    }
    Ok(())
}

/// In the user's browser, if there is one.
pub fn open(url: &str) {
    // With no desktop, xdg-open falls back to a text browser, which cannot show the page.
    let desktop = || env::path("DISPLAY").or_else(|| env::path("WAYLAND_DISPLAY")).map(|_| "xdg-open".into());
    let Some(program) = env::path("BROWSER").or_else(desktop) else { return };
    let mut command = Command::new(&program);
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    if let Err(error) = command.spawn() {
        output::note(format_args!("cannot start {}: {error}; open the link yourself", program.display()));
    }
}
