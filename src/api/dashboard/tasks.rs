//! Tasks a page at a time, and one answer at a time, as a task may have a result for each of a whole fleet's clusters.

use axum::response::Response;
use http::Method;

use super::paging::Query;
use crate::{
    api::{
        endpoint::{Call, Endpoint, json},
        tasks::{Task, TaskState, id, in_scope},
        types::Role,
    },
    fleet::{Refusal, Refused},
};

const SHOWN_BODY_BYTES: usize = 256 * 1024;

pub fn endpoints() -> Vec<Endpoint> {
    let get = |path, action, summary, handler| Endpoint::new(Method::GET, path, Role::Viewer, action, summary, handler);
    vec![
        get("/ui/tasks", "dashboard.tasks", "List tasks, newest first", |call| Box::pin(list(call))),
        get("/ui/tasks/{id}", "dashboard.task", "Show a task, worst results first", |call| Box::pin(task(call))),
        get("/ui/tasks/{id}/{cluster}", "dashboard.answer", "Show one answer", |call| Box::pin(answer(call))),
    ]
}

async fn list(call: Call) -> Result<Response, Refusal> {
    let query: Query = call.query()?;
    let (tasks, caller) = (call.fleet.tasks(), &call.caller);
    let mut all = tasks.show(caller, &tasks.listed(caller), false);
    all.reverse();
    Ok(json(&query.page(all)))
}

fn outline(call: &Call) -> Result<Task, Refusal> {
    Ok(in_scope(&call.fleet, &call.caller, call.fleet.tasks().outline(&call.caller, &id(call)?, true)?))
}

async fn task(call: Call) -> Result<Response, Refusal> {
    let (query, mut task): (Query, _) = (call.query()?, outline(&call)?);
    let mut results = std::mem::take(&mut task.results);
    results.retain(|result| query.finds(result.cluster.as_str()));
    results.sort_by_key(|result| match result.state {
        TaskState::Failed | TaskState::Unknown | TaskState::Expired => 0,
        TaskState::Pending | TaskState::Cancelled => 1,
        TaskState::Done => 2,
    });
    Ok(json(&serde_json::json!({ "task": task, "results": query.page(results) })))
}

async fn answer(call: Call) -> Result<Response, Refusal> {
    let (task, cluster) = (outline(&call)?, call.param("cluster"));
    let absent = || Refused::NotFound.because(format!("the task has no result for {cluster}; look at the task again"));
    let mut result = task.results.into_iter().find(|result| result.cluster.as_str() == cluster).ok_or_else(absent)?;
    call.fleet.tasks().add_body(&task.id, &mut result, SHOWN_BODY_BYTES).await?;
    Ok(json(&result))
}
