//! The routes of queued tasks. A user sees their own tasks, and an admin everyone's.

use std::time::Duration;

use axum::response::Response;
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    endpoint::{Call, Endpoint, json},
    pieces::json_in_pieces,
    requests,
    types::{RequestSpec, Role, Span, Targets},
};
pub use crate::fleet::tasks::{TaskId, types::*};
use crate::{
    fleet::{Caller, Fleet, Pace, Refusal, Refused, tasks::Submission},
    identity::random,
    message::{Kind, action, codec, task::Attempt},
};

/// POST takes a [`NewTask`] and GET a [`ListQuery`]. Below it: GET on `/ID` takes a [`TaskQuery`], POST on `/ID/retry`
/// takes a [`Retry`], and POST on `/ID/cancel` nothing. Each gives a [`Task`], or the list several.
pub const TASKS: &str = "/v1/tasks";

const DEFAULT_TTL: Duration = Duration::from_secs(3600);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const BRIEF_TASKS_PER_PIECE: usize = 500;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    /// Chosen by the root unless given. Submitting the same id again adds no second task.
    pub id: Option<TaskId>,
    pub targets: Targets,
    pub request: RequestSpec,
    /// How long it waits for each cluster. One hour unless given.
    pub ttl: Option<Span>,
    /// How long it may take once it has started at a cluster. 30 seconds unless given.
    pub timeout: Option<Span>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// Only at these of its clusters.
    pub targets: Option<Targets>,
    /// The task's own unless given.
    pub ttl: Option<Span>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ListQuery {
    /// Leaves `results` empty.
    brief: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct TaskQuery {
    /// Leaves `results` empty.
    brief: bool,
    /// Replies only once the task is no longer pending, or after this long: at most a minute.
    wait: Option<Span>,
}

pub fn endpoints() -> Vec<Endpoint> {
    let endpoint =
        |method, path, action, summary, handler| Endpoint::new(method, path, Role::Viewer, action, summary, handler);
    vec![
        endpoint(Method::POST, TASKS, "task.submit", "Queue a request as a task", |call| Box::pin(submit(call)))
            .body::<NewTask>()
            .gives::<Task>(),
        endpoint(Method::GET, TASKS, "task.list", "List tasks, oldest first", |call| Box::pin(list(call)))
            .query::<ListQuery>()
            .gives::<Vec<Task>>(),
        endpoint(Method::GET, "/v1/tasks/{id}", "task.get", "Show a task with its answers", |call| Box::pin(get(call)))
            .query::<TaskQuery>()
            .gives::<Task>(),
        endpoint(Method::POST, "/v1/tasks/{id}/retry", "task.retry", "Run a task again where it is not done", |call| {
            Box::pin(retry(call))
        })
        .body::<Retry>()
        .gives::<Task>(),
        endpoint(Method::POST, "/v1/tasks/{id}/cancel", "task.cancel", "End what is pending of a task", |call| {
            Box::pin(cancel(call))
        })
        .gives::<Task>(),
    ]
}

async fn submit(mut call: Call) -> Result<Response, Refusal> {
    let NewTask { id, targets, request, ttl, timeout } = call.json().await?;
    let (id, timeout) = (id.unwrap_or_else(|| TaskId::from_random(random())), Pace::new(timeout, None)?.timeout);
    // Both are tried before either refuses, so that the audit entry says what was asked, and of whom.
    let clusters = call.fleet.select(&call.caller, &targets).inspect(|names| call.audit.clusters(names));
    let (request, clusters) = (requests::build(&call, request)?, clusters?);
    let asked = (request.destination.clone(), request.method.clone(), Task::path_of(&request.uri));
    let submission =
        Submission { id: id.clone(), clusters, request, ttl: ttl.map_or(DEFAULT_TTL, |ttl| ttl.0), timeout };
    call.fleet.tasks().submit(&call.caller, submission).await?;
    let task = call.fleet.tasks().outline(&call.caller, &id, false).ok().filter(|task| {
        task.user == call.caller.name && (&task.destination, &task.method, &task.path) == (&asked.0, &asked.1, &asked.2)
    });
    let task =
        task.ok_or_else(|| Refused::Conflict.because(format!("another task has the id {id}; choose a new one")))?;
    call.audit.end(format!("queued as the task {id}"));
    Ok(json(&task))
}

async fn list(call: Call) -> Result<Response, Refusal> {
    let ListQuery { brief } = call.query()?;
    let ids = call.fleet.tasks().listed(&call.caller);
    // One task may have a result for each cluster of the fleet.
    let per_piece = if brief { BRIEF_TASKS_PER_PIECE } else { 1 };
    let Call { fleet, caller, .. } = call;
    Ok(json_in_pieces(ids, per_piece, move |ids| {
        fleet.tasks().show(&caller, ids, !brief).into_iter().map(|task| in_scope(&fleet, &caller, task)).collect()
    }))
}

async fn get(call: Call) -> Result<Response, Refusal> {
    let (TaskQuery { brief, wait }, id, tasks) = (call.query()?, id(&call)?, call.fleet.tasks());
    let (mut changes, caller) = (tasks.watch(&id), &call.caller);
    let ended = async {
        while tasks.outline(caller, &id, false).is_ok_and(|task| task.state == TaskState::Pending)
            && changes.changed().await.is_ok()
        {}
    };
    if let Some(Span(wait)) = wait {
        let _ = tokio::time::timeout(wait.min(LONGEST_WAIT), ended).await;
        call.fleet.leads()?;
    }
    let outline = tasks.outline(&call.caller, &id, false)?;
    let task = if brief { outline } else { tasks.get(&id, usize::MAX).await? };
    Ok(json(&in_scope(&call.fleet, &call.caller, task)))
}

async fn retry(mut call: Call) -> Result<Response, Refusal> {
    let Retry { targets, ttl } = call.json().await?;
    let (id, tasks) = (id(&call)?, call.fleet.tasks());
    let task = in_scope(&call.fleet, &call.caller, tasks.outline(&call.caller, &id, true)?);
    let clusters = match targets {
        Some(targets) => call.fleet.select(&call.caller, &targets)?,
        None => task.results.into_iter().map(|result| result.cluster).collect(),
    };
    let enrolled = clusters.into_iter().filter(|name| name.is_root() || call.fleet.key_of(name).is_some());
    let retried = tasks.retry(&id, &enrolled.collect::<Vec<_>>(), ttl.unwrap_or(task.ttl).0).await?;
    call.audit.clusters(&retried);
    Ok(json(&in_scope(&call.fleet, &call.caller, tasks.outline(&call.caller, &id, true)?)))
}

async fn cancel(call: Call) -> Result<Response, Refusal> {
    let (id, tasks) = (id(&call)?, call.fleet.tasks());
    tasks.outline(&call.caller, &id, false)?;
    tasks.cancel(&id).await?;
    let task = tasks.outline(&call.caller, &id, true)?;
    // Any other request is soon over, and an action may run for hours.
    if task.destination == action::DESTINATION {
        for result in task.results.iter().filter(|result| result.state == TaskState::Unknown) {
            let attempt = codec::encode(&Attempt { task: id.clone(), number: result.attempt });
            call.fleet.notice(result.cluster.clone(), Kind::BREAK_OFF, attempt, None).await;
        }
    }
    Ok(json(&in_scope(&call.fleet, &call.caller, task)))
}

pub(super) fn id(call: &Call) -> Result<TaskId, Refusal> {
    let id: TaskId = call.param("id").parse().map_err(Refusal::invalid)?;
    call.audit.detail(format!("the task {id}"));
    Ok(id)
}

/// Labels may have changed since the task was submitted.
pub(super) fn in_scope(fleet: &Fleet, caller: &Caller, mut task: Task) -> Task {
    task.results.retain(|result| fleet.sees(caller, &result.cluster));
    for error in task.results.iter_mut().filter_map(|result| result.error.as_mut()) {
        *error = fleet.redact(caller, error);
    }
    task
}
