//! Keeps a cluster's apps as the root has ordered them, also while it is cut off.
//!
//! Each app has a task of its own, which does what its [`Installation`](crate::rollout::Installation) says. This file
//! passes the root's orders to those, and their statuses back.

mod app;
mod deployer;
mod kubernetes;
mod objects;
mod session;
mod staging;
mod worker;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::warn;

use self::app::{App, AppHandle};
#[cfg(any(test, feature = "bench"))]
pub use self::deployer::{Fault, Inspection, Journal, Occasion, Rendered};
pub use self::{
    deployer::Deployer,
    kubernetes::{OwnSite, TRIAL_PARENT_VARIABLE, TRIAL_VARIABLE, deployer as kubernetes},
    objects::{Fetched, ObjectSource},
};
use crate::{
    identity::random,
    message::{Code, app::AppName, payload::NoAnswer},
    services::{
        Handler, News, Outcome, Reporter, Services,
        apps::{AppChanges, AppOrders, AppsChanged, Cursor, SyncApps},
        images::ImageStore,
    },
    store::{Folder, StoreError},
};

/// Within a site's data folder.
pub const FOLDER: &str = "apps";

pub struct Config {
    /// `None` without Kubernetes.
    pub deployer: Option<Arc<dyn Deployer>>,
    pub source: Arc<dyn ObjectSource>,
    pub images: Option<Arc<dyn ImageStore>>,
    pub folder: Folder,
    /// `Ok` while the site has a path to the root.
    pub link: watch::Receiver<Result<(), String>>,
}

/// What the apps of a cluster share.
struct Site {
    deployer: Arc<dyn Deployer>,
    source: Arc<dyn ObjectSource>,
    images: Option<Arc<dyn ImageStore>>,
    folder: Folder,
    news: News,
    /// Those that each app uses.
    namespaces: Mutex<BTreeMap<AppName, BTreeSet<String>>>,
}

/// The apps' tasks end with its last clone.
#[derive(Clone)]
pub struct Reconciler(Option<Arc<Shared>>);

struct Shared {
    site: Arc<Site>,
    run: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    apps: BTreeMap<AppName, AppHandle>,
    sequence: (u64, u64),
}

impl Reconciler {
    /// Takes up the apps that are stored. The root says again what a damaged file held, so that only warns.
    pub async fn start(Config { deployer, source, images, folder, mut link }: Config) -> Self {
        let Some(deployer) = deployer else { return Self(None) };
        let site =
            Arc::new(Site { deployer, source, images, folder, news: News::default(), namespaces: Mutex::default() });
        let mut state = State::default();
        let files = site.folder.names().await.inspect_err(|error| warn!(%error, "cannot list the stored apps"));
        let files = files.unwrap_or_default();
        for name in files.iter().filter_map(|file| App::name_of(file)) {
            match App::load(&site, &name, &files).await {
                Ok(app) => drop(state.apps.insert(name, app)),
                Err(error) => warn!(app = %name, %error, "an app is left alone until the root has been heard"),
            }
        }
        let shared = Arc::new(Shared { site, run: u64::from_le_bytes(random()), state: Mutex::new(state) });
        let announcer = Arc::downgrade(&shared);
        // A root that has been restored from a backup may not know that this site has apps, and would never ask.
        tokio::spawn(async move {
            while let (Ok(()), Some(shared)) = (link.changed().await, announcer.upgrade()) {
                if link.borrow().is_ok() && !shared.state.lock().apps.is_empty() {
                    shared.site.news.announce();
                }
            }
        });
        Self(Some(shared))
    }

    /// For a cluster that has stored nothing.
    pub fn start_empty(deployer: Arc<dyn Deployer>, source: Arc<dyn ObjectSource>) -> Self {
        let (folder, run) = (Folder::Memory(Arc::default()), u64::from_le_bytes(random()));
        let site = Arc::new(Site {
            deployer,
            source,
            images: None,
            folder,
            news: News::default(),
            namespaces: Mutex::default(),
        });
        Self(Some(Arc::new(Shared { site, run, state: Mutex::default() })))
    }

    /// Has the root ask, although no link has come up.
    pub fn announce(&self) {
        self.0.iter().for_each(|shared| shared.site.news.announce());
    }

    /// Adds what the root calls. A cluster without Kubernetes has it too, to say so.
    pub fn serve_root(self, services: Services) -> Services {
        services.serve::<SyncApps>(self.clone()).report::<AppsChanged>(self)
    }
}

/// The faults of the stored apps.
pub async fn check_stored(folder: &Folder) -> Vec<StoreError> {
    let mut faults = Vec::new();
    for file in folder.names().await.unwrap_or_default().iter().filter(|file| App::name_of(file).is_some()) {
        faults.extend(folder.load::<app::Record>(file, app::VERSION).await.err());
    }
    faults
}

impl Handler<SyncApps> for Reconciler {
    async fn handle(self, AppOrders { sequence, since, orders }: AppOrders) -> Outcome<SyncApps> {
        let Some(Shared { site, run, state, .. }) = self.0.as_deref() else { return Ok(None.into()) };
        let mut state = state.lock();
        if sequence.0 == state.sequence.0 && sequence.1 <= state.sequence.1 {
            return Err(NoAnswer::not_sent(Code::CANCELLED, "a later request has overtaken this one"));
        }
        state.sequence = sequence;
        let since = since.filter(|cursor| cursor.run == *run).map(|cursor| cursor.serial);
        // An app that is gone is forgotten once the root has heard that.
        state.apps.retain(|_, app| !app.is_gone() || since.is_none_or(|heard| heard < app.report().0));
        for (name, order) in orders {
            state.apps.entry(name).or_insert_with_key(|name| App::new(site, name)).handle_order(order);
        }
        let cursor = Cursor { run: *run, serial: site.news.take() };
        let reports = state.apps.iter().map(|(name, app)| (name, app.report()));
        let changed = reports.filter(|(_, (serial, _))| since.is_none_or(|heard| heard < *serial));
        let apps = changed.map(|(name, (_, report))| (name.clone(), report)).collect();
        Ok(Some(AppChanges { cursor, is_whole: since.is_none(), apps }).into())
    }
}

impl Reporter<AppsChanged> for Reconciler {
    async fn next(self) {
        match self.0.as_deref() {
            Some(shared) => shared.site.news.due().await,
            None => std::future::pending().await,
        }
    }
}
