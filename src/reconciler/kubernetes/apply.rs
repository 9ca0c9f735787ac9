//! Applies a revision stage by stage, with its hooks, and waits until it is healthy.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use super::{
    api::{Effect, concurrently},
    context::Context,
    dry_run::{Provided, needs_namespace},
    failure::{Cause, Result},
    health::{self, Health},
    hooks::Hooks,
    object::{Object, Phase, Stage, runs_pods},
    own, prune, trial, wait, write,
};
use crate::reconciler::deployer::Occasion;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long the API server may go on using an old schema, or overlook a new webhook.
const PROPAGATION: Duration = Duration::from_secs(10);

pub async fn run(cx: &Context<'_>, occasion: Occasion) -> Result<()> {
    let all = Object::all(cx.app);
    let provided = Provided::by(&all);
    let is_own = |object: &&Object<'_>| own::is_deployment(cx, object);
    let (own, objects): (Vec<_>, Vec<_>) = all.iter().filter(|object| !object.is_hook()).partition(is_own);
    let (definitions, rest) = objects.split_at(objects.partition_point(|it| it.stage == Stage::Definitions));
    if occasion.goes_back() {
        // A webhook of the failed revision could refuse the way back.
        prune::webhooks(cx).await?;
    }

    wait::until_healthy(cx, put_all(cx, definitions, &provided).await?).await?;
    if needs_namespace(cx, &all).await {
        write::ensure_namespace(cx, Effect::Real).await?;
    }
    let hooks = Hooks::due(cx, &all, occasion).await?;
    hooks.run(cx, Phase::Pre).await?;
    let unsettled = put_all(cx, rest, &provided).await?;
    if occasion.goes_back() {
        // What the failed revision added, such as a quota, may be what keeps this one from being healthy. The prune that
        // follows reports any fault.
        let _ = prune::run(cx, false).await;
    }
    wait::until_healthy(cx, unsettled).await?;
    hooks.run(cx, Phase::Post).await?;

    // Last, as a change to it ends this process.
    for deployment in &own {
        trial::run(cx, deployment, occasion).await?;
    }
    wait::until_healthy(cx, put_all(cx, &own, &provided).await?).await
}

/// Gives those that are not known to be healthy yet. One that needs a later object is tried again after the others.
async fn put_all<'a>(
    cx: &Context<'_>,
    objects: &[&'a Object<'a>],
    provided: &Provided<'_>,
) -> Result<Vec<&'a Object<'a>>> {
    let (mut left, mut unsettled) = (objects.to_vec(), Vec::new());
    let mut patient_until = None;
    loop {
        let is_patient = patient_until.is_none_or(|until| Instant::now() < until);
        let mut again = Vec::new();
        for stage in Vec::from_iter(left.chunk_by(|a, b| a.stage == b.stage)) {
            let mut results = concurrently(stage, |object| put(cx, object).boxed());
            while let Some((object, result)) = results.next().await {
                match result {
                    Ok(is_healthy) => unsettled.extend((!is_healthy).then_some(*object)),
                    Err(failure) => {
                        let is_new_schema = failure.cause == Cause::Invalid && provided.defines(object);
                        let may_pass = is_new_schema || provided.may_cure(object, &failure);
                        if !may_pass || !(is_patient || failure.is_transient()) {
                            return Err(failure);
                        }
                        if failure.is_transient() {
                            patient_until = None;
                        }
                        cx.journal.note_waiting(failure.text);
                        again.push(*object);
                    }
                }
            }
        }
        if again.is_empty() {
            return Ok(unsettled);
        }
        left = again;
        patient_until.get_or_insert(Instant::now() + PROPAGATION);
        // If a webhook is down, its pods know best why.
        wait::note_trouble(cx, &unsettled).await?;
        sleep(RETRY_PAUSE).await;
    }
}

/// Says whether there is nothing to wait for.
async fn put(cx: &Context<'_>, object: &Object<'_>) -> Result<bool> {
    let live = write::put(cx, object, Effect::Real).await?;
    Ok(live.is_none_or(|live| !runs_pods(object.kind()) && health::by_status(&live) == Health::Healthy))
}
