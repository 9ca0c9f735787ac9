//! `registry add|list|remove|config`.

use std::path::{Path, PathBuf};

use http::Method;

use super::node_config;
use crate::{
    api::types::{NewRegistry, REGISTRIES, RegistryInfo},
    cli::{
        client::{self, Connection},
        file,
        output::{self, Output, Table},
        targets::well_formed,
    },
    daemon::Usage,
    oci::Prefix,
    selector::LabelSelector,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Let sites pull from a registry, or from a part of one; adding it again replaces its settings
    Add {
        /// As it stands in an image's name, such as docker.io or ghcr.io/team
        #[arg(value_name = "HOST[/PREFIX]")]
        registry: Prefix,
        /// The account that the root pulls with
        #[arg(long, value_name = "USER", requires = "password_file")]
        username: Option<String>,
        /// Holds that account's password or token, which stays at the root; - is standard input
        #[arg(long, value_name = "FILE", requires = "username")]
        password_file: Option<PathBuf>,
        /// The registry's CA in PEM, if the root's system does not trust it
        #[arg(long, value_name = "FILE")]
        ca_file: Option<PathBuf>,
        /// The registry speaks HTTP without TLS
        #[arg(long)]
        plain_http: bool,
        /// Only sites that match this label selector may pull from it
        #[arg(short, long, value_name = "LABELS", value_parser = well_formed::<LabelSelector>)]
        labels: Vec<String>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the registries that sites may pull from
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// Stop pulls from a registry; mirrors also stop serving what they hold of it
    Remove {
        /// As `registry list` shows it
        #[arg(value_name = "HOST[/PREFIX]")]
        registry: Prefix,
        #[command(flatten)]
        connection: Connection,
    },
    /// Print the configuration that makes a site's nodes pull through its mirror
    Config(node_config::Arguments),
}

fn read(flag: &str, path: &Path) -> Result<String, Usage> {
    let text = file::read_text(if path == "-" { Path::new("/dev/stdin") } else { path });
    let text = text.map_err(|error| Usage(format!("cannot read {flag} {}: {error}", path.display())))?;
    // Editors and `echo` add line ends, which no password starts or ends with.
    let text = text.trim_matches(['\r', '\n']);
    match text.trim().is_empty() {
        true => Err(Usage(format!("{flag} {} is empty; check that it is the right file", path.display()))),
        false => Ok(text.to_owned()),
    }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add { registry, username, password_file, ca_file, plain_http, labels, output, connection } => {
            let password = password_file.map(|path| read("--password-file", &path)).transpose()?;
            let ca = ca_file.map(|path| read("--ca-file", &path)).transpose()?;
            let labels = (!labels.is_empty()).then(|| labels.join(","));
            let new = NewRegistry { registry, username, password, ca, plain_http, labels };
            let client = connection.open()?;
            let before: Vec<RegistryInfo> = client.get(REGISTRIES).await?;
            let added: RegistryInfo = client.call(Method::POST, REGISTRIES, &new).await?;
            let replaced = before.iter().filter(|it| it.registry == added.registry);
            for flag in replaced.flat_map(flags).filter(|flag| !flags(&added).any(|kept| kept == *flag)) {
                output::note(format_args!("warning: it replaces an entry that had {flag}; give that again to keep it"));
            }
            if let Some(warning) = &added.warning {
                output::note(format_args!("warning: it is added, but pulls fail for now: {warning}"));
            }
            output.show(&added, || table(std::slice::from_ref(&added)))
        }
        Command::List { output, connection } => {
            let registries: Vec<RegistryInfo> = connection.open()?.get(REGISTRIES).await?;
            output.show(&registries, || table(&registries))
        }
        Command::Remove { registry, connection } => {
            connection.open()?.delete(&client::below(REGISTRIES, &registry.to_string())).await?;
            output::note(format_args!("removed {registry}"));
            Ok(())
        }
        Command::Config(arguments) => node_config::run(arguments).await,
    }
}

fn flags(registry: &RegistryInfo) -> impl Iterator<Item = &'static str> {
    let RegistryInfo { username, has_ca, plain_http, labels, .. } = registry;
    let given = [username.is_some(), *has_ca, *plain_http, labels.is_some()];
    ["--username", "--ca-file", "--plain-http", "--labels"]
        .into_iter()
        .zip(given)
        .filter_map(|(flag, is)| is.then_some(flag))
}

fn table(registries: &[RegistryInfo]) -> Table<5> {
    let mut table = Table::new(["REGISTRY", "USER", "TRANSPORT", "SITES", "ADDED"]);
    for RegistryInfo { registry, username, has_ca, plain_http, labels, added, .. } in registries {
        let transport = match (plain_http, has_ca) {
            (true, _) => "http",
            (false, true) => "https, own CA",
            (false, false) => "https",
        };
        let sites = labels.clone().unwrap_or_else(|| "all".to_owned());
        table.row([
            registry.to_string(),
            username.clone().unwrap_or_default(),
            transport.to_owned(),
            sites,
            added.to_string(),
        ]);
    }
    table
}
