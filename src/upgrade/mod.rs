//! A site's own upgrades: it fetches a release from the root, tries it, and keeps it or goes back.
//!
//! One process id goes through these steps, each an `exec` of the one before:
//!
//! 1. The installed binary starts the release that the site has kept, if there is one (`launch`).
//! 2. That controller fetches and checks a new release (`staging`, `trial`).
//! 3. It becomes a `supervisor`, and runs the new release as its child.
//! 4. If the trial fails, it becomes the controller again, and says why.
//!
//! Nothing on the disk names the new release as the one to run until it has passed, so after a kill or a power cut the
//! old one starts.

mod child;
mod files;
mod handover;
mod launch;
mod record;
mod staging;
mod supervisor;
mod trial;

use std::sync::Arc;

use tracing::warn;

use self::record::Site;
pub use self::{
    handover::VARIABLE as HANDOVER_VARIABLE,
    launch::{Launch, Launched, Options, Restart, began_as_this_binary, launch, report_unreadable, run_helper},
    record::check_stored,
};
use crate::{
    message::{Code, payload::NoAnswer},
    services::{
        FromRoot, Handler, Outcome, Reporter, Services,
        upgrades::{SyncUpgrade, UpgradeChanged, UpgradeOrder},
    },
};

#[derive(Clone)]
struct Upgrader(Arc<Site>);

/// Adds what the root calls, at a site that accepts upgrades.
pub async fn serve_root(launched: &Launched, source: FromRoot, services: Services) -> anyhow::Result<Services> {
    let Some(host) = launched.host() else { return Ok(services) };
    let (record, damage) = record::load(host).await;
    damage.inspect(|error| warn!(%error, "this site has forgotten which release it ran before"));
    let site = Arc::new(Site::new(host.clone(), record, source, services.clone()));
    anyhow::ensure!(
        site.inherited.is_some() || !host.is_supervised,
        "this release cannot read the record of its trial"
    );
    tokio::spawn(site.clone().run());
    Ok(services.serve::<SyncUpgrade>(Upgrader(site.clone())).report::<UpgradeChanged>(Upgrader(site)))
}

impl Handler<SyncUpgrade> for Upgrader {
    async fn handle(self, order: UpgradeOrder) -> Outcome<SyncUpgrade> {
        let overtaken = || NoAnswer::not_sent(Code::CANCELLED, "a later request has overtaken this one");
        self.0.handle_sync(order).map(Into::into).ok_or_else(overtaken)
    }
}

impl Reporter<UpgradeChanged> for Upgrader {
    async fn next(self) {
        self.0.news.due().await;
    }
}
