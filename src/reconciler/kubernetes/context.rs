//! What the steps share: for as long as the site runs, and for one call on one app.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde_json::Value;

use super::{
    api::{Address, Api, Connection},
    caches::{Autoscalers, Findings, Uptimes},
    controller::{OwnController, OwnSite},
    discovery::Discovery,
    failure::Result,
    json::fingerprint,
    marks,
    object::{Object, owner},
};
use crate::{
    reconciler::deployer::{Journal, Rendered},
    shim::Kube,
};

pub struct Cluster {
    pub connection: Connection,
    pub discovery: Discovery,
    pub own: Option<OwnController>,
    pub site: Option<OwnSite>,
    pub uptimes: Uptimes,
    pub findings: Findings,
    /// Objects share these by their hash.
    locks: [tokio::sync::Mutex<()>; 64],
}

pub struct Context<'a> {
    pub cluster: &'a Cluster,
    /// As the app's user.
    pub api: Api<'a>,
    pub app: &'a Rendered,
    pub journal: &'a dyn Journal,
    pub autoscalers: Autoscalers,
    /// A copy of the journal's, which can only be read whole.
    finished: Mutex<BTreeSet<String>>,
}

impl Cluster {
    pub fn new(kube: Kube, site: Option<OwnSite>) -> Self {
        Self {
            own: OwnController::of(&kube),
            site,
            connection: Connection::new(kube),
            discovery: Discovery::default(),
            uptimes: Uptimes::default(),
            findings: Findings::default(),
            locks: std::array::from_fn(|_| Default::default()),
        }
    }

    pub fn context<'a>(&'a self, app: &'a Rendered, journal: &'a dyn Journal) -> Context<'a> {
        let (api, finished) = (self.connection.acting_as(app.user.as_ref()), Mutex::new(journal.owned().finished));
        Context { cluster: self, api, app, journal, autoscalers: Autoscalers::default(), finished }
    }

    pub fn as_site(&self) -> Api<'_> {
        self.connection.acting_as(None)
    }

    /// Held from reading an object's owner until the write, so that two apps cannot both find it free.
    pub async fn lock(&self, at: &Address) -> tokio::sync::MutexGuard<'_, ()> {
        self.locks[fingerprint(&at.title) as usize % self.locks.len()].lock().await
    }
}

impl Context<'_> {
    pub async fn locate(&self, object: &Object<'_>) -> Result<Address> {
        self.cluster.discovery.locate(self.cluster.as_site(), &object.id).await
    }

    pub fn owns(&self, live: &Value) -> bool {
        owner(live) == Some(self.app.app.as_str())
    }

    pub fn has_finished(&self, key: &str) -> bool {
        self.finished.lock().contains(key)
    }

    /// What the journal holds once this object has run to its end. `None` for one that does not end.
    pub fn success_key(&self, object: &Object<'_>) -> Option<String> {
        let runs_once = object.is_hook() && matches!(object.kind(), "Job" | "Pod");
        if runs_once { Some(marks::key(self.app, object)) } else { object.job_key() }
    }

    pub fn has_run(&self, object: &Object<'_>) -> bool {
        self.success_key(object).is_some_and(|key| self.has_finished(&key))
    }

    /// Saves only if something changes. Never call it twice at once.
    pub async fn change_finished(&self, change: impl FnOnce(&mut BTreeSet<String>)) -> Result<()> {
        let mut owned = self.journal.owned();
        change(&mut owned.finished);
        if owned.finished != *self.finished.lock() {
            let finished = owned.finished.clone();
            self.journal.save(owned).await?;
            *self.finished.lock() = finished;
        }
        Ok(())
    }
}
