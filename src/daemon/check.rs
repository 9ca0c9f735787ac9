//! Answers another release of a site, which asks before an upgrade whether this one could start in its place.

use super::{Settings, site};
use crate::{
    edge::Edge,
    mirror, reconciler,
    services::{settings::SettingValues, tasks::journal::Pages},
    store::{SiteStore, StoreError},
    tunnel, upgrade,
};

/// It reads all that a start would, beside the controller that runs, and writes nothing.
pub async fn run(settings: &Settings) -> anyhow::Result<()> {
    let store = SiteStore::read_only(&settings.data_dir);
    Edge::open(site::edge_config(settings, None, tunnel::Metrics::default())?, store.clone()).await?;
    let mut faults = reconciler::check_stored(&store.folder(reconciler::FOLDER)).await;
    faults.extend(store.load::<Pages>().await.err());
    faults.extend(store.load::<SettingValues>().await.err());
    faults.extend(mirror::check_stored(&store).await.err());
    faults.extend(upgrade::check_stored(settings.data_dir.clone()).await.err());
    for fault in faults {
        match fault {
            // It keeps no release from starting, and the old one may see it too.
            StoreError::Damaged { place, .. } => upgrade::report_unreadable(place),
            StoreError::Newer { .. } => return Err(fault.into()),
            _ => {}
        }
    }
    Ok(())
}
