//! The routes of queued tasks. A user sees their own tasks, and an admin everyone's.

use std::{collections::BTreeMap, time::Duration};

use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    batched::json_array,
    extract::{ApiCall, Json, LongQuery, Param, Query, words},
    requests,
    response::json,
    types::{RequestSpec, Span, Targets, Timestamp},
};
pub use crate::fleet::tasks::{TaskId, types::*};
use crate::{
    fleet::{Caller, Fleet, Pace, Refusal, Refused, tasks::Submission},
    identity::random,
    message::{ClusterName, action, task::Attempt},
    services::AbortTask,
};

/// POST takes a [`NewTask`] and GET a [`ListQuery`]. Below it: GET on `/ID` takes a [`TaskQuery`], POST on `/ID/retry`
/// takes a [`Retry`], and POST on `/ID/cancel` a [`Cancel`]. Each gives a [`Task`], or the list several.
pub const TASKS: &str = "/v1/tasks";

const DEFAULT_TTL: Duration = Duration::from_secs(3600);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const BRIEF_TASKS_PER_BATCH: usize = 500;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    /// Chosen by the root unless given. The same submission again adds no second task, and one that differs gets 409.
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

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Cancel {
    /// Only at these of its clusters.
    pub targets: Option<Targets>,
    /// Only where it has not been sent, so that whatever is running goes on.
    pub only_waiting: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ListQuery {
    /// Only the tasks for one of these clusters: exact names, globs and `/regular expressions/`, with commas between.
    clusters: Option<String>,
    /// The same, by a Kubernetes label selector.
    labels: Option<String>,
    /// The same, for every cluster but the root.
    all: bool,
    /// Only those with a result in one of these states, at those clusters. With commas between.
    state: Option<String>,
    /// Only those that this user submitted.
    user: Option<String>,
    /// Only those of this last stretch of time.
    since: Option<Span>,
    /// Only the latest so many.
    limit: Option<usize>,
    /// Leaves `results` empty.
    brief: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TaskQuery {
    /// Leaves `results` empty.
    brief: bool,
    /// Replies only once the task is no longer pending, or after this long: at most a minute.
    wait: Option<Span>,
}

pub(super) async fn submit(mut call: ApiCall, Json(new): Json<NewTask>) -> Result<Response, Refusal> {
    let NewTask { id, targets, request, ttl, timeout } = new;
    // Both are tried before either refuses, so that the audit entry says what was asked, and of whom.
    let (request, selected) = (requests::build(&mut call, request), call.select(&targets));
    let (id, tasks) = (id.unwrap_or_else(|| TaskId::from_random(random())), &call.fleet.tasks);
    let submission = Submission {
        id: id.clone(),
        targets: Some(targets),
        clusters: selected.clone().unwrap_or_default(),
        request: request?,
        ttl: ttl.map_or(DEFAULT_TTL, |ttl| ttl.0),
        timeout: Pace::new(timeout, None)?.timeout,
    };
    // A repeat holds even if its targets no longer select anything.
    let is_new = !tasks.contains(&id) && {
        selected?;
        tasks.submit(&call.caller, submission.clone()).await?
    };
    if is_new {
        call.audit.end(format!("queued as the task {id}"));
    } else {
        tasks.check_repeat(&call.caller, &submission).await?;
        call.audit.clusters(&names(&tasks.outline(&call.caller, &id, true)?.results));
        call.audit.end(format!("already queued as the task {id}"));
    }
    Ok(json(&tasks.outline(&call.caller, &id, false)?))
}

pub(super) async fn list(call: ApiCall, LongQuery(long, query): LongQuery<ListQuery>) -> Result<Response, Refusal> {
    let ListQuery { clusters, labels, all, state, user, since, limit, brief } = query;
    let targets = long.or(clusters, labels, all);
    let clusters =
        (targets != Targets::default()).then(|| call.select(&targets)).transpose()?.map(FromIterator::from_iter);
    let states = words(state.as_deref(), &TaskState::NAMES)?
        .into_iter()
        .filter_map(|name| serde_json::from_value(name.into()).ok())
        .collect();
    let since =
        since.map(|Span(span)| Timestamp::from_unix(Timestamp::now().unix().saturating_sub(span))).unwrap_or_default();
    let ids = call.fleet.tasks.listed(&call.caller, &TaskFilter { clusters, states, user, since, limit });
    // One task may have a result for each cluster of the fleet.
    let per_batch = if brief { BRIEF_TASKS_PER_BATCH } else { 1 };
    let ApiCall { fleet, caller, .. } = call;
    Ok(json_array(ids, per_batch, move |ids| {
        fleet.tasks.show(&caller, ids, !brief).into_iter().map(|task| in_scope(&fleet, &caller, task)).collect()
    }))
}

pub(super) async fn get(
    call: ApiCall,
    Param(id): Param<String>,
    Query(query): Query<TaskQuery>,
) -> Result<Response, Refusal> {
    let (TaskQuery { brief, wait }, id, tasks) = (query, parse_id(&call, &id)?, &call.fleet.tasks);
    let (mut changes, caller) = (tasks.watch(&id), &call.caller);
    let ended = async {
        while tasks.outline(caller, &id, false).is_ok_and(|task| task.state == TaskState::Pending)
            && changes.changed().await.is_ok()
        {}
    };
    if let Some(Span(wait)) = wait {
        let _ = tokio::time::timeout(wait.min(LONGEST_WAIT), ended).await;
        call.fleet.term.leads()?;
    }
    let outline = tasks.outline(&call.caller, &id, false)?;
    let task = if brief { outline } else { tasks.get(&call.caller, &id, usize::MAX).await? };
    Ok(json(&in_scope(&call.fleet, &call.caller, task)))
}

pub(super) async fn retry(
    call: ApiCall,
    Param(id): Param<String>,
    Json(Retry { targets, ttl }): Json<Retry>,
) -> Result<Response, Refusal> {
    let (id, tasks) = (parse_id(&call, &id)?, &call.fleet.tasks);
    let task = in_scope(&call.fleet, &call.caller, narrowed(&call, &id, targets.as_ref())?);
    let clusters = names(task.results.iter().filter(|result| why_no_retry(&call.fleet, result).is_none()));
    if clusters.is_empty() {
        let causes = no_retry_causes(&call.fleet, &task.results);
        return Err(Refused::Conflict.because(format!("the task {id} has nothing to retry: {causes}")));
    }
    let retried = tasks.retry(&id, &clusters, ttl.unwrap_or(task.ttl).0).await?;
    if retried.is_empty() {
        return Err(Refused::Conflict.because(format!("the task {id} has just been retried by another call")));
    }
    call.audit.clusters(&retried);
    Ok(json(&in_scope(&call.fleet, &call.caller, tasks.outline(&call.caller, &id, true)?)))
}

/// Why a retry passes this result over, if it does.
pub(super) fn why_no_retry(fleet: &Fleet, result: &TaskResult) -> Option<&'static str> {
    match result.state {
        TaskState::Done => Some("is done"),
        TaskState::Pending => Some("is still pending"),
        _ if fleet.registry.backend(&result.cluster).is_some() => None,
        _ => Some("was for a cluster that has been removed"),
    }
}

fn no_retry_causes(fleet: &Fleet, results: &[TaskResult]) -> String {
    if results.is_empty() {
        return "none of its clusters is within your labels any more".to_owned();
    }
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for result in results {
        by_cause.entry(why_no_retry(fleet, result).unwrap_or_default()).or_default().push(&result.cluster);
    }
    let causes = by_cause.into_iter().map(|(cause, clusters)| match clusters[..] {
        [only] => format!("the result at {only} {cause}"),
        _ => format!("each of {} results {cause}", clusters.len()),
    });
    causes.collect::<Vec<_>>().join(", and ")
}

pub(super) async fn cancel(
    call: ApiCall,
    Param(id): Param<String>,
    Json(Cancel { targets, only_waiting }): Json<Cancel>,
) -> Result<Response, Refusal> {
    let (id, tasks) = (parse_id(&call, &id)?, &call.fleet.tasks);
    let clusters = names(&narrowed(&call, &id, targets.as_ref())?.results);
    let cancelled = tasks.cancel_at(&id, &clusters, only_waiting);
    let task = tasks.outline(&call.caller, &id, true)?;
    // Any other request is soon over, and an action may run for hours.
    if task.destination == action::DESTINATION && !only_waiting {
        abort_action(&call, &id, task, &clusters);
    }
    tasks.flush_applied().await?;
    let state = if only_waiting { "waiting" } else { "pending" };
    if cancelled.is_empty() {
        call.audit.end(format!("nothing was {state}"));
    } else {
        call.audit.clusters(&cancelled);
        call.audit.end(format!("cancelled what was {state}"));
    }
    Ok(json(&in_scope(&call.fleet, &call.caller, tasks.outline(&call.caller, &id, true)?)))
}

/// Ends the task's action at those of `clusters` where it may still run, also if the caller hangs up meanwhile.
fn abort_action(call: &ApiCall, id: &TaskId, task: Task, clusters: &[ClusterName]) {
    let mut results = task.results;
    // Not by the state, which stays pending until the cancel is stored.
    results.retain(|result| result.outcome == TaskOutcome::Unknown && clusters.binary_search(&result.cluster).is_ok());
    let (dispatch, owner, id) = (call.fleet.dispatch.clone(), call.caller.owner(), id.clone());
    call.fleet.term.spawn(async move {
        for result in results {
            let attempt = Attempt { task: id.clone(), number: result.attempt };
            dispatch.notify::<AbortTask>(&owner, &result.cluster, &attempt, None).await;
        }
    });
}

/// The task with only the results that `targets` select, in the order of their names, which go into the audit entry.
fn narrowed(call: &ApiCall, id: &TaskId, targets: Option<&Targets>) -> Result<Task, Refusal> {
    let selected = targets.map(|targets| call.select(targets));
    let mut task = call.fleet.tasks.outline(&call.caller, id, true)?;
    if let Some((targets, selected)) = targets.zip(selected) {
        let (mut selected, own) = (selected?, names(&task.results));
        let never = |subject: String| {
            Refused::Conflict.because(format!("{subject} a target of the task {id}; `task get {id}` lists them"))
        };
        let named = targets.selector()?.names;
        if let Some(name) = named.iter().flat_map(|list| list.exact()).find(|name| own.binary_search(name).is_err()) {
            return Err(never(format!("{name} was never")));
        }
        selected.sort();
        task.results.retain(|result| selected.binary_search(&result.cluster).is_ok());
        if task.results.is_empty() {
            return Err(never("none of the selected clusters was ever".to_owned()));
        }
    }
    call.audit.clusters(&names(&task.results));
    Ok(task)
}

fn names<'a>(results: impl IntoIterator<Item = &'a TaskResult>) -> Vec<ClusterName> {
    results.into_iter().map(|result| result.cluster.clone()).collect()
}

pub(super) fn parse_id(call: &ApiCall, id: &str) -> Result<TaskId, Refusal> {
    let id: TaskId = id.parse().map_err(Refusal::invalid)?;
    call.audit.detail(format!("the task {id}"));
    Ok(id)
}

/// Labels, and the caller's role at each cluster, may have changed since the task was submitted.
pub(super) fn in_scope(fleet: &Fleet, caller: &Caller, mut task: Task) -> Task {
    let caller = &if task.needs_role { caller.clone().needing(caller.role) } else { caller.clone() };
    task.results.retain(|result| fleet.registry.sees(caller, &result.cluster));
    task.clusters.retain(|cluster| fleet.registry.sees(caller, cluster));
    task
}
