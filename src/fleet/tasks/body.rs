//! A task's large body as content: published once at the root, and fetched by each site before its attempt is sent.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until, timeout};

use super::{TaskId, queue::Call, records};
use crate::{
    admission::Owner,
    fleet::Fleet,
    message::{Code, Reason, content::ContentRef, payload::NoAnswer},
    services::tasks::{STAGE_INTERVAL, StageBody},
};

/// A site replies after each interval, however far it has come.
const STAGE_DEADLINE: Duration = STAGE_INTERVAL.saturating_mul(3);

/// Makes sure that the cache holds the body. It is read from the store, unless the caller has it.
pub async fn publish(fleet: &Fleet, task: &TaskId, body: Option<Bytes>) -> Result<ContentRef, Reason> {
    // An id can be used again once its task has been forgotten.
    let serial = fleet.tasks.read(|queue| queue.task(task).map(|task| (task.spec.serial, task.spec.created)));
    let (serial, created) = serial.ok_or_else(|| Reason::new(Code::CANCELLED, "the task has been forgotten"))?;
    let purpose = format!("task {task} {serial} {}", created.unix().as_millis());
    let (secret, memo) = (fleet.origin.secret(&purpose).await?, fleet.origin.memo_name(&purpose).await?);
    let (origin, store, task) = (fleet.origin.clone(), fleet.writer.store().clone(), task.clone());
    let turn = fleet.tasks.publishing_turn.clone();
    let publishing = fleet.tasks.publishing.run(memo, async move {
        if let Some(content) = origin.recall(memo).await {
            return Ok(content);
        }
        let _turn = turn.lock().await;
        let stored = || async { records::request(&*store, &task).await.map(|request| request.body) };
        let body = if let Some(body) = body { Ok(body) } else { stored().await };
        let body = body.map_err(|error| Reason::new(Code::STORAGE, error.to_string()))?;
        let content = origin.content.publish(secret, &body).await?;
        origin.content.cache().remember(memo, &content).await;
        Ok(content)
    });
    publishing.await.unwrap_or_else(|| Err(Reason::new(Code::SHUTDOWN, "the root is stopping")))
}

/// Returns once the site holds the body.
pub async fn stage(fleet: &Fleet, call: &Call, owner: &Owner) -> Result<(), NoAnswer> {
    let body = publish(fleet, &call.attempt.task, None).await.map_err(NoAnswer::not_run)?;
    loop {
        let next = Instant::now() + STAGE_INTERVAL;
        let staging = timeout(STAGE_DEADLINE, fleet.dispatch.call::<StageBody>(owner, &call.cluster, &body));
        let late = |_| NoAnswer::not_sent(Code::TIMEOUT, "the site has not replied");
        match staging.await.map_err(late)??.value {
            Some(held) => {
                tracing::debug!(cluster = %call.cluster, held, size = body.size, "a task's body is on its way")
            }
            None => return Ok(()),
        }
        // Only a faulty site replies sooner, and it must not keep the root busy.
        sleep_until(next).await;
    }
}
