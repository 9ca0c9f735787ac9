//! Apps at the root: their revisions, who may change them, and the driver of each one's [`Rollout`].
//!
//! [`Rollout`]: crate::rollout::Rollout

mod apply;
mod commands;
mod draft;
mod driver;
mod gauges;
mod library;
mod records;
mod sites;
mod state;
mod sync;
pub mod types;
mod view;

use std::sync::Arc;

use self::state::Shared;
pub(super) use self::{gauges::Gauges, library::Library, state::State};
use super::{
    Access, Config, Dispatch, Registry, Writer,
    content::Origin,
    rollouts::{self, Stop},
    settings::Settings,
    sync::Syncer,
    writer::{Changes, Persistent},
};
use crate::services::apps::SyncApps;

#[derive(Clone)]
pub struct Apps {
    shared: Arc<Shared>,
    syncer: Syncer<SyncApps>,
    library: Library,
    registry: Registry,
    access: Access,
    settings: Settings,
    writer: Writer,
}

impl Apps {
    pub(super) fn start(
        config: &Config,
        state: State,
        origin: Origin,
        dispatch: &Dispatch,
        (access, settings): (Access, Settings),
    ) -> Self {
        let (shared, registry) = (Arc::new(Shared::new(state)), dispatch.registry().clone());
        let (syncer, writer) = (Syncer::start(shared.clone(), dispatch, Vec::new()), registry.writer().clone());
        let library = Library::new(config.store.clone(), origin);
        let apps = Self { shared, syncer, library, registry, access, settings, writer };
        apps.serve_sites(dispatch);
        config.metrics.apps.show(&apps.shared, apps.registry.term());
        let changes = apps.registry.subscribe();
        if !apps.shared.state.lock().apps.is_empty() {
            apps.follow_all();
        }
        apps.registry.term().spawn(rollouts::drive(apps.clone(), changes, apps.writer.clone()));
        apps
    }

    pub(super) fn stops(&self) -> Vec<Stop> {
        let state = self.shared.state.lock();
        let stops = state.apps.iter().filter_map(|(name, app)| {
            let stop = Stop::of(app.rollout.head(), "app", app.rollout.placements().keys())?;
            Some(Stop { app: Some(name.to_string()), ..stop })
        });
        stops.collect()
    }

    pub(super) fn library(&self) -> &Library {
        &self.library
    }
}

impl Persistent for Apps {
    fn take_changes(&self, changes: &mut Changes) {
        if changes.store_works {
            let mut state = self.shared.state.lock();
            state.take_changes(changes);
            (!state.to_wake.is_empty()).then(|| self.shared.changed.notify_one());
        }
    }
}
