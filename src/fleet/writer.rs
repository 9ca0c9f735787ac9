//! Carries changes to the store, many to one write, and publishes the trust bundle once its serial is saved.
//!
//! A failed batch is tried again as it is, and newer changes wait in the state, so an outage costs no memory.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use tokio::sync::{Mutex, Notify, watch};

use super::{Fleet, Refusal, Refused, Timestamp};
use crate::{
    identity::{TrustBundle, unix_now},
    store::Batch,
};

/// How long a change that nobody waits for may stay unsaved.
const LAZY_DELAY: Duration = Duration::from_secs(1);
const LAST_WRITE_DEADLINE: Duration = Duration::from_secs(3);
const COMMIT_DEADLINE: Duration = Duration::from_secs(20);

pub struct Writer {
    /// The number of the latest commit that was asked for.
    asked: AtomicU64,
    /// The latest commit that a write covered, and how that write went.
    done: watch::Sender<(u64, Result<(), Refusal>)>,
    wake: Notify,
    /// What the last write failed to save. The lock makes writers take turns.
    unsaved: Mutex<Batch>,
}

impl Default for Writer {
    fn default() -> Self {
        let done = watch::Sender::new((0, Ok(())));
        Self { asked: AtomicU64::new(0), done, wake: Notify::new(), unsaved: Mutex::default() }
    }
}

impl Writer {
    /// Asks for a write now, without waiting for it.
    pub fn hurry(&self) {
        self.wake.notify_one();
    }
}

impl Fleet {
    /// Waits until every urgent change so far is durable, and any trust bundle that follows from it is out.
    pub async fn commit(&self) -> Result<(), Refusal> {
        let writer = &self.0.writer;
        let ticket = writer.asked.fetch_add(1, Ordering::Relaxed) + 1;
        writer.hurry();
        let mut done = writer.done.subscribe();
        let written = async { done.wait_for(|(covered, _)| *covered >= ticket).await.map(|done| done.1.clone()) };
        // Not `NotLeader`, which tells a client that nothing was done and that it may simply ask again.
        let unsure = || {
            let text =
                "this root stopped leading before it had saved the change; see whether it was made, then try again";
            Refused::Unavailable.because(text)
        };
        tokio::select! {
            biased;
            Ok(result) = written => result.map_err(|it| if it.kind == Refused::NotLeader { unsure() } else { it }),
            () = self.ended() => Err(unsure()),
            () = tokio::time::sleep(COMMIT_DEADLINE) => {
                Err(Refused::Storage.because(format!("{} does not answer; check it", self.store().place())))
            }
        }
    }

    /// As `commit`, for a change that stays in force when the write fails.
    pub(super) async fn commit_applied(&self) -> Result<(), Refusal> {
        self.commit().await.map_err(|refusal| match refusal.kind {
            Refused::Storage => refusal
                .kind
                .because(format!("the change is not saved, and is lost if the root stops before it can be: {refusal}")),
            _ => refusal,
        })
    }

    pub(super) async fn first_write(&self) {
        // A root whose disk is full still serves the clusters that it has.
        let _ = self.write().await;
    }

    pub(super) async fn keep_writing(self) {
        loop {
            let _ = tokio::time::timeout(LAZY_DELAY, self.0.writer.wake.notified()).await;
            if self.write().await.is_ok() && self.0.state.lock().has_backlog() {
                self.0.writer.hurry();
            }
        }
    }

    pub(super) async fn last_write(&self) {
        let all = async { while self.write().await.is_ok() && self.0.state.lock().has_backlog() {} };
        let _ = tokio::time::timeout(LAST_WRITE_DEADLINE, all).await;
    }

    async fn write(&self) -> Result<(), Refusal> {
        let writer = &self.0.writer;
        let mut unsaved = writer.unsaved.lock().await;
        let mut result = self.save(&mut unsaved).await;
        let ticket = writer.asked.load(Ordering::Relaxed);
        let bundle = self.change(|state| {
            if result.is_ok() {
                state.drain(&mut unsaved);
            }
            state.take_bundle(Timestamp::now(), &mut unsaved)
        });
        if result.is_ok() {
            result = self.save(&mut unsaved).await;
        }
        // Also after a failure: a full disk must not keep a removed cluster in the fleet.
        if let Some(bundle) = bundle {
            self.publish(bundle);
        }
        match (writer.done.send_replace((ticket, result.clone())).1, &result) {
            (Ok(()), Err(error)) if error.kind == Refused::Storage => {
                tracing::warn!(%error, "cannot save the registry; enrolments and changes are refused until it can be");
            }
            (Err(error), Ok(())) if error.kind == Refused::Storage => tracing::info!("the registry is saved again"),
            _ => {}
        }
        result
    }

    /// Empties `batch` if it is written.
    async fn save(&self, batch: &mut Batch) -> Result<(), Refusal> {
        self.leads()?;
        if !batch.is_empty() {
            let written = self.store().write(batch.clone()).await;
            written.inspect_err(|_| _ = self.0.config.metrics.failed_writes.inc())?;
            *batch = Batch::default();
        }
        Ok(())
    }

    fn publish(&self, lists: TrustBundle) {
        if self.leads().is_err() {
            return self.0.state.lock().restate();
        }
        let keys = &self.0.config.keys;
        let authority = keys.authority();
        let bundle = TrustBundle { authorities: authority.lineage().to_vec(), retired: keys.info().retired, ..lists };
        if let Err(error) = keys.member().trust().install_bundle(authority.sign_bundle(&bundle)) {
            tracing::error!(%error, "the root does not accept its own statement");
        }
        self.publish_time();
    }

    pub(super) fn publish_time(&self) {
        let keys = &self.0.config.keys;
        let trust = keys.member().trust().clone();
        trust.install_own_time(keys.authority().sign_time(trust.serial(), unix_now(), None));
    }
}
