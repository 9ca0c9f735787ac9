//! `backup`: from the store itself where it is at hand, and else through the operator API.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use bytes::Bytes;
use http::Method;

use super::{open_to_read, root_settings, size};
use crate::{
    api::types::BACKUP,
    cli::{
        client::{self, CREDENTIALS_VARIABLE, Client},
        env,
        flags::{ControllerFlags, default_data_dir},
        output,
    },
    daemon::{Settings, StoreKind, Usage, state},
    store::{EmbeddedStore, backup, write_private},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it, or - for standard output. Only an earlier backup is replaced
    file: PathBuf,
    /// Ask a running root, as this admin, and not the store that the flags name [env: CLUSTERCONTROLLER_CREDENTIALS]
    #[arg(long, value_name = "FILE")]
    credentials: Option<PathBuf>,
    #[command(flatten)]
    flags: ControllerFlags,
}

pub async fn run(Arguments { file, credentials, flags }: Arguments) -> anyhow::Result<()> {
    let target = target(&file)?;
    let bytes = match credentials {
        Some(credentials) => fetch(credentials).await?,
        None => {
            let settings = root_settings(&flags)?;
            match credentials_for(&settings).await? {
                Some(credentials) => fetch(credentials).await?,
                None => backup::encode(&*open_to_read(&settings).await?.0).await?.into(),
            }
        }
    };
    match &target {
        Some(path) => write_private(path, &bytes)?,
        None => output::print_bytes(&bytes)?,
    }
    output::note(format_args!("saved {}; it holds the fleet's keys, so keep it private", size(&bytes)));
    Ok(())
}

/// The file to replace, or `None` for standard output.
fn target(file: &Path) -> anyhow::Result<Option<PathBuf>> {
    if file == "-" {
        if io::stdout().is_terminal() {
            bail!(Usage("a backup is binary and secret; give a file, or redirect standard output".into()));
        }
        return Ok(None);
    }
    let Ok(path) = file.canonicalize() else { return Ok(Some(file.to_owned())) };
    let mut start = Vec::new();
    if path.is_file() {
        let read = File::open(&path).and_then(|file| file.take(64).read_to_end(&mut start));
        read.with_context(|| format!("cannot read {}", file.display()))?;
    }
    if !path.is_file() || !(start.is_empty() || backup::begins(&start)) {
        bail!(Usage(format!("{} is there already, and is not a backup; give another name", file.display())));
    }
    Ok(Some(path))
}

/// The credentials to use, if the settings do not lead straight to a store.
async fn credentials_for(settings: &Settings) -> anyhow::Result<Option<PathBuf>> {
    let folder = &settings.data_dir;
    if settings.store == StoreKind::Kubernetes {
        return Ok(None);
    }
    // As for every operator command, --data-dir beats the variable.
    let unflagged = env::path("CLUSTERCONTROLLER_DATA_DIR").or_else(|| default_data_dir().ok());
    if let Some(given) = env::path(CREDENTIALS_VARIABLE).filter(|_| unflagged.as_ref() == Some(folder)) {
        return Ok(Some(given));
    }
    let moved = state::known(folder).await?.is_some_and(|known| known.in_kubernetes);
    let admin = folder.join("admin.kubeconfig");
    Ok((admin.exists() && (moved || !EmbeddedStore::exists_in(folder))).then_some(admin))
}

async fn fetch(credentials: PathBuf) -> anyhow::Result<Bytes> {
    let bytes = client::bytes(Client::from_file(credentials)?.fetch(Method::GET, BACKUP, None).await?).await?;
    // A bad backup must not take the place of a good one.
    backup::decode(bytes.clone(), "the root's reply")?;
    Ok(bytes)
}
