//! `backup`, `restore`, `admin-credentials` and `crds`.
//!
//! The first three must work when no root does, so they take a root's own flags and open its store themselves.

mod backup;
mod restore;

use std::{process::ExitCode, sync::Arc};

use anyhow::{anyhow, bail};
use serde_json::{Value, json};

use super::{flags::ControllerFlags, output::Output};
use crate::{
    daemon::{Settings, StoreKind, Usage, state},
    fleet::{self},
    identity::Authority,
    ote::resources,
    shim::Kube,
    store::{EmbeddedStore, Store},
    text,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save the fleet's whole state, with its CA's key, from a root that is running or stopped
    Backup(backup::Arguments),
    /// Put a backup into the store that a root's flags name
    Restore(restore::Arguments),
    /// Print new admin credentials, straight from the store that a root's flags name
    AdminCredentials {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        flags: ControllerFlags,
    },
    /// Print the definitions of the Cluster and ClusterController resources
    Crds(Output),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Backup(arguments) => backup::run(arguments).await?,
        Command::Restore(arguments) => restore::run(arguments).await?,
        Command::AdminCredentials { output, flags } => admin_credentials(&output, &root_settings(&flags)?).await?,
        Command::Crds(output) => {
            let list = json!({ "apiVersion": "v1", "kind": "List", "items": resources::definitions() });
            output.show(&list, || resources::definitions_yaml().trim_end().to_owned())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn admin_credentials(output: &Output, settings: &Settings) -> anyhow::Result<()> {
    let (_, authority) = open_to_read(settings).await?;
    let last_served = state::known(&settings.data_dir).await?.and_then(|known| known.api_address);
    let listen = settings.api_listen.to_string();
    let address = settings.api_advertise.clone().or(last_served).or_else(|| listen.parse().ok());
    let address = address.ok_or_else(|| Usage(format!("nobody can dial {listen}; give --api-advertise")))?;
    let kubeconfig = fleet::admin_kubeconfig(&authority, &address);
    output.show(&serde_saphyr::from_str::<Value>(&kubeconfig)?, || kubeconfig.trim_end())
}

fn root_settings(flags: &ControllerFlags) -> Result<Settings, Usage> {
    let settings = flags.settings()?;
    if !settings.is_root() {
        return Err(Usage("only a root has a store, and these flags name a parent; give the root's flags".into()));
    }
    Ok(settings)
}

async fn open_kubernetes(settings: &Settings) -> anyhow::Result<Arc<dyn Store>> {
    let kube = Kube::find(settings.kube_config.as_deref()).map_err(|error| Usage(text::causes(&error)))?;
    state::open_kubernetes(kube.as_ref()).await
}

/// Creates nothing, and does not disturb a root that is running.
async fn open_to_read(settings: &Settings) -> anyhow::Result<(Arc<dyn Store>, Authority)> {
    let (folder, shown) = (&settings.data_dir, settings.data_dir.display());
    let store: Arc<dyn Store> = if settings.store == StoreKind::Kubernetes {
        open_kubernetes(settings).await?
    } else if state::known(folder).await?.is_some_and(|known| known.in_kubernetes) {
        bail!(
            "the fleet of {shown} keeps its state in Kubernetes; add the root's -e or --store, and its --kube-config"
        );
    } else if !EmbeddedStore::exists_in(folder) {
        bail!("{shown} holds no fleet; give the root's --data-dir, or its -e or --store");
    } else {
        Arc::new(EmbeddedStore::read_only(folder).await?)
    };
    let authority = fleet::load_authority(&*store).await?;
    let empty = || anyhow!("{} holds no fleet; give the flags of a root that has started", store.place());
    Ok((store.clone(), authority.ok_or_else(empty)?))
}

fn size(bytes: &[u8]) -> bytesize::ByteSize {
    bytesize::ByteSize(bytes.len() as u64)
}
