//! A site's image mirror: the pull side of the OCI distribution API, served from the cache and through the tree.
//!
//! The root turns each manifest and blob into content. The mirror asks it where that is, and keeps the answers in its
//! catalog, so that it can serve what it has while it is cut off.

mod apps;
mod blobs;
mod catalog;
mod listing;
mod manifests;
mod pins;
mod pulls;
mod retry;
mod server;

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
};

use self::{catalog::Catalog, pins::Pinned};
use crate::{
    channel::Uplink,
    content::Content,
    message::{Code, Reason, content::ContentRef, payload::NoAnswer},
    oci::{ImageDigest, Repository},
    rate_limit::RateLimiter,
    services::{
        Handler, Outcome, Services, ask,
        images::{ListImages, ListRegistries, MAX_PULLS, MirrorOrder, SyncMirror},
    },
    shim::Kube,
    single_flight::SingleFlight,
    store::{SiteStore, StoreError},
};

pub struct Config {
    pub content: Content,
    pub uplink: Uplink,
    pub store: SiteStore,
    /// Where a layer is taken apart while another is rebuilt from it.
    pub scratch_dir: PathBuf,
    pub kube: Option<Kube>,
}

type BlobName = (Repository, ImageDigest);

#[derive(Clone)]
pub struct Mirror(Arc<Shared>);

struct Shared {
    config: Config,
    catalog: Mutex<Catalog>,
    is_unsaved: AtomicBool,
    saving: tokio::sync::Mutex<()>,
    pinned: tokio::sync::Mutex<Pinned>,
    preparing: SingleFlight<BlobName, Result<ContentRef, Reason>>,
    /// The blobs that a client has asked for, and that are being fetched whether or not it still waits.
    finishing: Mutex<BTreeSet<BlobName>>,
    /// One at a time, which bounds the memory of rebuilding.
    rebuilding: Semaphore,
    /// Changes when a pull is ordered or cancelled.
    orders: watch::Sender<()>,
    /// Whoever reaches the port can cause refusals.
    refusal_log: Mutex<RateLimiter<60>>,
}

pub async fn check_stored(store: &SiteStore) -> Result<(), crate::store::StoreError> {
    store.load::<catalog::Catalog>().await.map(drop)
}

impl Mirror {
    pub async fn start(listener: TcpListener, config: Config) -> Self {
        // Unlike an identity, all of it can be had again, and a site with nobody there must not stay down for it.
        let catalog = config.store.load().await.unwrap_or_else(|error| {
            tracing::warn!(%error, "the mirror starts with an empty catalog, and asks the root for each image again");
            None
        });
        let (is_unsaved, saving, pinned, preparing, finishing, orders, refusal_log) = Default::default();
        let (catalog, rebuilding) = (Mutex::new(catalog.unwrap_or_default()), Semaphore::new(1));
        let shared = Shared {
            config,
            catalog,
            is_unsaved,
            saving,
            pinned,
            preparing,
            finishing,
            rebuilding,
            orders,
            refusal_log,
        };
        let mirror = Self(Arc::new(shared));
        mirror.restore_pins().await;
        tokio::spawn(server::serve(listener, mirror.clone()));
        tokio::spawn(mirror.clone().run_pulls());
        mirror
    }

    /// Adds the handlers that the root calls. A site without a mirror has them too, to say so.
    pub fn serve_root(mirror: Option<Self>, services: Services) -> Services {
        services.serve::<SyncMirror>(mirror.clone()).serve::<ListImages>(mirror)
    }

    fn content(&self) -> &Content {
        &self.0.config.content
    }

    /// `edit` returns whether it has changed anything. A change stays in force even if it cannot be saved.
    async fn try_update(&self, edit: impl FnOnce(&mut Catalog) -> bool) -> Result<(), StoreError> {
        let is_changed = edit(&mut self.0.catalog.lock());
        self.0.is_unsaved.fetch_or(is_changed, Relaxed);
        let mirror = self.0.clone();
        // In a task of its own, so that a caller that leaves cannot leave a change unsaved.
        let saving = tokio::spawn(async move {
            let _turn = mirror.saving.lock().await;
            if !mirror.is_unsaved.swap(false, Relaxed) {
                return Ok(());
            }
            let catalog = mirror.catalog.lock().clone();
            mirror.config.store.save(&catalog).await.inspect_err(|_| mirror.is_unsaved.store(true, Relaxed))
        });
        saving.await.unwrap_or(Ok(()))
    }

    async fn update(&self, edit: impl FnOnce(&mut Catalog) -> bool) {
        if let Err(error) = self.try_update(edit).await {
            tracing::debug!(%error, "the mirror's catalog is only in memory");
        }
    }

    /// See [`Catalog::repository`]. The root is asked before a name is refused, as its list may have grown.
    async fn repository(&self, registry: Option<&str>, name: &str) -> Result<Repository, Reason> {
        let uplink = &self.0.config.uplink;
        let find = || self.0.catalog.lock().repository(&uplink.name, registry, name);
        match find() {
            Err(refusal) if refusal.code == Code::FORBIDDEN => {
                let registries = ask::<ListRegistries>(uplink, &()).await?;
                self.update(|catalog| catalog.set_registries(registries)).await;
                find()
            }
            found => found,
        }
    }
}

impl Handler<SyncMirror> for Option<Mirror> {
    async fn handle(self, MirrorOrder { registries, pulls }: MirrorOrder) -> Outcome<SyncMirror> {
        let Some(mirror) = self else { return Ok(false.into()) };
        let mut has_room = true;
        let take = |catalog: &mut Catalog| {
            let is_changed = catalog.set_registries(registries) || !pulls.is_empty();
            pulls.into_iter().for_each(|(image, id)| has_room &= catalog.add_pull(image, id));
            is_changed
        };
        let saved = mirror.try_update(take).await;
        mirror.0.orders.send_replace(());
        mirror.release_pins().await;
        saved.map_err(|error| NoAnswer::unknown(Code::STORAGE, error.to_string()))?;
        let full = || NoAnswer::unknown(Code::OVERLOADED, format!("it is pulling its limit of {MAX_PULLS} images"));
        has_room.then(|| true.into()).ok_or_else(full)
    }
}

impl Handler<ListImages> for Option<Mirror> {
    async fn handle(self, (): ()) -> Outcome<ListImages> {
        let Some(mirror) = self else { return Ok(None.into()) };
        Ok(Some(mirror.list().await).into())
    }
}
