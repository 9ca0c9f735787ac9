//! Drives the journal: the disk, the clock, and the request itself.
//!
//! An attempt runs in a task of its own that holds the journal's lock, so it outlives the link that brought it, and
//! the next order waits for it. It ends early only once the root has given it up, and says so or sends an order for
//! another attempt.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, warn};

use super::journal::{Decision, Journal, Pages};
use crate::{
    identity::random,
    message::{
        Code, Reason,
        payload::{NoAnswer, Request},
        task::{Attempt, Ending, Kept, MAX_KEPT_ANSWER_BYTES, Order, Reply, Terms},
    },
    pipe::read_kept,
    shim::Shim,
    store::{SiteStore, StoreError},
};

/// A late copy of an old order is cancelled well within this, and so never ends the attempt that is running.
const YIELD_AFTER: Duration = Duration::from_secs(10);
const STOP_GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct State {
    /// Absent until it has been read. A damaged one is read again for each order, so mending it needs no restart.
    journal: Option<Journal>,
    /// The last fault that was logged, which the root's retries would otherwise repeat for ever.
    fault: Option<String>,
}

#[derive(Clone)]
pub struct Runner {
    shim: Shim,
    store: SiteStore,
    state: Arc<Mutex<State>>,
    /// The last attempt to start, and what ends it.
    latest: Arc<parking_lot::Mutex<Option<(Attempt, CancellationToken)>>>,
}

impl Runner {
    /// Reads the journal in the background, so that damage shows in the log at the start and not with the first task.
    pub fn start(shim: Shim, store: SiteStore) -> Self {
        let runner = Self { shim, store, state: Arc::default(), latest: Arc::default() };
        let checker = runner.clone();
        tokio::spawn(async move { drop(checker.open(&mut *checker.state.lock().await).await) });
        runner
    }

    pub async fn hold(&self) -> impl Send + use<> {
        self.state.clone().lock_owned().await
    }

    pub async fn wind_down(&self) {
        if tokio::time::timeout(STOP_GRACE, self.state.lock()).await.is_err() {
            warn!("a queued task is still running, so its result will be unknown");
        }
    }

    async fn open<'a>(&self, state: &'a mut State) -> Result<&'a mut Journal, Reason> {
        let journal = match state.journal.take() {
            Some(journal) => journal,
            None => {
                let pages = self.store.load::<Pages>().await.map_err(|error| refusal(&mut state.fault, &error))?;
                Journal::new(pages.unwrap_or_default(), u64::from_le_bytes(random()))
            }
        };
        Ok(state.journal.insert(journal))
    }

    /// Ends `attempt`, if it is the one that runs.
    pub fn abort(&self, attempt: &Attempt) {
        self.latest.lock().as_ref().filter(|(latest, _)| latest == attempt).inspect(|(_, given_up)| given_up.cancel());
    }

    async fn turn(&self, order: &Order) -> OwnedMutexGuard<State> {
        let (Order::Ask(attempt) | Order::Run(attempt, ..)) = order;
        let other = self.latest.lock().clone().filter(|(latest, _)| latest != attempt);
        let mut lock = std::pin::pin!(self.state.clone().lock_owned());
        if let Ok(state) = tokio::time::timeout(YIELD_AFTER, &mut lock).await {
            return state;
        }
        other.inspect(|(_, given_up)| given_up.cancel());
        lock.await
    }

    pub async fn respond(&self, order: Order) -> Result<Reply, NoAnswer> {
        let mut state = self.turn(&order).await;
        let journal = self.open(&mut state).await.map_err(NoAnswer::not_run)?;
        let (attempt, terms, request) = match (journal.handle_order(&order, Instant::now()), order) {
            (Decision::Reply(reply), _) => return Ok(reply),
            (Decision::Start, Order::Run(attempt, terms, request)) => (attempt, terms, request),
            // Under the lock nothing else is running.
            _ => return Ok(Reply::AskAgain),
        };
        debug!(task = %attempt.task, attempt = attempt.number, "running a task");
        let (runner, given_up) = (self.clone(), CancellationToken::new());
        *self.latest.lock() = Some((attempt, given_up.clone()));
        let work = tokio::spawn(async move { runner.run(&mut state, terms, request, given_up).await });
        work.await.map_err(|_| NoAnswer::unknown(Code::SHUTDOWN, "the site's controller stopped while the task ran"))
    }

    async fn run(&self, state: &mut State, terms: Terms, request: Request, given_up: CancellationToken) -> Reply {
        let State { journal: Some(journal), fault } = state else { return Reply::AskAgain };
        if let Err(error) = self.store.save(journal.pages()).await {
            return journal.handle_declined(refusal(fault, &error));
        }
        *fault = None;
        let ending = given_up.run_until_cancelled(self.call(terms, request)).await.unwrap_or_else(|| {
            let why = NoAnswer::unknown(Code::CANCELLED, "the site broke it off, as the root had given it up");
            Ending { result: Err(why), millis: 0 }
        });
        let reply = journal.handle_ended(ending);
        if let Err(error) = self.store.save(journal.pages()).await {
            warn!(%error, "a task's result is only in memory until the root has it");
        }
        reply
    }

    async fn call(&self, terms: Terms, request: Request) -> Ending {
        let (started, timeout) = (Instant::now(), Duration::from_millis(terms.timeout_millis));
        let limit = terms.keep_bytes.min(MAX_KEPT_ANSWER_BYTES as u64) as usize;
        let call = async {
            let (answer, stream) = self.shim.call(request).await?;
            let mut kept = Kept { code: answer.code, body: answer.body, truncated: false };
            read_kept(&mut kept, stream, limit).await.map_err(NoAnswer::maybe_run)?;
            Ok(kept)
        };
        let result = tokio::time::timeout(timeout, Box::pin(call)).await.unwrap_or_else(|_| {
            let timeout = humantime::format_duration(timeout);
            Err(NoAnswer::unknown(Code::TIMEOUT, format!("no answer within {timeout}; give a longer --timeout")))
        });
        Ending { result, millis: started.elapsed().as_millis() as u64 }
    }
}

fn refusal(logged: &mut Option<String>, error: &StoreError) -> Reason {
    let fault = error.to_string();
    if logged.replace(fault.clone()).as_ref() != Some(&fault) {
        error!(%error, "refusing queued tasks");
    }
    Reason::new(Code::STORAGE, format!("the site cannot journal tasks: {fault}"))
}
