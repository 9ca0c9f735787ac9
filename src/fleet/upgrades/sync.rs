//! The exchange with each site: the order of its upgrade goes down, and its status comes back.

use super::{
    Upgrades,
    state::{Shared, State},
};
use crate::{
    fleet::{Dispatch, sync::Desired},
    message::{ClusterName, Code, Reason, content::Digest},
    rollout::{Order, Step, Target},
    services::upgrades::{
        BuildRequest, LocateBuild, Revision, SyncUpgrade, UpgradeChanged, UpgradeOrder, UpgradeReport, Wanted,
    },
    text,
};

impl Upgrades {
    pub(super) fn serve_sites(&self, dispatch: &Dispatch) {
        let shared = self.shared.clone();
        dispatch.on_report::<UpgradeChanged>(move |site, ()| {
            shared.state.lock().to_ask.insert(site);
            shared.changed.notify_one();
        });
        let (shared, origin, store) = (self.shared.clone(), self.origin.clone(), self.writer.store().clone());
        dispatch.on_query::<LocateBuild, _>(move |site, BuildRequest { build, base }| {
            let state = shared.state.lock();
            let is_offered = state.has_offered(&site, build);
            let base = base.filter(|base| state.has_binary(*base));
            let (origin, store) = (origin.clone(), store.clone());
            async move {
                if !is_offered {
                    return Err(Reason::new(Code::FORBIDDEN, format!("the root has offered {site} no such release")));
                }
                super::library::publish(&origin, store, BuildRequest { build, base }).await
            }
        });
    }
}

impl State {
    fn has_offered(&self, site: &ClusterName, build: Digest) -> bool {
        let placement = self.owner(site).and_then(|upgrade| upgrade.rollout.placements().get(site));
        let mut releases =
            placement.into_iter().flat_map(|it| it.revisions()).filter_map(|revision| revision.release());
        releases.any(|id| self.world.releases.get(&id).is_some_and(|release| release.has(build)))
    }

    /// Whether a difference can be made from it.
    pub(super) fn has_binary(&self, binary: Digest) -> bool {
        crate::binary::own().is_some_and(|own| own.digest == binary)
            || self.world.releases.values().any(|release| release.has(binary))
    }

    fn order(&self, name: &ClusterName) -> Option<Order<Wanted, ()>> {
        let site = self.world.sites.get(name)?;
        let architecture = site.standing.architecture().ok()??;
        let wanted = |&Target { revision, .. }: &Target<Revision>| {
            let release = revision.release().and_then(|id| self.world.releases.get(&id));
            Some(Wanted { revision, build: release.and_then(|release| release.build_for(architecture)).cloned() })
        };
        match self.owner(name) {
            Some(upgrade) => upgrade.rollout.order(name)?.try_map(wanted),
            None => site.is_staging.then_some(Order { step: Step::Keep, recovery: None }),
        }
    }
}

impl Desired<SyncUpgrade> for Shared {
    fn wanted(&self, name: &ClusterName) -> Option<UpgradeOrder> {
        let state = &mut *self.state.lock();
        let site = state.world.sites.get(name).filter(|site| site.standing.architecture().is_ok())?;
        let (order, heard) = (state.order(name), site.run);
        (order.is_some() || site.ask_after.is_some()).then(|| {
            state.sequence += 1;
            UpgradeOrder { sequence: (self.term, state.sequence), heard, order }
        })
    }

    fn handle_outcome(&self, name: &ClusterName, request: UpgradeOrder, outcome: Result<UpgradeReport, Reason>) {
        let state = &mut *self.state.lock();
        let Some(site) = state.world.sites.get_mut(name) else { return };
        let was_mute = site.is_mute;
        site.is_mute = outcome.as_ref().is_err_and(|it| was_mute || [Code::TIMEOUT, Code::VERSION].contains(&it.code));
        match outcome {
            Ok(UpgradeReport { run, status, setback }) => {
                site.ask_after.take_if(|after| *after < request.sequence.1);
                (site.run, site.is_staging) = (Some(run), status.staging.is_some());
                site.setback = setback.as_deref().map(text::line);
                state.handle_status(name, &status);
                state.to_wake.insert(name.clone());
            }
            Err(_) => {
                site.ask_after = Some(request.sequence.1);
                if site.is_mute != was_mute {
                    state.review(name);
                }
            }
        }
        self.changed.notify_one();
    }

    /// The driver hears of that from the registry.
    fn forget(&self, _: &ClusterName) {}
}
