//! The controller's own releases at the root, and the driver of their [`Rollout`]s.
//!
//! Each `upgrade start` makes a rollout of its own, over targets that never change. Operators steer the latest. An earlier
//! one lives on for the sites that it has yet to reach, such as those that were offline.
//!
//! [`Rollout`]: crate::rollout::Rollout

mod commands;
mod driver;
mod library;
mod records;
mod sites;
mod state;
mod sync;
pub mod types;
mod view;

use std::sync::Arc;

pub use self::commands::no_upgrade;
use self::state::Shared;
pub(super) use self::{state::State, view::Gauges};
use super::{
    Config, Dispatch, Registry, Writer,
    content::Origin,
    rollouts::{self, Stop},
    settings::Settings,
    sync::Syncer,
    writer::{Changes, Persistent},
};
use crate::services::upgrades::SyncUpgrade;

#[derive(Clone)]
pub struct Upgrades {
    shared: Arc<Shared>,
    syncer: Syncer<SyncUpgrade>,
    origin: Origin,
    registry: Registry,
    settings: Settings,
    writer: Writer,
}

impl Upgrades {
    pub(super) fn start(
        config: &Config,
        state: State,
        origin: Origin,
        dispatch: &Dispatch,
        settings: Settings,
    ) -> Self {
        let members = Vec::from_iter(state.upgrades.iter().flat_map(|it| it.members.keys()).cloned());
        let (shared, registry) = (Arc::new(Shared::new(state)), dispatch.registry().clone());
        let (syncer, writer) = (Syncer::start(shared.clone(), dispatch, Vec::new()), registry.writer().clone());
        let upgrades = Self { shared, syncer, origin, registry, settings, writer };
        upgrades.serve_sites(dispatch);
        config.metrics.upgrades.show(&upgrades);
        let changes = upgrades.registry.subscribe();
        upgrades.refresh(&members, true);
        upgrades.registry.term().spawn(rollouts::drive(upgrades.clone(), changes, upgrades.writer.clone()));
        upgrades
    }

    pub(super) fn stop(&self) -> Option<Stop> {
        let state = self.shared.state.lock();
        let upgrade = state.upgrades.last()?;
        let stop = Stop::of(upgrade.rollout.head(), "upgrade", upgrade.members.keys())?;
        Some(Stop { release: Some(upgrade.record.release.to_string()), ..stop })
    }
}

impl Persistent for Upgrades {
    fn take_changes(&self, changes: &mut Changes) {
        if changes.store_works {
            self.shared.state.lock().take_changes(changes);
        }
    }
}
