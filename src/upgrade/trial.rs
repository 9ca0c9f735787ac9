//! A trial, as the controllers on either side of it see it: the old one begins it, the new one passes it, and the old
//! one judges it if it comes back.

use std::{
    future::pending,
    path::Path,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    child,
    files::Kept,
    handover::{Failure, Line, Trial},
    record::{Setbacks, Site},
    staging::blocking,
};
use crate::{
    binary,
    rollout::{Offer, Work},
    services::upgrades::Wanted,
};

const CHECK_TIME: Duration = Duration::from_secs(60);
/// A site that is cut off has started well once it has run for this long.
const START_TIME: Duration = Duration::from_secs(10);
/// An outage may end just as the old release returns, so a release is blamed only when that has happened twice.
const MAX_UNREACHED: u32 = 2;
/// The second try comes when the network is known to work, and need not keep the site away for as long.
const SECOND_DEADLINE: Duration = Duration::from_secs(120);
/// A power cut says nothing of a release, but one that takes its host down must not be tried for ever.
const MAX_INTERRUPTED: u32 = 3;
/// The least and the most that the old release is given to show that the network works.
const NETWORK_TIME: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

impl Site {
    pub(super) async fn run(self: Arc<Self>) {
        let host = &self.host;
        // Or a binary that is put back later, with its date, would start a release that it has since replaced.
        if host.files.kept().await.is_ok_and(|kept| kept.is_some_and(|it| it.installed != host.installed.stamp)) {
            let _ = host.files.keep_none().await.and(host.files.retain(|_| false).await);
            info!("the binary that has been installed on this host replaces the release from the root");
        }
        tokio::join!(self.stage_offers(), self.work(), self.speak_to_supervisor(), self.confirm_start());
    }

    /// From here on the root can mend the site, so the installed binary need not.
    async fn confirm_start(&self) {
        let _ = timeout(START_TIME, self.source.uplink.status.clone().wait_for(Result::is_ok)).await;
        let _ = self.host.files.clear_starts().await.inspect_err(|error| warn!(%error, "cannot note a good start"));
    }

    fn is_on_trial(&self) -> bool {
        self.host.is_supervised && !self.has_passed.load(Ordering::Relaxed)
    }

    async fn speak_to_supervisor(&self) {
        while self.is_on_trial() {
            let link = self.source.uplink.status.borrow().clone().err();
            let trouble = self.read(|record| record.installation.status().trouble);
            Line::Alive(link.or(trouble).unwrap_or_else(|| "it has a link, and the root does not answer".into()))
                .tell();
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Each step ends by itself, or when the root has started something else. No write is ever broken off.
    async fn work(&self) {
        let mut has_worked = false;
        loop {
            let (work, is_on_trial) = (self.read(|record| record.installation.work()), self.is_on_trial());
            match &work {
                Work::Apply(offer) => {
                    let is_inherited = self.inherited == Some(offer.attempt);
                    let is_running = self.host.digest(&offer.target) == Some(self.host.running);
                    match (if is_on_trial { is_inherited } else { is_running }, is_inherited) {
                        (true, _) => self.pass(offer).await,
                        (false, true) => self.judge(offer).await,
                        (false, false) => self.begin(offer).await,
                    }
                }
                // The supervisor brings back the release that is kept.
                _ if is_on_trial => {
                    let _ = self.save().await;
                    return self.restart(None).await;
                }
                Work::Return(_) => self.update(|record| {
                    record.installation.handle_applying();
                    record.installation.handle_returned();
                }),
                _ => {
                    let settled = async {
                        if has_worked {
                            self.save().await?;
                        }
                        self.host.files.drop_essentials().await
                    };
                    let _ = settled.await.inspect_err(|error| warn!(%error, "cannot store how the upgrade has ended"));
                    self.until(|record| record.installation.work() != work).await;
                }
            }
            has_worked = true;
        }
    }

    /// `None` if the root has started another attempt first.
    async fn unless_replaced<T>(&self, offer: &Offer<Wanted>, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.until(|record| !record.is_trying(offer)) => None,
            done = wait => Some(done),
        }
    }

    fn note(&self, doing: &str) {
        self.update(|record| record.installation.handle_trouble(doing.to_owned()));
    }

    fn fail(&self, offer: &Offer<Wanted>, error: String) {
        warn!(release = offer.target.revision.release().map(|id| id.to_string()), %error, "an upgrade has failed");
        self.update(|record| {
            if record.is_trying(offer) {
                record.installation.handle_failure(error);
                record.setbacks = None;
            }
        });
    }

    async fn restart(&self, trial: Option<Trial>) {
        self.host.restart.send_replace(Some(trial));
        pending().await
    }

    /// Ends once the root has got an answer of this process, and has sent it a request since this call.
    async fn round_trip(&self) {
        let mut syncs = self.syncs.subscribe();
        loop {
            self.news.announce();
            if syncs.changed().await.is_ok() && *syncs.borrow_and_update() {
                return;
            }
        }
    }

    /// A restart that neither release would survive is found out here, while the site is still online.
    async fn check(&self, offer: &Offer<Wanted>) -> Result<Trial, String> {
        let (host, terms) = (&self.host, offer.terms);
        let digest = host.digest(&offer.target).ok_or("this site no longer has that release")?;
        let (program, limit) = (host.program(digest), terms.deadline.clamp(NETWORK_TIME.0, CHECK_TIME));
        let path = program.clone();
        if blocking(move || binary::digest_of(&path).ok()).await? != Some(digest) {
            return Err(format!("{} has been changed or deleted; restart the controller", program.display()));
        }
        let unchanged = |which: &str, cause: String| format!("nothing was changed, as {which}: it {cause}");
        let new = child::check(&host.installed, &program, limit).await;
        let new = new.map_err(|cause| unchanged("the new binary cannot start here", cause))?;
        let own = child::check(&host.installed, Path::new(binary::OWN_FILE), limit).await;
        let own = own.map_err(|cause| unchanged("the present controller could not start again", cause))?;
        if let Some(place) = new.iter().find(|place| !own.contains(place)) {
            return Err(unchanged("the new binary would lose stored state", format!("cannot read {place}")));
        }
        let is_second = |it: &Setbacks| it.rollout == offer.attempt.rollout && it.unreached > 0;
        let deadline = match self.read(|record| record.setbacks.as_ref().is_some_and(is_second)) {
            true => terms.deadline.min(SECOND_DEADLINE),
            false => terms.deadline,
        };
        Ok(Trial { program, digest, data_dir: host.files.data_dir.clone(), deadline, soak: terms.soak })
    }

    async fn begin(&self, offer: &Offer<Wanted>) {
        self.note("checking the new binary");
        let trial = match self.unless_replaced(offer, self.check(offer)).await {
            Some(Ok(trial)) => trial,
            Some(Err(error)) => return self.fail(offer, error),
            None => return,
        };
        self.note("waiting for a queued task to end");
        let _no_tasks = match self.unless_replaced(offer, timeout(trial.deadline, self.services.hold_tasks())).await {
            Some(Ok(held)) => held,
            // By now the window may have closed, so the root must give its go-ahead again.
            Some(Err(_)) => return self.update(|record| record.installation.withdraw()),
            None => return,
        };
        self.note("restarting");
        self.update(|record| record.installation.handle_applying());
        let stored = async {
            self.save().await?;
            // The copies of an earlier trial, which is still under way, are from the release that works.
            if self.is_on_trial() { Ok(()) } else { self.host.files.copy_essentials().await }
        };
        if let Err(error) = stored.await {
            return self.fail(offer, format!("nothing was changed: {error}"));
        }
        if self.read(|record| record.is_trying(offer)) {
            info!(binary = %trial.digest, "restarting, to try another release");
            self.restart(Some(trial)).await;
        }
    }

    async fn pass(&self, offer: &Offer<Wanted>) {
        let (host, is_on_trial) = (&self.host, self.is_on_trial());
        let soaking = async {
            self.update(|record| record.installation.handle_applying());
            self.round_trip().await;
            is_on_trial.then(|| Line::Reached.tell());
            self.update(|record| _ = record.installation.begin_soak());
            sleep(offer.terms.soak).await;
            self.round_trip().await;
        };
        if self.unless_replaced(offer, soaking).await.is_none() {
            return;
        }
        let signature = offer.target.build.as_ref().and_then(|build| build.signature.clone());
        let (installed, release) = (host.installed.stamp, offer.target.revision.release());
        if let Err(error) = host.files.keep(&Kept { installed, binary: host.running, release, signature }).await {
            return self.fail(offer, format!("the new binary works, and cannot be kept: {error}"));
        }
        self.has_passed.store(true, Ordering::Relaxed);
        is_on_trial.then(|| Line::Kept.tell());
        self.update(|record| {
            let before = record.installation.healthy().filter(|it| **it != offer.target).cloned();
            (record.previous, record.setbacks) = (before.or(record.previous.take()), None);
            record.installation.handle_passed(offer);
        });
        info!(binary = %host.running, "this release has passed its trial, and is kept");
    }

    /// The trial of `offer` has ended, and this is the release from before it.
    async fn judge(&self, offer: &Offer<Wanted>) {
        let (interrupted, unreached, cause) = match self.host.failure.clone() {
            Some(Failure::Broken(cause)) => {
                return self.fail(offer, format!("the new binary {cause}; the old one is back"));
            }
            None => (1, 0, "the trial was cut short by a stop of the controller or its host".to_owned()),
            Some(Failure::Unreached(cause)) => {
                self.note("back on the old binary");
                let limit = offer.terms.deadline.clamp(NETWORK_TIME.0, NETWORK_TIME.1);
                match self.unless_replaced(offer, timeout(limit, self.round_trip())).await {
                    Some(Ok(())) => (0, 1, format!("the new binary {cause}")),
                    Some(Err(_)) => (0, 0, "the network was down during the trial".to_owned()),
                    None => return,
                }
            }
        };
        let rollout = offer.attempt.rollout;
        let earlier = self.read(|record| {
            record.setbacks.as_ref().filter(|it| it.rollout == rollout).map(|it| (it.interrupted, it.unreached))
        });
        let (interrupted, unreached) =
            (earlier.map_or(0, |it| it.0) + interrupted, earlier.map_or(0, |it| it.1) + unreached);
        if unreached >= MAX_UNREACHED {
            return self.fail(offer, format!("in two trials {cause}; the old one reaches it, and is back"));
        }
        if interrupted >= MAX_INTERRUPTED {
            return self.fail(offer, format!("{interrupted} times {cause}; the old binary is back"));
        }
        warn!(%cause, "back on the old release, until the root has the new one tried again");
        self.update(|record| {
            record.setbacks = Some(Setbacks { rollout, interrupted, unreached, last: cause });
            record.installation.withdraw();
        });
    }
}
