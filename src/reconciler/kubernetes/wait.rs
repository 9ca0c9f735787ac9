//! Waits for objects to become healthy, and says what for.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use super::{
    api::{Effect, concurrently},
    context::Context,
    failure::{Cause, Failure, Result},
    health::{Health, Strictness},
    json::condition,
    object::{Object, runs_pods},
    readiness, write,
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// Until all are healthy at the same time, or one has failed for good.
pub async fn until_healthy(cx: &Context<'_>, mut objects: Vec<&Object<'_>>) -> Result<()> {
    let mut pause = FIRST_PAUSE;
    loop {
        let started = Instant::now();
        let (mut watched, mut succeeded, mut worst) = (Vec::new(), Vec::new(), Health::Healthy);
        let mut results = concurrently(&objects, |object| look(cx, object).boxed());
        while let Some((object, result)) = results.next().await {
            let (health, has_succeeded) = result?;
            // A pod that is healthy now may crash while others start.
            if health != Health::Healthy || (runs_pods(object.kind()) && !has_succeeded) {
                watched.push(*object);
            }
            succeeded.extend(has_succeeded.then_some(*object));
            worst = worst.or_worse(health);
        }
        drop(results);
        record_jobs(cx, &succeeded).await?;
        match worst {
            Health::Healthy => return Ok(()),
            Health::Failed(text) => return Err(Failure { cause: Cause::Other, text }),
            Health::Troubled(text) | Health::Progressing(text) => cx.journal.note_waiting(text),
        }
        objects = watched;
        // With thousands of objects, looking must not take all of the API server's time.
        sleep(pause.max(started.elapsed())).await;
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

/// Looks once, and notes the first pod that is in trouble.
pub async fn note_trouble(cx: &Context<'_>, objects: &[&Object<'_>]) -> Result<()> {
    for object in objects {
        if let (Health::Troubled(text) | Health::Failed(text), _) = look(cx, object).await? {
            cx.journal.note_waiting(text);
            break;
        }
    }
    Ok(())
}

/// Also says whether it is a Job that has succeeded.
async fn look(cx: &Context<'_>, object: &Object<'_>) -> Result<(Health, bool)> {
    let at = cx.locate(object).await?;
    let Some(live) = cx.api.get(&at).await? else {
        if cx.has_run(object) {
            return Ok((Health::Healthy, true));
        }
        return Err(Failure::new(Cause::Unavailable, &at.title, "was deleted before it became healthy"));
    };
    let strictness = if object.is_hook() { Strictness::Hook } else { Strictness::Rollout };
    let has_succeeded = object.kind() == "Job" && condition(&live, "Complete")["status"] == "True";
    Ok((readiness::check(cx, &at, &live, strictness).await?, has_succeeded))
}

/// Puts their success in the journal, and only then gives them the TTL that was held back.
pub async fn record_jobs(cx: &Context<'_>, jobs: &[&Object<'_>]) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    cx.change_finished(|finished| finished.extend(jobs.iter().filter_map(|job| cx.success_key(job)))).await?;
    for job in jobs {
        if job.source["spec"]["ttlSecondsAfterFinished"].is_number() {
            write::put(cx, job, Effect::Real).await?;
        }
    }
    Ok(())
}
