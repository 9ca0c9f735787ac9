//! Stores the settings from the root, and puts each in force in the part that it concerns.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    content::Content,
    edge::Control,
    message::{Code, payload::NoAnswer},
    services::{
        Handler, News, Outcome, Reporter, Services,
        settings::{
            ApplySettings, INVENTORY, NotTaken, PARENT, SettingValues, SettingsChanged, SettingsOrder, SiteSettings,
        },
    },
    shim::inventory::Collector,
    store::SiteStore,
    text,
    tunnel::SharedHeartbeat,
};

/// The site's own flags, which hold wherever the root has set nothing.
pub struct OwnSettings {
    /// `None` takes the parent's.
    pub heartbeat_up: Option<Duration>,
    pub heartbeat_down: Duration,
    pub log_level: u32,
}

/// What the settings act on.
pub struct Configurable {
    pub edge: Control,
    pub heartbeat_down: SharedHeartbeat,
    pub collector: Collector,
    pub content: Content,
    pub set_log_level: fn(u32),
}

#[derive(Clone)]
pub struct SettingsKeeper(Arc<Shared>);

struct Shared {
    store: SiteStore,
    own: OwnSettings,
    parts: Configurable,
    news: News,
}

impl SettingsKeeper {
    /// Puts the stored settings in force. The root sends them again to each new process, so a damaged file only warns.
    /// The parent is not among them: `edge` stores that itself, with the outcome of its trial.
    pub async fn start(store: SiteStore, own: OwnSettings, parts: Configurable) -> Self {
        let keeper = Self(Arc::new(Shared { store, own, parts, news: News::default() }));
        match keeper.0.store.load::<SettingValues>().await {
            Ok(Some(stored)) if !stored.0.is_empty() => {
                keeper.apply(&stored);
                // A root that has no record of them, as after the site was removed, would never send any.
                keeper.0.news.announce();
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "the settings from the root are not in force until it sends them again")
            }
        }
        tokio::spawn(keeper.clone().report_parent());
        keeper
    }

    pub fn serve_root(self, services: Services) -> Services {
        services.serve::<ApplySettings>(self.clone()).report::<SettingsChanged>(self)
    }

    async fn report_parent(self) {
        let mut outcomes = self.0.parts.edge.parent_outcome.clone();
        while outcomes.changed().await.is_ok() {
            if outcomes.borrow_and_update().is_some() {
                self.0.news.announce();
            }
        }
    }

    /// Returns the keys that it refused, and why.
    fn apply(&self, values: &SettingValues) -> BTreeMap<String, String> {
        let Shared { own, parts, .. } = &*self.0;
        let (SiteSettings { heartbeat, inventory, log_level, transfer_rate }, mut refused) = values.parse();
        (parts.set_log_level)(log_level.unwrap_or(own.log_level));
        parts.content.set_rate(transfer_rate);
        // In this order, since `edge` tells the children to dial again.
        parts.heartbeat_down.set(heartbeat.unwrap_or(own.heartbeat_down));
        parts.edge.set_heartbeat(heartbeat.or(own.heartbeat_up));
        let withheld = parts.collector.narrow(inventory.as_ref());
        if !withheld.is_empty() {
            let why = format!(
                "the site's own --inventory leaves out {}, and the root can only narrow that; it reports only the kinds \
                 that both allow",
                text::first_of(&withheld, usize::MAX)
            );
            refused.insert(INVENTORY.to_owned(), why);
        }
        refused
    }

    async fn save(&self, values: &SettingValues) -> Result<(), NoAnswer> {
        let store = &self.0.store;
        if !store.load().await.is_ok_and(|stored| stored.as_ref() == Some(values)) {
            let unsaved = |error| NoAnswer::unknown(Code::STORAGE, format!("in force, but not stored: {error}"));
            store.save(values).await.map_err(unsaved)?;
            tracing::info!(settings = ?values.0, "took settings from the root");
        }
        Ok(())
    }
}

impl Handler<ApplySettings> for SettingsKeeper {
    async fn handle(self, SettingsOrder { values, parent }: SettingsOrder) -> Outcome<ApplySettings> {
        let (refused, edge) = (self.apply(&values), &self.0.parts.edge);
        let saved = self.save(&values).await;
        edge.assign_parent(parent.clone());
        saved?;
        // Before the outcome is read, so that a later one is reported.
        self.0.news.take();
        let parent = parent.and_then(|order| match &*edge.parent_outcome.borrow() {
            Some((tried, outcome)) if *tried == order => outcome.clone().err().map(NotTaken::Refused),
            _ => Some(NotTaken::OnTrial),
        });
        let refused = refused.into_iter().map(|(key, why)| (key, NotTaken::Refused(why)));
        Ok(BTreeMap::from_iter(refused.chain(parent.map(|why| (PARENT.to_owned(), why)))).into())
    }
}

impl Reporter<SettingsChanged> for SettingsKeeper {
    async fn next(self) {
        self.0.news.due().await;
    }
}
