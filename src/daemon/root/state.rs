//! Opens a root's store, and makes sure that it holds the fleet which the data folder knows.
//!
//! An empty store looks the same on a first start as after a wrong flag, a wrong kubeconfig or a lost file. A new CA
//! would lock out every site, so the folder remembers its fleet.

use std::{path::Path, sync::Arc};

use anyhow::bail;
use serde::{Deserialize, Serialize};

use crate::{
    daemon::{Settings, StoreKind, Usage},
    fleet,
    identity::Authority,
    message::KeyId,
    net::Address,
    shim::Kube,
    store::{DataDir, Document, EmbeddedStore, KubernetesStore, SiteStore, Store, StoreError},
};

/// What a site keeps its key and certificate in.
const SITE_IDENTITY: &str = "identity.json";

/// What a root's data folder knows of its fleet.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Known {
    pub fleet: KeyId,
    pub in_kubernetes: bool,
    /// Where the root last served operators.
    pub api_address: Option<Address>,
}

impl Document for Known {
    const NAME: &str = "root";
    const VERSION: u32 = 1;
}

pub async fn known(folder: &Path) -> Result<Option<Known>, StoreError> {
    SiteStore::read_only(folder).load().await
}

pub async fn remember(
    dir: &DataDir,
    kind: StoreKind,
    authority: &Authority,
    api_address: Option<Address>,
) -> Result<(), StoreError> {
    let now = Known { fleet: authority.fleet_id(), in_kubernetes: kind == StoreKind::Kubernetes, api_address };
    if known(dir.path()).await?.as_ref() == Some(&now) {
        return Ok(());
    }
    SiteStore::new(dir.clone()).save(&now).await
}

pub async fn open_kubernetes(kube: Option<&Kube>) -> anyhow::Result<Arc<dyn Store>> {
    let none = || Usage("-e and --store kubernetes need Kubernetes, and none was found; give --kube-config".into());
    Ok(Arc::new(KubernetesStore::open(kube.ok_or_else(none)?.client()).await?))
}

pub fn refuse_a_site(folder: &Path) -> Result<(), Usage> {
    if folder.join(SITE_IDENTITY).exists() {
        let folder = folder.display();
        return Err(Usage(format!(
            "{folder} holds the identity of a site; add --parent-cluster to run that, or give a root its own --data-dir"
        )));
    }
    Ok(())
}

pub(super) async fn open_to_run(
    settings: &Settings,
    dir: &DataDir,
    kube: Option<&Kube>,
) -> anyhow::Result<Arc<dyn Store>> {
    refuse_a_site(dir.path())?;
    let (known, folder) = (known(dir.path()).await?, dir.path().display());
    let store: Arc<dyn Store> = match (settings.store, &known) {
        (StoreKind::Kubernetes, _) => open_kubernetes(kube).await?,
        (StoreKind::Embedded, Some(known)) if known.in_kubernetes => bail!(
            "the fleet of {folder} keeps its state in Kubernetes; add -e or --store kubernetes, or move the state \
             here with `backup` and `restore`"
        ),
        (StoreKind::Embedded, Some(_)) if !EmbeddedStore::exists_in(dir.path()) => bail!(
            "{folder} belongs to a fleet, but its fleet.redb is gone; bring it back with `restore`, or start a new \
             fleet in another --data-dir"
        ),
        (StoreKind::Embedded, _) => Arc::new(EmbeddedStore::open(dir).await?),
    };
    let place = store.place();
    match (known, fleet::load_authority(&*store).await?) {
        (Some(known), None) if settings.store == StoreKind::Kubernetes && !known.in_kubernetes => bail!(
            "{folder} holds a fleet, and Kubernetes ({place}) holds none; move it there with `backup` and `restore`, \
             or leave out -e and --store"
        ),
        (Some(_), None) => bail!(
            "{folder} belongs to a fleet, but {place} holds none; check --kube-config, bring the state back with \
             `restore`, or start a new fleet in another --data-dir"
        ),
        (Some(known), Some(stored)) if known.fleet != stored.fleet_id() => bail!(
            "{folder} belongs to one fleet, and {place} holds another; check --kube-config, or give this root a new \
             --data-dir to join that fleet"
        ),
        _ => Ok(store),
    }
}
