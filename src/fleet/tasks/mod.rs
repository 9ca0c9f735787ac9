//! Queued tasks: requests that are stored, wait for their clusters, and run there in order and at most once.
//!
//! `queue` decides, `driver` runs it, and this handle is what the API and the custom resources call. Nothing is
//! acknowledged, and no result is shown as ended, before it is stored.

mod body;
mod driver;
pub mod queue;
mod records;
mod repeat;
mod sender;
pub mod types;
mod view;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tracing::warn;

pub use driver::run;

use super::{
    Caller, Config, Metrics, Refusal, Refused, Span, Timestamp,
    types::{Role, Targets},
};
pub use crate::message::task::TaskId;
use crate::{
    message::{
        ClusterName, Reason, codec,
        content::{ContentRef, Digest},
        payload::Request,
    },
    single_flight::SingleFlight,
    store::{Store, StoreError},
};
use queue::{Queue, Spec};
use types::{Task, TaskFilter, TaskResult, TaskState};

const MAX_TTL: Duration = Duration::from_secs(365 * 86_400);
const FLUSH_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Submission {
    pub id: TaskId,
    /// As a caller of the operator API wrote them.
    pub targets: Option<Targets>,
    pub clusters: Vec<ClusterName>,
    pub request: Request,
    /// How long it waits for each cluster.
    pub ttl: Duration,
    /// How long it may take once it has started there.
    pub timeout: Duration,
}

struct State {
    queue: Queue,
    /// Who waits for the next write. `None` once the term has ended.
    flushes: Option<Vec<oneshot::Sender<Result<(), Refusal>>>>,
    watchers: HashMap<TaskId, watch::Sender<()>>,
}

pub struct Tasks {
    store: Arc<dyn Store>,
    metrics: Metrics,
    state: Mutex<State>,
    deliverer: Notify,
    writer: Notify,
    /// Cuts short the writer's pause after a failure.
    flush_wanted: Notify,
    publishing: SingleFlight<Digest, Result<ContentRef, Reason>>,
    /// Bodies become content one at a time, as each is in memory meanwhile.
    publishing_turn: Arc<tokio::sync::Mutex<()>>,
}

fn unknown(id: &TaskId) -> Refusal {
    Refused::NotFound
        .because(format!("there is no task {id}, or it has been forgotten; see `clustercontroller task list`"))
}

fn check_ttl(ttl: Duration) -> Result<(), Refusal> {
    if ttl.is_zero() || ttl > MAX_TTL {
        return Err(Refusal::invalid("a task's TTL must be above 0 and at most 365d; give one such as 1h"));
    }
    Ok(())
}

/// Answers were read with the submitter's rights, which even a later user of the same name may lack.
fn may_see(caller: &Caller, spec: &Spec) -> bool {
    caller.role == Role::Admin || (caller.name == spec.user && caller.role >= spec.role)
}

impl Tasks {
    pub async fn load(Config { store, metrics, .. }: &Config) -> Result<Self, StoreError> {
        let (stored, restored) = records::load(&**store).await?;
        let queue = Queue::new(stored, restored, Timestamp::now());
        let state = Mutex::new(State { queue, flushes: Some(Vec::new()), watchers: HashMap::new() });
        let (deliverer, writer, flush_wanted, publishing, publishing_turn) = Default::default();
        Ok(Self {
            store: store.clone(),
            metrics: metrics.clone(),
            state,
            deliverer,
            writer,
            flush_wanted,
            publishing,
            publishing_turn,
        })
    }

    /// Durable on return. An id that is known changes nothing, so a caller in doubt may submit again.
    ///
    /// Says whether the task is new. If it is not, [`Tasks::check_repeat`] tells whether it is the one that was meant.
    pub async fn submit(&self, caller: &Caller, submission: Submission) -> Result<bool, Refusal> {
        let Submission { id, targets, clusters, request, ttl, timeout } = submission;
        check_ttl(ttl)?;
        let encoded = codec::encode(&request);
        let spec = Spec {
            id: id.clone(),
            serial: 0,
            user: caller.name.clone(),
            role: caller.role,
            needs_role: caller.needs_role,
            created: Timestamp::now(),
            ttl: Span(ttl),
            timeout: Span(timeout),
            path: Task::path_of(&request.uri),
            query: Some(Task::query_of(&request.uri)),
            destination: request.destination,
            method: request.method,
            request_bytes: encoded.len(),
            clusters,
            targets_digest: targets.as_ref().map(repeat::targets_digest),
        };
        let (is_new, submitted) = {
            let queue = &mut self.state.lock().queue;
            (!queue.knows(&id), queue.submit(spec, encoded))
        };
        let forgotten = submitted.map_err(|full| Refused::Overloaded.because(full.to_string()))?;
        if forgotten > 0 {
            warn!(forgotten, "the queue is at its limit, so tasks that have ended are forgotten early");
        }
        match self.flush().await {
            // After a failed write, the task that is there may be another caller's.
            written if self.contains(&id) => Ok(is_new && written.is_ok()),
            Ok(()) => Err(Refused::Storage.because("the task could not be stored; submit it again")),
            Err(refusal) if refusal.kind != Refused::Storage => Err(refusal),
            Err(refusal) => Err(refusal.kind.because(format!("the task is not accepted: {refusal}"))),
        }
    }

    pub fn contains(&self, id: &TaskId) -> bool {
        self.read(|queue| queue.task(id).is_some())
    }

    /// Without bodies. Another user's task is refused as one that does not exist.
    pub fn outline(&self, caller: &Caller, id: &TaskId, with_results: bool) -> Result<Task, Refusal> {
        self.read(|queue| {
            if queue.is_in_doubt(id) {
                let place = self.store.place();
                let text =
                    format!("it is not yet known whether {place} holds the task {id}; ask again once it answers");
                return Err(Refused::Unavailable.because(text));
            }
            let task = queue.task(id).filter(|task| may_see(caller, &task.spec)).ok_or_else(|| unknown(id))?;
            Ok(view::task(caller, queue, task, with_results))
        })
    }

    /// Oldest first.
    pub fn listed(&self, caller: &Caller, filter: &TaskFilter) -> Vec<TaskId> {
        let TaskFilter { clusters, states, user, since, limit } = filter;
        let is_wanted = |task: &&queue::Task| {
            let is_among = |name: &ClusterName| clusters.as_ref().is_none_or(|clusters| clusters.contains(name));
            let has_result = match clusters {
                None => states.is_empty() || states.iter().any(|state| task.counts().contains_key(state)),
                Some(_) => task
                    .slots()
                    .iter()
                    .any(|(name, slot)| is_among(name) && (states.is_empty() || states.contains(&slot.state()))),
            };
            has_result
                && may_see(caller, &task.spec)
                && task.spec.created >= *since
                && user.as_ref().is_none_or(|user| *user == task.spec.user)
        };
        self.read(|queue| {
            let mut specs: Vec<_> = queue.tasks().filter(is_wanted).map(|task| &task.spec).collect();
            specs.sort_by_key(|spec| spec.serial);
            let older = limit.map_or(0, |limit| specs.len().saturating_sub(limit));
            specs[older..].iter().map(|spec| spec.id.clone()).collect()
        })
    }

    /// Each task that is `unknown` somewhere, and where.
    pub(super) fn unknown(&self) -> Vec<(TaskId, Vec<ClusterName>)> {
        self.read(|queue| {
            let tasks = queue.tasks().filter(|task| task.counts().contains_key(&TaskState::Unknown));
            let clusters = |task: &queue::Task| {
                let slots = task.slots().iter().filter(|(_, slot)| slot.state() == TaskState::Unknown);
                slots.map(|(name, _)| name.clone()).collect()
            };
            tasks.map(|task| (task.spec.id.clone(), clusters(task))).collect()
        })
    }

    /// Those of `ids` that are still kept, without bodies.
    pub fn show(&self, caller: &Caller, ids: &[TaskId], with_results: bool) -> Vec<Task> {
        self.read(|queue| {
            let tasks = ids.iter().filter_map(|id| queue.task(id)).filter(|task| may_see(caller, &task.spec));
            tasks.map(|task| view::task(caller, queue, task, with_results)).collect()
        })
    }

    /// The request as it was submitted, with its query, headers and body.
    pub async fn request(&self, id: &TaskId) -> Result<Request, Refusal> {
        Ok(records::request(&*self.store, id).await?)
    }

    /// With each answer's body, cut to `body_limit` bytes.
    pub async fn get(&self, caller: &Caller, id: &TaskId, body_limit: usize) -> Result<Task, Refusal> {
        let mut task = self.outline(caller, id, true)?;
        for result in &mut task.results {
            self.add_body(id, result, body_limit).await?;
        }
        Ok(task)
    }

    /// Gives one result of an outline its answer's body, cut to `body_limit` bytes.
    pub async fn add_body(&self, id: &TaskId, result: &mut TaskResult, body_limit: usize) -> Result<(), Refusal> {
        let body_bytes = self.read(|queue| Some(queue.task(id)?.slots().get(&result.cluster)?.body_bytes()));
        let body = match body_bytes {
            Some(1..) if result.ended.is_some() => records::answer(&*self.store, id, &result.cluster).await?,
            _ => bytes::Bytes::new(),
        };
        view::add_body(result, body, body_limit);
        Ok(())
    }

    /// Fires when a change of the task has been written. Closed if it is unknown or forgotten, or the term has ended.
    pub fn watch(&self, id: &TaskId) -> watch::Receiver<()> {
        let mut state = self.state.lock();
        if state.queue.task(id).is_none() || state.flushes.is_none() {
            return watch::channel(()).1;
        }
        state.watchers.entry(id.clone()).or_default().subscribe()
    }

    /// Ends every result that is pending.
    pub async fn cancel(&self, id: &TaskId) -> Result<(), Refusal> {
        self.state.lock().queue.cancel(id, Timestamp::now());
        self.flush_applied().await
    }

    /// Ends the result at each of `clusters` where it is pending, or with `only_waiting` where it has not been sent.
    /// Says which those are. The caller acts on that, and then calls [`Tasks::flush_applied`].
    pub fn cancel_at(&self, id: &TaskId, clusters: &[ClusterName], only_waiting: bool) -> Vec<ClusterName> {
        self.state.lock().queue.cancel_at(id, clusters, only_waiting, Timestamp::now())
    }

    /// A new attempt at each of `clusters` whose result is neither pending nor done. Says which those are.
    pub async fn retry(
        &self,
        id: &TaskId,
        clusters: &[ClusterName],
        ttl: Duration,
    ) -> Result<Vec<ClusterName>, Refusal> {
        check_ttl(ttl)?;
        let retried = self.state.lock().queue.retry(id, clusters, ttl, Timestamp::now());
        let retried = retried.map_err(|full| Refused::Overloaded.because(full.to_string()))?;
        if retried.is_empty() {
            return Ok(retried);
        }
        self.flush_applied().await.map(|()| retried)
    }

    fn read<T>(&self, look: impl FnOnce(&Queue) -> T) -> T {
        look(&self.state.lock().queue)
    }

    /// Waits for a write that holds every change so far.
    async fn flush(&self) -> Result<(), Refusal> {
        let (sender, written) = oneshot::channel();
        self.state.lock().flushes.as_mut().ok_or_else(Refusal::not_leader)?.push(sender);
        self.writer.notify_one();
        self.flush_wanted.notify_one();
        let stuck = |_| {
            let text = format!("{} does not answer, and may yet take the change; see `task list`", self.store.place());
            Refused::Unavailable.because(text)
        };
        tokio::time::timeout(FLUSH_DEADLINE, written).await.map_err(stuck)?.map_err(|_| Refusal::not_leader())?
    }

    /// For a change that stays in force when its write fails. It must not read as "not taken, send it again".
    pub async fn flush_applied(&self) -> Result<(), Refusal> {
        self.flush().await.map_err(|refusal| {
            Refused::Storage.because(format!("the change may not be saved, so look at the task again: {refusal}"))
        })
    }
}
