//! The task of one app. It stages what the root offers and, beside that, does the present work: applying, soaking,
//! going back, repairing or removing.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    app::App,
    deployer::{Fault, Inspection, Occasion},
    session::retry,
};
use crate::{
    message::app::{Drift, DriftMode},
    rollout::{Offer, Phase, Target, Work},
    services::apps::{Release, RevisionId, Uninstall},
    timer::steady_date,
};

const SOAK_INTERVAL: Duration = Duration::from_secs(1);
/// With its jitter and the time of a repair, drift lasts well under a minute.
const WATCH_INTERVAL: Duration = Duration::from_secs(20);
/// After a repair or a fault, so that the root soon hears how it ended.
const RECHECK_INTERVAL: Duration = Duration::from_secs(3);
/// How long the way back may take before the operator is told what holds it up.
const RETURN_PATIENCE: Duration = Duration::from_secs(120);

type Trial = (Offer<Target<RevisionId>>, Phase);

impl App {
    pub(super) async fn run(self: Arc<Self>) {
        tokio::join!(self.stage_offers(), self.do_work(), self.keep_deadlines());
    }

    async fn keep_deadlines(&self) {
        loop {
            let due = self.read(|record| record.installation.poll_deadline());
            let changed = self.until(|record| record.installation.poll_deadline() != due);
            if timeout(due.unwrap_or(Duration::MAX).saturating_sub(steady_date()), changed).await.is_err() {
                self.update(|record| record.installation.handle_deadline(steady_date()));
            }
        }
    }

    async fn do_work(&self) {
        let mut logged = self.report().1.status.trial;
        loop {
            let work = self.read(|record| record.installation.work());
            let trial = self.report().1.status.trial;
            self.log(logged.as_ref(), trial.as_ref());
            logged = trial;
            let working = async {
                if let Err(error) = self.save().await {
                    warn!(app = %self.name, %error, "cannot store the state of an app");
                }
                match &work {
                    Work::Idle => {}
                    Work::Apply(offer) => Box::pin(self.apply(offer)).await,
                    Work::Soak(release) => Box::pin(self.soak(release)).await,
                    Work::Return(release) => Box::pin(self.go_back(release)).await,
                    Work::Watch(_) if !self.site.deployer.needs_watching() => {}
                    Work::Watch(release) => self.watch(release).await,
                    Work::Remove(how) => Box::pin(self.remove(how)).await,
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = self.until(|record| record.installation.work() != work) => {}
                () = working => {}
            }
        }
    }

    fn log(&self, before: Option<&Trial>, after: Option<&Trial>) {
        let Some((offer, phase)) = after else { return };
        let before = before.filter(|(earlier, _)| earlier.attempt == offer.attempt).map(|(_, phase)| phase);
        let (app, revision) = (&self.name, offer.target.revision.number);
        match (before, phase) {
            _ if before == Some(phase) => {}
            (_, Phase::Applying) => info!(%app, revision, "applying a revision"),
            (_, Phase::Soaking) => {}
            (_, Phase::Passed) => info!(%app, revision, "a revision is healthy"),
            (Some(Phase::Failed { .. }), _) => info!(%app, "went back to the last healthy revision"),
            (_, Phase::Failed { error, is_returning }) => {
                warn!(%app, revision, %error, going_back = is_returning, "a revision has failed");
            }
        }
    }

    fn note_trouble(&self, cause: String) {
        self.update(|record| record.installation.handle_trouble(cause));
    }

    async fn apply(&self, offer: &Offer<Release>) {
        let release = &offer.target;
        let occasion = match self.read(|record| record.installation.healthy().map(|healthy| healthy == release)) {
            None => Occasion::Install,
            Some(true) => Occasion::Return,
            Some(false) if offer.terms.is_rollback => Occasion::Rollback,
            Some(false) => Occasion::Upgrade,
        };
        let attempt = async || {
            let session = self.open(release, true).await?;
            let applied = async {
                self.site.deployer.dry_run(&session.rendered, &session).await?;
                session.apply(occasion).await
            };
            applied.await.map_err(|fault| session.clean_fault(fault))
        };
        let outcome = retry(&attempt, |cause| self.note_trouble(cause)).await;
        self.update(|record| match outcome {
            Ok(()) => record.installation.handle_applied(steady_date()),
            Err(error) => record.installation.handle_failure(error),
        });
    }

    async fn soak(&self, release: &Release) {
        let mut checked_drift = steady_date();
        for round in 1.. {
            // A long soak need not be watched as closely as its start.
            sleep((SOAK_INTERVAL * (1 + round / 30)).min(WATCH_INTERVAL / 4)).await;
            let checks_drift = steady_date() >= checked_drift + WATCH_INTERVAL;
            let mode = if checks_drift { release.drift } else { DriftMode::Off };
            let mut found = async { self.open(release, true).await?.inspect(mode).await }.await;
            if let (Ok(found), true) = (&mut found, checks_drift) {
                checked_drift = steady_date();
                self.note_drift(std::mem::take(&mut found.drift));
            }
            let trouble = found.map_or_else(|fault| Some(fault.to_string()), |found| found.unhealthy);
            self.update(|record| record.installation.handle_health(trouble, steady_date()));
        }
    }

    /// There is nowhere further to go, so it never gives up.
    async fn go_back(&self, release: &Release) {
        loop {
            let returned = async {
                let session = self.open(release, false).await?;
                let late = || Fault::Transient(session.waiting.lock().take().unwrap_or_else(|| "it takes long".into()));
                let applied = timeout(RETURN_PATIENCE, session.apply(Occasion::Return)).await;
                applied.unwrap_or_else(|_| Err(late())).map_err(|fault| session.clean_fault(fault))
            };
            match returned.await {
                Ok(()) => return self.update(|record| record.installation.handle_returned()),
                Err(fault) => self.note_trouble(format!("going back: {fault}")),
            }
            sleep(RECHECK_INTERVAL).await;
        }
    }

    async fn watch(&self, release: &Release) {
        let (mut is_settled, mut has_failed) = (false, false);
        loop {
            let jitter = fastrand::f64().mul_add(0.5, 0.75);
            sleep(if is_settled { WATCH_INTERVAL } else { RECHECK_INTERVAL }.mul_f64(jitter)).await;
            let found = Box::pin(async { self.open(release, true).await?.inspect(release.drift).await }).await;
            let failed_before = std::mem::replace(&mut has_failed, found.is_err());
            let Inspection { unhealthy, drift } = match found {
                Ok(found) => found,
                // One fault may be a restart of the API server.
                Err(fault) => {
                    failed_before.then(|| self.note_trouble(fault.to_string()));
                    is_settled = failed_before;
                    continue;
                }
            };
            // Something that fights back is repaired at the usual pace.
            is_settled = !is_settled || drift.iter().all(|drift| !drift.repaired);
            self.update(|record| record.installation.handle_health(unhealthy, steady_date()));
            self.note_drift(drift);
        }
    }

    fn note_drift(&self, drift: Vec<Drift>) {
        for Drift { object, field, manager, .. } in drift.iter().filter(|drift| drift.repaired) {
            info!(app = %self.name, %object, field, manager, "repaired drift");
        }
        self.update(|record| {
            // What was repaired stays on show until there is more, or another revision.
            record.drift.retain(|earlier| earlier.repaired && drift.is_empty());
            record.drift.extend(drift);
        });
    }

    async fn remove(&self, how: &Uninstall) {
        let attempt = async || {
            let mut session = match self.read(|record| record.installation.applied().cloned()) {
                Some(release) => match self.open(&release, true).await {
                    Err(Fault::Final(_)) => self.empty_session(),
                    opened => opened?,
                },
                None => self.empty_session(),
            };
            (session.rendered.objects, session.rendered.user) = (Vec::new(), how.user.clone());
            let pruned = self.site.deployer.prune(&session.rendered, how.keep_objects, &session).await;
            // Even a refusal may pass, once the user has been given the right.
            pruned.map_err(|fault| Fault::Transient(session.clean(&fault.to_string())))
        };
        if retry(&attempt, |cause| self.note_trouble(cause)).await.is_ok() {
            info!(app = %self.name, kept_objects = how.keep_objects, "removed an app");
            self.update(|record| {
                record.installation.handle_removed();
                (record.owned, record.drift, record.recovered) = Default::default();
            });
        }
    }
}
