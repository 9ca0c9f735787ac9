//! Saves the changes of the root's parts, many in one atomic write.
//!
//! A failed batch is retried as it is, while newer changes wait in their parts, so an outage costs no extra memory.

mod table;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Mutex, Notify, watch};

pub use self::table::{Changes, Table};
use super::{Refusal, Refused, Term};
use crate::store::{Batch, Store};

/// How long a change that nobody waits for may stay unsaved.
const LAZY_DELAY: Duration = Duration::from_secs(1);
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);
const COMMIT_DEADLINE: Duration = Duration::from_secs(20);

/// A part whose state the writer saves.
pub trait Persistent: Sync {
    /// Called before each write. All that one call hands over is written atomically.
    fn take_changes(&self, changes: &mut Changes);
}

#[derive(Clone)]
pub struct Writer(Arc<Shared>);

struct Shared {
    term: Term,
    store: Arc<dyn Store>,
    failed_writes: Counter,
    /// The number of the latest commit that was requested.
    requested: AtomicU64,
    /// The latest commit that a write covered, and that write's result.
    done: watch::Sender<(u64, Result<(), Refusal>)>,
    wake: Notify,
    /// What the last write failed to save. Its lock only keeps the final flush from overlapping a write of `run`.
    unsaved: Mutex<Batch>,
}

impl Writer {
    pub(super) fn new(term: Term, store: Arc<dyn Store>, failed_writes: Counter) -> Self {
        let ((requested, wake, unsaved), done) = (Default::default(), watch::Sender::new((0, Ok(()))));
        Self(Arc::new(Shared { term, store, failed_writes, requested, done, wake, unsaved }))
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }

    /// Starts a write now, without waiting for it.
    pub fn wake(&self) {
        self.0.wake.notify_one();
    }

    /// Waits until every urgent change so far is durable, and any trust bundle that follows from it is published.
    pub async fn commit(&self) -> Result<(), Refusal> {
        let ticket = self.0.requested.fetch_add(1, Ordering::Relaxed) + 1;
        self.wake();
        let mut done = self.0.done.subscribe();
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
            () = self.0.term.ended() => Err(unsure()),
            () = tokio::time::sleep(COMMIT_DEADLINE) => {
                Err(Refused::Storage.because(format!("{} does not answer; check it", self.store().place())))
            }
        }
    }

    /// As `commit`, for a change that stays in force when the write fails. Act on the change first, as the wait is
    /// dropped if the caller hangs up.
    pub async fn commit_applied(&self) -> Result<(), Refusal> {
        self.commit().await.map_err(|refusal| match refusal.kind {
            Refused::Storage => refusal
                .kind
                .because(format!("the change is not saved, and is lost if the root stops before it can be: {refusal}")),
            _ => refusal,
        })
    }

    pub(super) async fn run(&self, parts: &[&dyn Persistent]) {
        loop {
            let _ = tokio::time::timeout(LAZY_DELAY, self.0.wake.notified()).await;
            while self.write(parts).await {}
        }
    }

    /// Saves what is left at the end of a term.
    pub(super) async fn flush(&self, parts: &[&dyn Persistent]) {
        let _ = tokio::time::timeout(FLUSH_DEADLINE, async { while self.write(parts).await {} }).await;
    }

    /// Writes one batch. Returns true if that succeeded and more changes are waiting.
    pub(super) async fn write(&self, parts: &[&dyn Persistent]) -> bool {
        let mut unsaved = self.0.unsaved.lock().await;
        let mut result = self.save(&mut unsaved).await;
        let ticket = self.0.requested.load(Ordering::Relaxed);
        let mut changes = Changes { store_works: result.is_ok(), ..Changes::default() };
        parts.iter().for_each(|part| part.take_changes(&mut changes));
        let Changes { records, after_write, has_more, .. } = changes;
        records.into_iter().for_each(|encode| encode(&mut unsaved));
        if result.is_ok() {
            result = self.save(&mut unsaved).await;
        }
        after_write.into_iter().for_each(|action| action());
        let (_, earlier) = self.0.done.send_replace((ticket, result.clone()));
        drop(unsaved);
        match (earlier, &result) {
            (Ok(()), Err(error)) if error.kind == Refused::Storage => {
                tracing::warn!(%error, "cannot save the registry; enrolments and changes are refused until it can be");
            }
            (Err(error), Ok(())) if error.kind == Refused::Storage => tracing::info!("the registry is saved again"),
            _ => {}
        }
        result.is_ok() && has_more
    }

    /// Empties `batch` if it is written.
    async fn save(&self, batch: &mut Batch) -> Result<(), Refusal> {
        self.0.term.leads()?;
        if !batch.is_empty() {
            self.store().write(batch.clone()).await.inspect_err(|_| _ = self.0.failed_writes.inc())?;
            *batch = Batch::default();
        }
        Ok(())
    }
}
