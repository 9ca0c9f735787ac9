//! The exchange with each site: the rollouts' orders go down, and its statuses come back.

use std::collections::BTreeMap;

use super::{
    Apps,
    apply::MAX_APPS,
    sites::{NO_KUBERNETES, OLDER_RELEASE},
    state::{Shared, State},
};
use crate::{
    fleet::{Dispatch, sync::Desired},
    message::{
        ClusterName, Code, Reason,
        app::{AppName, Drift},
        content::Digest,
    },
    rollout::{Order, Step, Target},
    services::Patch,
    services::apps::{
        AppChanges, AppOrders, AppReport, AppsChanged, LocateObjects, MAX_DRIFTS, ObjectsRequest, SyncApps,
    },
    text,
};

/// With the most values that each can hold, these still fit in one message.
const ORDERS_AT_ONCE: usize = 32;

impl Apps {
    pub(super) fn serve_sites(&self, dispatch: &Dispatch) {
        let shared = self.shared.clone();
        dispatch.on_report::<AppsChanged>(move |site, ()| {
            shared.state.lock().to_ask.insert(site);
            shared.changed.notify_one();
        });
        let (shared, library) = (self.shared.clone(), self.library.clone());
        dispatch.on_query::<LocateObjects, _>(move |site, mut request: ObjectsRequest| {
            let state = shared.state.lock();
            let is_given = state.has_given(&site, &request, request.objects);
            request.base = request.base.filter(|base| state.has_given(&site, &request, *base));
            let library = library.clone();
            async move {
                if !is_given {
                    return Err(Reason::new(
                        Code::FORBIDDEN,
                        format!("the root has no such revision of {} for {site}", request.app),
                    ));
                }
                let has_base = request.base.is_some();
                Ok(Patch { content: library.patch(request).await?, has_base })
            }
        });
    }
}

impl State {
    fn has_given(&self, site: &ClusterName, request: &ObjectsRequest, objects: Digest) -> bool {
        self.apps.get(&request.app).is_some_and(|app| {
            let mut revisions = app.rollout.placements().get(site).into_iter().flat_map(|it| it.revisions());
            revisions.any(|id| app.record.revision(id).is_some_and(|revision| revision.objects.digest == objects))
        })
    }

    fn handle_changes(&mut self, name: &ClusterName, AppChanges { is_whole, apps: reports, .. }: AppChanges) {
        let Self { apps, sites, .. } = self;
        let mut reports = BTreeMap::from_iter(reports);
        if is_whole {
            let placed = apps.iter().filter(|(_, app)| app.rollout.placements().contains_key(name));
            placed.for_each(|(app, _)| _ = reports.entry(app.clone()).or_default());
        }
        for (app_name, AppReport { status, drift }) in reports {
            let is_staging = status.staging.is_some();
            let is_placed = apps.get_mut(&app_name).is_some_and(|app| {
                app.drive(sites, |rollout, fleet, now| rollout.handle_status(name, status, fleet, now));
                let is_placed = app.rollout.placements().contains_key(name);
                match is_placed && !drift.is_empty() {
                    true => app.drift.insert(name.clone(), drift.into_iter().take(MAX_DRIFTS).map(clean).collect()),
                    false => app.drift.remove(name),
                };
                is_placed
            });
            let Some(site) = sites.get_mut(name) else { return };
            match is_staging && site.staging.len() < MAX_APPS {
                true => site.staging.insert(app_name.clone()),
                false => site.staging.remove(&app_name),
            };
            site.outbox.extend(is_placed.then_some(app_name));
        }
    }
}

fn clean(Drift { object, field, manager, repaired }: Drift) -> Drift {
    let line = |words: String| text::line(&words);
    Drift { object: line(object), field: field.map(line), manager: manager.map(line), repaired }
}

impl Desired<SyncApps> for Shared {
    fn reaches_imports(&self) -> bool {
        true
    }

    fn wanted(&self, name: &ClusterName) -> Option<AppOrders> {
        let State { apps, sites, sequence, .. } = &mut *self.state.lock();
        let site = sites.get_mut(name).filter(|site| site.obstacle().is_none())?;
        let mut orders = Vec::new();
        site.outbox.retain(|app_name| {
            if orders.len() == ORDERS_AT_ONCE {
                return true;
            }
            let order = apps.get(app_name).and_then(|app| {
                let release = |target: &Target<_>| {
                    Some(app.record.revision(&target.revision)?.release(target.clone(), name, &site.facts.labels))
                };
                app.rollout.order(name)?.try_map(release)
            });
            order.map(|order| orders.push((app_name.clone(), order))).is_some()
        });
        let is_dropped = |app: &&AppName| apps.get(*app).is_none_or(|app| !app.rollout.placements().contains_key(name));
        orders.extend(
            site.staging.iter().filter(is_dropped).map(|app| (app.clone(), Order { step: Step::Keep, recovery: None })),
        );
        (!orders.is_empty() || site.ask_after.is_some()).then(|| {
            *sequence += 1;
            AppOrders { sequence: (self.term, *sequence), since: site.cursor, orders }
        })
    }

    fn handle_outcome(&self, name: &ClusterName, request: AppOrders, outcome: Result<Option<AppChanges>, Reason>) {
        let mut state = self.state.lock();
        let Some(site) = state.sites.get_mut(name) else { return };
        let is_mute = outcome.as_ref().is_err_and(|reason| site.is_mute || reason.code == Code::TIMEOUT);
        let (was_heard, was_mute) = (site.is_heard(), std::mem::replace(&mut site.is_mute, is_mute));
        match outcome {
            Ok(Some(changes)) => {
                site.cursor = Some(changes.cursor);
                site.ask_after.take_if(|after| *after < request.sequence.1);
                site.staging.retain(|_| !changes.is_whole);
                state.handle_changes(name, changes);
                state.to_wake.insert(name.clone());
            }
            Err(reason) if reason.code != Code::VERSION => site.ask_after = Some(request.sequence.1),
            refused => {
                site.refusal = Some(if refused.is_ok() { NO_KUBERNETES } else { OLDER_RELEASE });
                state.review(name);
            }
        }
        if is_mute != was_mute {
            state.review(name);
        }
        drop(state);
        self.changed.notify_one();
        if !was_heard {
            self.heard.send_replace(());
        }
    }

    /// The driver hears of that from the registry.
    fn forget(&self, _: &ClusterName) {}
}
